"""The contract test that every task passes, ours and yours."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn.utils import parameters_to_vector

from terratrain.config.overrides import split
from terratrain.config.settings import Settings
from terratrain.data.prepare import prepare
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.environment import confine_caches
from terratrain.launch.local import launch
from terratrain.launch.spec import create_run, run_spec, settings_for
from terratrain.models.build import build_task
from terratrain.models.folder import WEIGHTS, Model
from terratrain.plugins import implements, task_class
from terratrain.task import Batch, Descend, Reduce, Solve, Task
from terratrain.tracking.run import Run
from terratrain.training.feed import to_device
from terratrain.training.solve import solve_batch

_SETTINGS = {"trainer.steps": "8", "trainer.precision": "fp32", "trainer.checkpoint_every": "1"}
_SAMPLES = 4


def check_task(name: str, overrides: Sequence[str] = ()) -> None:
    """Raise AssertionError, with the reason, unless an installed task keeps the contract.

    It trains a few steps in a folder of its own: on `data.source` if the overrides give one,
    and else on the task's synthetic data.
    """
    confine_caches()
    with TemporaryDirectory() as folder, patch.dict(os.environ, TERRATRAIN_HOME=folder):
        texts = _SETTINGS | split(overrides)
        if "data.source" not in texts and implements(name, "synthesize"):
            texts["data.source"] = str(Path(folder, task_class(name).synthetic_name))
            task_class(name).synthesize(Path(texts["data.source"]), [])
        settings = settings_for(name, texts)
        shards = prepare(settings)
        _check_samples(build_task(settings, shards.facts), shards)

        unbroken = _train(settings, shards)
        resumed = _train(settings, shards, stop_after=unbroken.step // 2)
        _check_same(unbroken, resumed, 0, "A resumed run differs. Keep all state in buffers")
        if torch.cuda.device_count() != 1:
            settings.trainer.workers = 2
            problem = "Two workers differ from one. Draw all randomness in `cut`"
            _check_same(unbroken, _train(settings, shards), 1e-3, problem)

        model = Model(unbroken.model_folder)
        if implements(name, "predict") and (settings.data.source or implements(name, "open")):
            dataset = model.task.open(settings.data.source)
            first, second = model.predict(dataset), model.predict(dataset)
            _require(len(first) > 0, "`predict` gave no variables")
            _require(first.identical(second), "`predict` gave two answers for one input")


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(f"{problem}.")


def _check_samples(task: Task, shards: Shards) -> None:
    stream = Stream(task, shards, "train")
    places = np.arange(min(_SAMPLES, stream.size))
    together = to_device(stream.ordered(places), torch.device("cpu"))
    apart = [to_device(stream.ordered(np.array([place])), torch.device("cpu")) for place in places]
    for key, tensor in together.items():
        same = np.array_equal(tensor, torch.cat([one[key] for one in apart]), equal_nan=True)
        _require(same, f"`cut` gives another {key!r} for a sample alone. Use its `random` only")
    for update in (update for stage in task.stages() for update in stage.updates):
        if not isinstance(update, Reduce):
            _check_independent(update, together, apart)
        if isinstance(update, Solve) and update.jacobian:
            _check_jacobian(update, update.jacobian, solve_batch(together, 0))


def _check_independent(update: Descend | Solve, together: Batch, apart: list[Batch]) -> None:
    def per_sample(batch: Batch) -> torch.Tensor:
        if isinstance(update, Descend):
            return update.loss(batch)
        return update.residuals(solve_batch(batch, 0))

    values = per_sample(together)
    _require(values.shape[:1] == (len(apart),), f"{update.name!r} must give one value a sample")
    problem = f"A sample's {update.name!r} depends on its batch, or on chance"
    try:
        alone = torch.cat([per_sample(one) for one in apart])
    except ValueError as error:  # how batch normalisation takes a single sample
        raise AssertionError(f"{problem}: {error}") from error
    _require(torch.allclose(values, alone, rtol=1e-3, atol=1e-6), problem)


def _check_jacobian(update: Solve, jacobian: Callable[[Batch], torch.Tensor], batch: Batch) -> None:
    """In one random mix of the rows, against autograd."""
    parameters = [p for p in update.network.parameters() if p.requires_grad]
    rows = update.residuals(batch).flatten()
    mix = torch.randn(rows.shape, dtype=rows.dtype, generator=torch.Generator().manual_seed(0))
    expected = parameters_to_vector(
        torch.autograd.grad(mix @ rows, parameters, materialize_grads=True)
    )
    found = jacobian(batch).to_dense().flatten(0, 1)
    same = found.shape == (len(rows), len(expected)) and torch.allclose(mix @ found, expected)
    _require(same, f"The `jacobian` of {update.name!r} is not that of its residuals")


def _train(settings: Settings, shards: Shards, stop_after: int = 0) -> Run:
    run = create_run(run_spec(settings, shards))

    def stop_in_time() -> None:
        if run.refresh().step >= stop_after - 1:
            run.request_stop("The check stopped it.")

    if stop_after:
        launch(run, shards, watch=stop_in_time)
    launch(run, shards)
    return run


def _check_same(first: Run, second: Run, tolerance: float, problem: str) -> None:
    expected, found = (load_file(run.model_folder / WEIGHTS) for run in (first, second))
    for name, tensor in expected.items():
        gap = (tensor.double() - found[name].double()).norm()
        _require(gap <= tolerance * max(tensor.double().norm(), 1), f"{problem} ({name} differs)")
