"""One trial, inside a Tune actor. Actors are reused, so torch and DeepSpeed load once in each."""

import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from terratrain.data.shards import Shards
from terratrain.errors import RunError, UserError
from terratrain.launch.local import launch
from terratrain.launch.spec import create_run
from terratrain.tracking.run import FINISHED, Run

PRUNED = "Pruned: other trials were ahead."
_LAST_PRUNING_PERCENT = 60


@dataclass(repr=False)
class Job:
    folder: Path
    spec: dict[str, Any]
    shards: str


def run_trial(config: dict[str, Job], metric: str | None) -> None:
    """A trial that fails has its cause in its journal. Only a dead process is Tune's to retry."""
    job = config["job"]
    run = Run(job.folder).refresh()
    if not run.exists:
        run = create_run(job.spec, run.run_id)
    if run.status == FINISHED:
        return
    # What `terratrain resume` changed for the sweep holds for its trials.
    changes = run.sibling(job.spec["parent"]).refresh().changes
    changes.pop("sweep", None)
    cores = int(tune.get_context().get_trial_resources().required_resources["CPU"])
    with suppress(RunError, UserError):
        launch(run, Shards(job.shards), changes, cores, _Reporter(run, metric) if metric else None)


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


class Pruner(ASHAScheduler):
    """ASHA, except that a trial is asked to stop. Ending one by force can hang a reused actor."""

    def __init__(self, mode: str) -> None:
        super().__init__("percent", "score", mode, max_t=100, grace_period=10, reduction_factor=2)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if super().on_trial_result(tune_controller, trial, result) == self.STOP:
            Run(trial.config["job"].folder).request_stop(PRUNED)
        return self.CONTINUE


class KeepSignals(tune.Callback):
    """Tune takes SIGUSR1 for itself, and would end the trials unsaved."""

    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGTERM))
