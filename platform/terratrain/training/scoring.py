"""A trained task's report on the held-out records of its shards."""

import math
from collections.abc import Iterator

import torch

from terratrain.data.shards import Shards
from terratrain.environment import one_blas_thread
from terratrain.task import Arrays, Report, Task
from terratrain.tracking.run import Run

HELD_OUT = ("validation", "evaluation")
_BRIEF_SECONDS = 30


def is_brief_trial(run: Run) -> bool:
    """Such a trial draws no figures, which would be a large part of its time."""
    seconds = run.metrics.get("step_seconds", math.inf) * run.step
    return "parent" in run.spec and seconds < _BRIEF_SECONDS


def scored_records(task: Task, shards: Shards) -> Iterator[Arrays]:
    for split in [split for split in HELD_OUT if split in shards.splits] or ["train"]:
        yield from map(task.unpack, shards.records(split))


@torch.no_grad()
def score(task: Task, shards: Shards) -> Report:
    with one_blas_thread():
        task.calibrate(scored_records(task, shards))
        return task.evaluate(scored_records(task, shards))
