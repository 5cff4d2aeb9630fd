"""One trial, inside a Tune actor. Actors are reused, so torch and DeepSpeed load once in each."""

import os
from typing import Any

import torch
from ray import tune

from terratrain.data.shards import Shards
from terratrain.errors import RunError, UserError
from terratrain.launch.chain import Work, carry_out
from terratrain.launch.failures import Failure, WorkerLost
from terratrain.launch.loan import borrowed
from terratrain.launch.local import launch
from terratrain.launch.ray import node_scratch
from terratrain.tracking.run import Run

_LAST_PRUNING_PERCENT = 60


def run_trial(config: dict[str, Work], metric: str | None) -> dict[str, Any] | None:
    """A run's own error is in its journal. The driver hears of a team's, and of lost workers."""
    work = config["work"]
    if work.placement.spans_nodes:
        from terratrain.launch.team import train_as_team

        return {"failure": train_as_team(work)}
    cores = int(work.placement.workers * work.placement.cpus) or 1
    if not work.placement.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def train(run: Run, shards: Shards) -> None:
        try:
            launch(run, shards, work.changes, cores, _Reporter(run, metric) if metric else None)
        except WorkerLost:
            raise
        except (RunError, UserError):
            pass
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # raises after a fault on the device, which ends this actor
            torch.cuda.empty_cache()  # for the others on this GPU

    try:
        with borrowed(work, node_scratch(work.scratch)) as here:
            carry_out(here.work, train)
    except WorkerLost as error:
        return {"failure": Failure(str(error), is_loss=True)}
    return None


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
