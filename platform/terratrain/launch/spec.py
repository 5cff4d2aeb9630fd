"""Everything that can be settled and checked before a run exists."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import safe_open

from terratrain.config.compose import compose
from terratrain.config.overrides import Config, dump
from terratrain.config.settings import Settings
from terratrain.data.paths import source_signature
from terratrain.data.prepare import is_complete, prepare
from terratrain.data.shards import Shards
from terratrain.errors import UserError
from terratrain.files import digest, without_credentials
from terratrain.models.build import outline_task
from terratrain.models.folder import INITIAL_WEIGHTS, NETWORK_FILE, WEIGHTS, read_description
from terratrain.models.network import split_reference
from terratrain.models.registry import find_model
from terratrain.models.weights import save_tensors
from terratrain.task import Task
from terratrain.tracking.provenance import provenance
from terratrain.tracking.run import Run
from terratrain.training.setup import check_setup, stages_of


def settings_for(task: str, texts: Mapping[str, str]) -> Settings:
    settings = compose(task, texts)
    return (
        compose(task, texts, inherited(task, settings.init_from))
        if settings.init_from
        else settings
    )


def inherited(task: str, init_from: str | None) -> Config:
    """A fine-tuning run starts from its parent's `model` settings."""
    if not init_from:
        return {}
    folder = find_model(init_from)
    parent = read_description(folder)["config"]
    if parent["model"]["network"]:
        _, name = split_reference(parent["model"]["network"])
        parent["model"]["network"] = f"{folder / NETWORK_FILE}:{name}"
    return {"model": parent["model"]} if parent["task"] == task else {}


def checked_task(settings: Settings, shards: Shards, folder: Path | None = None) -> Task:
    """The task in outline, once it is known that it can train."""
    task = outline_task(settings, shards.facts, folder)
    check_setup(task)
    return task


def origin_of(settings: Settings) -> dict[str, Any]:
    """The state of the source and of the code, for which it looks at every file of both."""
    return {"source_state": _source_state(settings), **provenance(settings.task)}


def run_spec(
    settings: Settings, shards: Shards, origin: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Runs that start together may share one `origin_of`."""
    task = checked_task(settings, shards)
    stages = stages_of(task)
    task.settings.trainer.steps = sum(stage.steps for stage in stages)
    if len(stages) == 1:
        task.settings.trainer.batch_size = stages[0].batch_size
    samples, tokens = (
        sum(stage.steps * stage.batch_size for stage in stages),
        task.tokens_a_sample(),
    )
    one_pass = int(task.samples(shards.rows[shards.splits["train"]], "train").sum())
    spec = {
        "config": dump(task.settings),
        "about": task.describe(),
        "steps": task.settings.trainer.steps,
        "samples": samples,
        "tokens": samples * tokens,
        "unique_tokens": one_pass * tokens,
        "parameters": sum(parameter.numel() for parameter in task.parameters()),
        "shards": without_credentials(shards.location),
        "fingerprint": shards.fingerprint,
        "synthetic": bool(shards.facts.get("synthetic")),
        **(origin or origin_of(settings)),
    }
    if settings.init_from:
        spec["init_from"] = _inheritance(task, find_model(settings.init_from))
    return spec


def _inheritance(task: Task, parent: Path) -> dict[str, Any]:
    """Weights carry over where name and shape agree."""
    with safe_open(parent / WEIGHTS, "pt") as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    own = {name: tuple(tensor.shape) for name, tensor in task.state_dict().items()}
    taken = [name for name, shape in own.items() if shapes.get(name) == shape]
    trainable = {name: parameter.requires_grad for name, parameter in task.named_parameters()}
    if not any(len(own[name]) > 1 for name in taken if name in trainable):
        raise UserError(
            "No layer of init_from fits this model. Leave the model's sizes out, so that they "
            "come from the parent."
        )
    fresh = [name for name in own if name not in taken]
    if stuck := [name for name in fresh if trainable.get(name) is False]:
        raise UserError(f"{stuck[0]} does not fit the parent, so it must train. Do not freeze it.")
    run_id = read_description(parent)["run_id"]
    return {"run_id": run_id, "folder": str(parent), "taken": taken, "fresh": fresh}


def create_run(spec: Mapping[str, Any], run_id: str | None = None) -> Run:
    """The run gets its own copy of whatever could change under it."""

    def fill(folder: Path) -> None:
        if network := spec["config"]["model"]["network"]:
            shutil.copyfile(split_reference(network)[0], folder / NETWORK_FILE)
        if parent := spec.get("init_from"):
            with safe_open(Path(parent["folder"], WEIGHTS), "pt") as file:
                weights = {name: file.get_tensor(name) for name in parent["taken"]}
            save_tensors(weights, folder / INITIAL_WEIGHTS)

    return Run.create(spec, run_id, fill)


def _source_state(settings: Settings) -> str | None:
    """None where there is no source to look at."""
    with suppress(UserError, OSError):
        return settings.data.source and digest(source_signature(settings.data.source))
    return None


def shards_to_resume(run: Run, settings: Settings) -> Shards:
    """The run's own shards if its source is as it was, or gone. Otherwise the same data anew."""
    began, data = run.spec["config"]["data"], settings.data
    is_untouched = (data.source, data.shards) == (began["source"], began["shards"])
    is_untouched &= _source_state(settings) in (None, run.spec["source_state"])
    own = Path(run.spec["shards"])
    shards = Shards(own) if is_untouched and is_complete(own) else prepare(settings)
    check_same_data(run, shards)
    return shards


def check_same_data(run: Run, shards: Shards) -> None:
    if shards.fingerprint != run.spec["fingerprint"]:
        raise UserError(
            f"The data has changed since {run.run_id} began, so it cannot resume. Name the "
            "original with data.source=FILE, or start a new run from this one with init_from."
        )
