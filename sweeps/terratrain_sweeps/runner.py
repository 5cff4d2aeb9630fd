"""Run a sweep's trials with Ray Tune."""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import torch

from terratrain.config.settings import Settings
from terratrain.environment import core_count, folder_in_home
from terratrain.errors import UserError
from terratrain.launch.ray import is_embedded, ray_running, set_ray_defaults
from terratrain.tracking.run import Run
from terratrain_sweeps.plan import chains

if TYPE_CHECKING:
    from terratrain_sweeps.sweep import Sweep


def _local_resources(settings: Settings) -> tuple[int, int]:
    return settings.cluster.cpus or core_count(), torch.cuda.device_count()


def _check_fits(workers: int, cpus: int, gpus: int) -> None:
    if workers > (gpus or cpus):
        raise UserError(
            f"A trial asks for {workers} workers, and there are only {gpus or cpus} "
            f"{'GPUs' if gpus else 'cores'} on a node. Lower trainer.workers."
        )


def check_resources(trials: Sequence[Settings]) -> None:
    """Tune would wait for ever for a trial that cannot fit."""
    if is_embedded():
        _check_fits(max(trial.trainer.workers for trial in trials), *_local_resources(trials[0]))


def _most_workers(sweep: Sweep) -> int:
    return max(trial.settings.trainer.workers for trial in sweep.check())


def _fitting(sweep: Sweep, cpus: int, gpus: int) -> int:
    """How many trials run at once on a node."""
    count = sweep.points * len(chains(sweep.check()[: len(sweep.grid())], sweep.trunk))
    return min(sweep.settings.at_once or cpus, count, (gpus or cpus) // _most_workers(sweep))


def run_trials(sweep: Sweep, run: Run) -> int:
    """Run what is left to run, and say how many trials could run at once."""
    set_ray_defaults()
    import ray
    from ray import tune

    from terratrain_sweeps.queue import TrialQueue
    from terratrain_sweeps.steering import KeepSignals, Pruner
    from terratrain_sweeps.trial import run_trial

    workers = _most_workers(sweep)
    queue = TrialQueue(sweep, run)
    if not queue.has_work:
        return 0
    with (
        warnings.catch_warnings(action="ignore"),
        ray_running(*_local_resources(sweep.base)),
        TemporaryDirectory(dir=folder_in_home("scratch")) as storage,
        redirect_stdout(io.StringIO()),
    ):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus, gpus = (int(max(node.get(kind, 0) for node in nodes)) for kind in ("CPU", "GPU"))
        _check_fits(workers, cpus, gpus)
        at_once = _fitting(sweep, cpus, gpus)
        resources: dict[str, float] = {
            "CPU": max(1, cpus // at_once),
            "GPU": workers if gpus else 0,
        }
        metric = sweep.settings.metric if sweep.prunes() else None
        logging.getLogger("ray").setLevel(logging.CRITICAL)
        tune.Tuner(
            tune.with_resources(partial(run_trial, metric=metric), resources),
            tune_config=tune.TuneConfig(
                search_alg=queue,
                scheduler=Pruner(sweep.settings.mode) if metric else None,
                num_samples=-1,
                max_concurrent_trials=sweep.settings.at_once or at_once * len(nodes),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=run.run_id,
                storage_path=storage,
                failure_config=tune.FailureConfig(max_failures=sweep.settings.retries),
                verbose=0,
                callbacks=[KeepSignals()],
            ),
        ).fit()
    return sweep.settings.at_once or (gpus or cpus) // workers * len(nodes)
