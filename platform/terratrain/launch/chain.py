"""Runs that one set of workers trains in turn, each from where the one before it parted."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terratrain.config.overrides import Config
from terratrain.data.shards import Shards
from terratrain.launch.failures import Failure
from terratrain.launch.sizing import Placement
from terratrain.launch.spec import create_run
from terratrain.tracking.run import FAILED, FINISHED, Run
from terratrain.training.checkpoints import copy_fork

PRUNED = "Pruned: other trials were ahead."


@dataclass(repr=False)
class Link:
    folder: Path
    spec: dict[str, Any]
    shards: str


@dataclass(repr=False)
class Work:
    """All that a node needs to know. With a loan, the folders and shards are in storage."""

    in_turn: list[Link]
    changes: Config
    placement: Placement
    scratch: str | None = None
    loan: str | None = None

    def __deepcopy__(self, memo: object) -> "Work":
        return self  # Tune would keep several copies for each trial


def is_settled(run: Run) -> bool:
    return run.status == FINISHED or run.message == PRUNED


def carry_out(work: Work, train: Callable[[Run, Shards], None]) -> None:
    shorter = None
    for link in work.in_turn:
        run = Run(link.folder).refresh()
        if link.spec.get("parent") and run.sibling(link.spec["parent"]).own_stop_request():
            return
        if not run.exists:
            run = create_run(link.spec, run.run_id)
        if not is_settled(run):
            if shorter and not run.checkpointed:
                copy_fork(shorter, run)
            train(run, Shards(link.shards))
        shorter = run


def record_failure(work: Work, failure: Failure) -> None:
    """In the driver, once there will be no other try: the runs that are left have failed."""
    for link in work.in_turn:
        run = Run(link.folder).refresh()
        if not run.exists:
            run = create_run(link.spec, run.run_id)
        if not is_settled(run):
            run.log("status", status=FAILED, message=failure.told_to(run))
