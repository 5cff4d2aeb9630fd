"""Run a sweep's trials with Ray Tune."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from functools import cache, partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from terratrain.environment import folder_in_home
from terratrain.launch.ray import is_embedded, ray_running, set_ray_defaults
from terratrain.launch.sizing import Placement, Pool, check_fits_here, place
from terratrain.tracking.run import Run
from terratrain_sweeps.plan import Trial

if TYPE_CHECKING:
    from terratrain_sweeps.sweep import Sweep


def check_resources(sweep: Sweep, trials: Sequence[Trial]) -> None:
    """Before Ray starts, where this machine is all there is."""
    if is_embedded() and sweep.base.cluster.kind == "local":
        pool = Pool.here(sweep.base.cluster)
        for trial in trials:
            place(trial.spec, [*sweep.given, *trial.overrides], pool)
            if not pool.has_gpus:
                check_fits_here(trial.spec)


def run_trials(sweep: Sweep, run: Run) -> int:
    """Run what is left to run, and say how many trials could run at once."""
    set_ray_defaults()
    import ray
    from ray import tune

    from terratrain.launch import nodes
    from terratrain_sweeps.dispatch import Dispatcher
    from terratrain_sweeps.queue import TrialQueue
    from terratrain_sweeps.steering import Pruner, Watch
    from terratrain_sweeps.trial import run_trial

    queue, cluster = TrialQueue(sweep, run), sweep.base.cluster
    if not queue.has_work:
        return 0
    metric = sweep.settings.metric if sweep.prunes() else None
    with (
        warnings.catch_warnings(action="ignore"),
        ray_running(*Pool.here(cluster).nodes[0]),
        closing(Dispatcher(queue, nodes.checked_gpu_gb(cluster, run))) as dispatcher,
        TemporaryDirectory(dir=folder_in_home("scratch")) as storage,
        redirect_stdout(io.StringIO()),
    ):
        driver, watch = ray.util.get_node_ip_address(), Watch(run)
        tune.Tuner(
            tune.with_resources(
                partial(run_trial, metric=metric),
                lambda config: _resources(config["work"].placement, driver),
            ),
            tune_config=tune.TuneConfig(
                search_alg=dispatcher,
                scheduler=Pruner(sweep.settings.mode) if metric else None,
                num_samples=-1,
                max_concurrent_trials=sweep.settings.at_once or sweep.points * len(queue.grid),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=run.run_id, storage_path=storage, verbose=0, callbacks=[watch], stop=watch
            ),
        ).fit()
        return dispatcher.at_once


@cache
def _resources(placed: Placement, driver: str) -> Any:
    """Ray Train reserves a team's own. Its trial only waits, on the driver's node."""
    from ray.tune import PlacementGroupFactory

    if placed.spans_nodes:
        return PlacementGroupFactory([{f"node:{driver}": 0.001}])
    cpus = placed.workers * placed.cpus
    bundle = {"CPU": cpus if cpus < 1 else int(cpus), "GPU": placed.workers * placed.gpus}
    return PlacementGroupFactory([bundle])
