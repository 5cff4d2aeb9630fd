"""One trial, inside a Tune actor. Actors are reused, so torch and DeepSpeed load once in each."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from terratrain.data.shards import Shards
from terratrain.errors import RunError, UserError
from terratrain.launch.local import launch
from terratrain.launch.spec import create_run
from terratrain.tracking.run import FINISHED, Run
from terratrain.training.checkpoints import copy_fork

PRUNED = "Pruned: other trials were ahead."
_LAST_PRUNING_PERCENT = 60


@dataclass(repr=False)
class Job:
    folder: Path
    spec: dict[str, Any]
    shards: str


@dataclass(repr=False)
class Jobs:
    """Wrapped, since Tune looks inside a list."""

    in_turn: list[Job]


def is_settled(run: Run) -> bool:
    return run.status == FINISHED or run.message == PRUNED


def run_trial(config: dict[str, Jobs], metric: str | None) -> None:
    """A run that fails has its cause in its journal. Only a dead process is Tune's to retry."""
    cores = int(tune.get_context().get_trial_resources().required_resources["CPU"])
    shorter = None
    for job in config["chain"].in_turn:
        run = Run(job.folder).refresh()
        sweep = run.sibling(job.spec["parent"]).refresh()
        if shorter and sweep.stop_request():
            return
        if not run.exists:
            run = create_run(job.spec, run.run_id)
        if not is_settled(run):
            if shorter and not run.checkpointed:
                copy_fork(shorter, run)
            # What `terratrain resume` changed for the sweep holds for its trials.
            changes = {key: value for key, value in sweep.changes.items() if key != "sweep"}
            watch = _Reporter(run, metric) if metric else None
            with suppress(RunError, UserError):
                launch(run, Shards(job.shards), changes, cores, watch)
        shorter = run


class _Reporter:
    """Gives the scheduler each new score."""

    def __init__(self, run: Run, metric: str) -> None:
        self.run, self.metric, self.reported = Run(run.folder), metric, 0

    def __call__(self) -> None:
        step = self.run.refresh().metric_steps.get(self.metric, 0)
        percent = 100 * step / self.run.spec["steps"]
        if step > self.reported and percent <= _LAST_PRUNING_PERCENT:
            self.reported = step
            tune.report({"score": self.run.metrics[self.metric], "percent": percent})
