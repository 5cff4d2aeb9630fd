"""The Python interface. Each function is a command, and takes the same overrides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terratrain.config.compose import compose, restore
from terratrain.config.overrides import check_keys, dump, flatten, merge, nest, parse, split
from terratrain.config.settings import RESUMABLE_KEYS, Settings
from terratrain.console import say
from terratrain.errors import RunError, UserError
from terratrain.launch.signals import stopping_on_signals
from terratrain.models import registry
from terratrain.models.folder import Model
from terratrain.plugins import load_plugin, settings_class
from terratrain.results import RunResult, SweepResult
from terratrain.tracking.api import mark_dead_runs
from terratrain.tracking.forwarder import forwarding
from terratrain.tracking.progress import showing_progress
from terratrain.tracking.run import FINISHED, Run

if TYPE_CHECKING:
    from terratrain.data.shards import Shards


def prepare(task: str, overrides: Sequence[str] = ()) -> Shards:
    """Write the task's shards, or find them cached. `train` does this when it needs to."""
    settings = compose(task, split(overrides))
    from terratrain.data.prepare import prepare as prepare_shards

    return prepare_shards(settings)


def train(task: str, overrides: Sequence[str] = ()) -> RunResult:
    texts = split(overrides)
    check_keys(settings_class(task), texts)  # first, so that a typo fails before the slow imports
    from terratrain.data.prepare import prepare as prepare_shards
    from terratrain.launch.local import launch
    from terratrain.launch.spec import create_run, run_spec, settings_for

    settings = settings_for(task, texts)
    shards = prepare_shards(settings)
    run = create_run(run_spec(settings, shards))
    size = f"{run.spec['parameters']:,} parameters, {run.spec['steps']:,} steps"
    say(f"Run {run.run_id}: {size}. {run.spec['about']}")
    with _observed(run):
        launch(run, shards)
    return RunResult.of(run)


def sweep(name: str, overrides: Sequence[str] = (), dry_run: bool = False) -> Any:
    """A SweepResult or, for a dry run, the trials that would run."""
    planned = load_plugin("sweep", name).from_overrides(name, split(overrides))
    if dry_run:
        return planned.describe()
    run = Run.create(planned.spec())
    say(f"Sweep {run.run_id}: {run.spec['trial_count']} trials. {run.spec['about']}")
    with _observed(run), run.active():
        planned.execute(run)
    return SweepResult.of(run)


def resume(run_id: str, overrides: Sequence[str] = ()) -> RunResult | SweepResult:
    """Carry on a run or a sweep from its checkpoints, perhaps on other workers."""
    run = Run.find(run_id)
    texts = split(overrides)
    own = {key: texts.pop(key) for key in list(texts) if run.is_sweep and key.startswith("sweep.")}
    changes = _changes(run, texts)
    if run.is_sweep:
        sweep_class = load_plugin("sweep", run.spec["sweep"])
        changes |= sweep_class.changes(own)
        resumed = sweep_class.from_run(run, merge(run.config, changes))
        with _observed(run), run.active(dump(changes)):
            resumed.execute(run)
        return SweepResult.of(run)
    if run.status == FINISHED:
        say(f"Run {run.run_id} has already finished.")
        result = RunResult.of(run)
        result.resumed_from = result.steps
        return result
    from terratrain.launch.local import launch
    from terratrain.launch.spec import checked_task, shards_to_resume

    settings = restore(merge(run.config, changes))
    shards = shards_to_resume(run, settings)
    checked_task(settings, shards, run.folder)
    if run.journal.exists():
        say(f"Resuming run {run.run_id}")
    with _observed(run):
        launch(run, shards, dump(changes))
    return RunResult.of(run)


def _changes(run: Run, texts: dict[str, str]) -> dict[str, Any]:
    """The overrides as checked values. Only those that leave the result as it is are allowed."""
    config = {key: value for key, value in run.config.items() if key != "sweep"}
    before: Settings = restore(config)
    after = flatten(dump(restore(merge(config, parse(type(before), texts))), redact=False))
    for key in texts:
        if key not in RESUMABLE_KEYS and after.get(key) != flatten(config).get(key):
            raise UserError(
                f"{key} is fixed at a run's start. To go on with another, start a new run with "
                f"init_from={run.run_id}. On resume you may change: {', '.join(RESUMABLE_KEYS)}."
            )
    return merge(*(nest(key, after[key]) for key in texts if key in RESUMABLE_KEYS))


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


def fit_law(
    source: Any,
    flops: float | None = None,
    hours: float | None = None,
    drop_highest: int = 0,
    report: str | Path | None = None,
) -> dict[str, Any]:
    """The scaling law of a sweep's id, a CSV or a DataFrame, and the best use of a budget."""
    return load_plugin("tool", "fit_law")(source, flops, hours, drop_highest, report)


def load(model_uri: str | Path) -> Model:
    """From a folder, the id of a run or a sweep, or models:/NAME@ALIAS."""
    return Model(registry.find_model(model_uri))
