"""Hands Tune each chain of trials once the cluster has room, and again if its node is lost."""

from __future__ import annotations

import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ray.tune.search import Searcher

from terratrain.config.overrides import flatten, merge
from terratrain.console import say
from terratrain.launch import nodes
from terratrain.launch.chain import Link, Work, record_failure
from terratrain.launch.failures import Failure
from terratrain.launch.loan import lent
from terratrain.launch.sizing import Placement, Pool, place
from terratrain.tracking.run import FAILED, KILLED, RUNNING, Run
from terratrain_sweeps.plan import chains
from terratrain_sweeps.queue import TrialQueue

_DIED = Failure("Its process died, for lack of memory or with its node.", is_loss=True)
_LOOK_SECONDS = 2


@dataclass
class _Ticket:
    point: int
    links: list[Link]
    losses: int = 0
    may_share: bool = True
    loan: ExitStack = field(default_factory=ExitStack)


class Dispatcher(Searcher):
    """Tune cannot see what Ray Train takes, so the room is counted here."""

    def __init__(self, queue: TrialQueue, gpu_gb: float | None) -> None:
        super().__init__(metric="score", mode=queue.sweep.settings.mode)
        self.queue, self.sweep, self.gpu_gb = queue, queue.sweep, gpu_gb
        self.next: deque[_Ticket] = deque()
        self.started: dict[str, tuple[_Ticket, Work]] = {}  # by Tune's id
        self.pool, self.looked_at = Pool.of(nodes.sizes(), gpu_gb), time.monotonic()
        # What `terratrain resume` changed for the sweep holds for its trials.
        self.changes = {key: value for key, value in queue.run.changes.items() if key != "sweep"}
        examples = self.sweep.check()
        count = self.sweep.points * len(chains(examples[: len(queue.grid)], self.sweep.trunk))
        self.rivals = min(self.sweep.settings.at_once or count, count)
        most = max(self._place(one.spec | {"overrides": one.overrides}).workers for one in examples)
        self.at_once = self.sweep.settings.at_once or sum(self.pool.slots) // most

    def _place(self, spec: dict[str, Any], ticket: _Ticket | None = None) -> Placement:
        fixed = [*self.sweep.given, *spec["overrides"], *flatten(self.changes)]
        spec = spec | {"config": merge(spec["config"], self.changes)}
        rivals = self.rivals if ticket is None or ticket.may_share else 1
        return place(spec, fixed, self.pool, rivals, shrink=ticket is not None)

    def suggest(self, trial_id: str) -> Any:
        if self.queue.run.stop_request():
            return Searcher.FINISHED
        if not self.next and not self.queue.has_work:
            return None if self.started else Searcher.FINISHED
        if time.monotonic() - self.looked_at > _LOOK_SECONDS:
            self._look()
        busy = sum(work.placement.slots for _, work in self.started.values())
        if busy >= sum(self.pool.slots):
            return None
        if not self.next:
            self.next.append(_Ticket(*self.queue.take()))
        placement = self._place(self.next[0].links[-1].spec, self.next[0])
        if busy + placement.slots > sum(self.pool.slots):
            return None
        ticket, cluster = self.next.popleft(), self.sweep.base.cluster
        for link in ticket.links:  # so that MLflow shows what it got
            link.spec["config"] = merge(link.spec["config"], placement.changes)
        work = Work(
            ticket.links, merge(self.changes, placement.changes), placement, cluster.scratch
        )
        self.started[trial_id] = ticket, work
        return {"work": ticket.loan.enter_context(lent(work, cluster.storage))}

    def _look(self) -> None:
        self.pool, self.looked_at = Pool.of(nodes.sizes(), self.gpu_gb), time.monotonic()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        ticket, work = self.started.pop(trial_id)
        ticket.loan.close()
        runs = [run.refresh() for link in ticket.links if (run := Run(link.folder)).exists]
        failure = _DIED if error else (result or {}).get("failure")
        if stop := self.queue.run.stop_request():
            for run in runs:
                run.mark_if_dead(KILLED, stop)
        elif failure or any(run.status == RUNNING for run in runs):
            failure = failure or _DIED
            ticket.losses += not failure.is_wait
            if failure.is_loss and ticket.losses <= self.sweep.settings.retries:
                say(f"{ticket.links[-1].spec['config']['name']} starts again. {failure.message}")
                return self.next.appendleft(ticket)
            told = [run.message for run in runs if run.status == FAILED and failure is _DIED]
            record_failure(work, Failure(told[-1]) if told else failure)
        elif 0 < work.placement.gpus < 1 and any("Out of memory" in run.message for run in runs):
            ticket.may_share = False
            return self.next.appendleft(ticket)
        self.queue.ended(ticket.point, ticket.links)

    def close(self) -> None:
        with ExitStack() as loans:
            for ticket, _ in self.started.values():
                loans.push(ticket.loan)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune saves its searcher, but resuming reads the journal
