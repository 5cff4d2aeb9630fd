"""Start a run or a sweep, or carry one on, with the launcher that its cluster calls for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from terratrain.config.compose import restore
from terratrain.config.overrides import Config, dump, flatten, merge
from terratrain.config.settings import ClusterSettings
from terratrain.console import say
from terratrain.errors import RunError
from terratrain.launch.signals import stopping_on_signals
from terratrain.plugins import load_plugin
from terratrain.results import RunResult, SweepResult
from terratrain.tracking.api import mark_dead_runs
from terratrain.tracking.forwarder import forwarding
from terratrain.tracking.progress import showing_progress
from terratrain.tracking.run import FINISHED, Run

if TYPE_CHECKING:
    from terratrain.data.shards import Shards

# The resolved `config`, the keys that were `given` and, for a sweep, its name under `sweep`.
Request = dict[str, Any]


def start(request: Request, run_id: str | None = None) -> RunResult | SweepResult:
    """Carry out a request here, or on the nodes that this process has been given."""
    if "sweep" in request:
        planned = load_plugin("sweep", request["sweep"]).from_request(request)
        run = Run.create(planned.spec(), run_id)
        say(f"Sweep {run.run_id}: {run.spec['trial_count']} trials. {run.spec['about']}")
        with _observed(run), run.active():
            planned.execute(run)
        return SweepResult.of(run)
    from terratrain.data.prepare import prepare as prepare_shards
    from terratrain.launch.sizing import check_fits_here
    from terratrain.launch.spec import create_run, run_spec

    settings = restore(request["config"])
    shards = prepare_shards(settings)
    spec = run_spec(settings, shards) | {"given": request["given"]}
    if settings.cluster.kind == "local":
        check_fits_here(spec)
    run = create_run(spec, run_id)
    size = f"{run.spec['parameters']:,} parameters, {run.spec['steps']:,} steps"
    say(f"Run {run.run_id}: {size}. {run.spec['about']}")
    return _launch(run, shards, {}, settings.cluster)


def carry_on(run: Run, changes: Config) -> RunResult | SweepResult:
    config = merge(run.config, changes)
    if run.is_sweep:
        resumed = load_plugin("sweep", run.spec["sweep"]).from_run(run, config)
        with _observed(run), run.active(dump(changes)):
            resumed.execute(run)
        return SweepResult.of(run)
    if run.status == FINISHED:
        say(f"Run {run.run_id} has already finished.")
        result = RunResult.of(run)
        result.resumed_from = result.steps
        return result
    from terratrain.launch.sizing import check_fits_here
    from terratrain.launch.spec import checked_task, shards_to_resume

    settings = restore(config)
    shards = shards_to_resume(run, settings)
    checked_task(settings, shards, run.folder)
    if settings.cluster.kind == "local":
        check_fits_here(run.spec | {"config": config})
    if run.journal.exists():
        say(f"Resuming run {run.run_id}")
    return _launch(run, shards, dump(changes), settings.cluster)


def _launch(run: Run, shards: Shards, changes: Config, cluster: ClusterSettings) -> RunResult:
    fixed = [*run.spec.get("given", ()), *flatten(changes)]
    with _observed(run):
        if cluster.kind == "local":
            from terratrain.launch.local import launch

            launch(run, shards, changes)
        elif cluster.kind == "slurm":
            from terratrain.jobs.allocation import Allocation

            Allocation.current().launch(run, shards, changes, cluster, fixed)
        else:
            from terratrain.launch.on_ray import launch_on_ray

            launch_on_ray(run, shards, changes, fixed)
    return RunResult.of(run)


@contextmanager
def _observed(run: Run) -> Iterator[None]:
    """Show, forward and guard a run while the block carries it out."""
    try:
        with stopping_on_signals(run), forwarding(run, *mark_dead_runs()), showing_progress(run):
            yield
    except RunError as error:
        kind = "Sweep" if run.is_sweep else "Run"
        resumable = run.refresh().checkpointed and "diverged" not in str(error)
        hint = f"\nTo carry on from its last checkpoint: terratrain resume {run.run_id}"
        raise RunError(f"{kind} {run.run_id} failed. {error}{hint if resumable else ''}") from error
