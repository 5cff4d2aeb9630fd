"""Keep MLflow up to date with thousands of journals, while reading only those that grow."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from terratrain.console import say
from terratrain.errors import UserError, explain
from terratrain.tracking import journal
from terratrain.tracking.forward import forward_all
from terratrain.tracking.run import RUNNING, Run
from terratrain.tracking.store import mlflow_client

if TYPE_CHECKING:
    from mlflow import MlflowClient

_PAUSE_SECONDS, _PAUSE_AFTER_FAILURE_SECONDS = 6, 30
_BACKLOG_SECONDS = 5  # of a round, so that live runs stay fresh while old ones catch up
_RECHECKS_A_ROUND = 100  # of runs that have ended, since any may be resumed
_DEATHS_EVERY_SECONDS = 30


class Follower:
    """Call `send`, wait for `pause` seconds, and so on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pause: float = 0
        self._sizes: dict[str, int | None] = {}  # of each run's journal when it was last sent
        self._backlog: list[str] = []  # the newest last
        self._rota: deque[str] = deque()
        self._live: set[str] = set()
        self._complained: set[str] = set()
        self._deaths_due = 0.0

    def send(self, wanted: Iterable[str] | None = None) -> None:
        """One round, over the runs with these ids or over all."""
        self.pause = _PAUSE_AFTER_FAILURE_SECONDS
        self._find_new(wanted)
        with mlflow_client() as client:
            self._rota.rotate(-_RECHECKS_A_ROUND)
            for run_id in {*self._live, *islice(self._rota, _RECHECKS_A_ROUND)}:
                self._send(client, run_id)
            deadline = time.monotonic() + _BACKLOG_SECONDS
            while self._backlog and time.monotonic() < deadline:
                self._send(client, self._backlog[-1])
                self._rota.append(self._backlog.pop())
        self.pause = 0 if self._backlog else _PAUSE_SECONDS

    def mark_dead(self) -> None:
        if time.monotonic() > self._deaths_due:
            self._deaths_due = time.monotonic() + _DEATHS_EVERY_SECONDS
            for run_id in self._live:
                with suppress(FileNotFoundError):  # deleted since
                    Run(self.folder / run_id).mark_if_dead()

    def _find_new(self, wanted: Iterable[str] | None) -> None:
        new = {
            entry.name: entry for entry in os.scandir(self.folder) if entry.name not in self._sizes
        }
        names = new.keys() if wanted is None else new.keys() & wanted
        runs = [new[name] for name in names if name[0] != "." and new[name].is_dir()]
        for entry in sorted(runs, key=lambda entry: entry.stat().st_mtime):
            self._backlog.append(entry.name)
            self._sizes[entry.name] = None

    def _send(self, client: MlflowClient, run_id: str) -> None:
        run = Run(self.folder / run_id)
        size = run.journal.stat().st_size if run.journal.exists() else 0
        if size == self._sizes[run_id]:
            return
        is_live = run.exists and journal.last(run.journal).get("status", RUNNING) == RUNNING
        try:
            forward_all(client, [run])
        except UserError as refusal:  # tried again once the journal grows
            self._complain(run_id, str(refusal))
        except (FileNotFoundError, KeyError, ValueError) as damage:  # which holds up no other run
            return self._complain(run_id, f"Cannot send {run.folder}. {explain(damage)}")
        self._sizes[run_id] = size
        (self._live.add if is_live else self._live.discard)(run_id)

    def _complain(self, run_id: str, text: str) -> None:
        if run_id not in self._complained:
            self._complained.add(run_id)
            say(text)
