"""A model folder: weights, settings and the data's statistics. MLflow opens it as it is."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terratrain.console import say
from terratrain.environment import one_blas_thread
from terratrain.errors import UserError, unknown
from terratrain.files import atomic, check_format, read_json, write_json

if TYPE_CHECKING:
    import xarray as xr

    from terratrain.task import Report, Task
    from terratrain.tracking.run import Run

FORMAT = 1
DESCRIPTION, WEIGHTS = "terratrain.json", "weights.safetensors"
# Copies, in a run's folder, of what could change under it. A model has the first too.
NETWORK_FILE, INITIAL_WEIGHTS = "network.py", "initial.safetensors"


def save_model(task: Task, run: Run, steps: int) -> None:
    from terratrain.models.mlflow_files import write_mlflow_files
    from terratrain.models.weights import save_tensors

    merit = task.merit(run.metrics)
    description = {
        "format": FORMAT,
        "run_id": run.run_id,
        "steps": steps,
        "config": run.config,
        "facts": task.facts,
        "metrics": run.metrics,
        "failure": run.failure,
        "merit": dataclasses.asdict(merit) if merit.metric in run.metrics else None,
    }
    with atomic(run.model_folder) as draft:
        draft.mkdir()
        write_json(draft / DESCRIPTION, description)
        save_tensors(
            {k: v.to("cpu", copy=True) for k, v in task.state_dict().items()}, draft / WEIGHTS
        )
        if (run.folder / NETWORK_FILE).exists():
            shutil.copy(run.folder / NETWORK_FILE, draft)
        write_mlflow_files(draft, run.spec["versions"], task.input_columns())


def read_description(folder: Path) -> dict[str, Any]:
    try:
        description = read_json(folder / DESCRIPTION)
    except (OSError, ValueError):
        raise UserError(
            f"{folder} is not a terratrain model. Give a model folder, the id of a run or a "
            "sweep, or models:/NAME@ALIAS."
        ) from None
    check_format(description, FORMAT, folder)
    return description


class Model:
    """A trained task, with labelled data in and out."""

    def __init__(self, folder: Path) -> None:
        import torch
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        from terratrain.config.compose import restore
        from terratrain.models.build import build_task

        description = read_description(folder)
        self.folder = folder
        self.run_id: str = description["run_id"]
        self.config: dict[str, Any] = description["config"]
        self.metrics: dict[str, float] = description["metrics"]
        if description.get("failure"):
            say(f"WARNING: this model failed its check. {description['failure']}")
        self.task = build_task(restore(self.config), description["facts"], folder)
        try:
            self.task.load_state_dict(load_file(folder / WEIGHTS))
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"The weights in {folder} are damaged ({error}). Copy it again."
            ) from None
        self.task.to("cuda" if torch.cuda.is_available() else "cpu").eval().requires_grad_(False)

    def predict(
        self, data: xr.Dataset | str | Path | None, horizon: int | str | None = None, **options: Any
    ) -> xr.Dataset:
        """`options` are the task's own."""
        known = list(inspect.signature(self.task.predict).parameters)[2:]
        for name in options.keys() - known:
            raise unknown("option", name, known)
        dataset = self.task.open(data)
        with nullcontext() if isinstance(data, type(dataset)) else dataset:
            prediction = self.task.predict(dataset, horizon, **options)
        return prediction.assign_attrs(
            source=f"terratrain {self.config['task']}, run {self.run_id}"
        )

    def evaluate(self, source: xr.Dataset | str | Path, overrides: Sequence[str] = ()) -> Report:
        """Scores on a source, beside the baselines'."""
        from terratrain.config.compose import compose
        from terratrain.config.overrides import split
        from terratrain.plugins import implements

        if not implements(self.config["task"], "evaluate"):
            raise UserError(
                f"The task {self.config['task']!r} gives no scores. Add an `evaluate` method to it."
            )
        texts, task = split(overrides), copy.copy(self.task)
        known = [f"data.{key}" for key in task.scoring_keys]
        for key in texts.keys() - known:
            raise unknown("setting for scoring", key, known)
        task.settings = compose(self.config["task"], texts, self.config) if texts else task.settings
        data = dataclasses.replace(task.settings.data, source=source, period=None)
        with one_blas_thread():
            report = task.evaluate(map(task.unpack, task.test_records(data)))
        if not report.metrics:
            raise UserError(
                "The input holds nothing that this model can be scored on. Check for gaps."
            )
        return report
