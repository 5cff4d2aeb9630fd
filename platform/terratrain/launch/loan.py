"""Runs on nodes that cannot see our disk. The driver lends them through `cluster.storage`.

A node trains on a copy, and the driver's folder follows it a few seconds behind. So the driver's
home holds everything, as with a shared file system, and a lost node costs only its last steps.
Each loan has a place of its own in storage, which nobody reads once the loan has ended.
"""

import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from uuid import uuid4

from terratrain.background import repeating
from terratrain.data.shards import MANIFEST, Shards
from terratrain.errors import RunError, explain
from terratrain.files import remove
from terratrain.launch.chain import Work
from terratrain.launch.mirror import Mirror, open_storage
from terratrain.launch.spec import create_run
from terratrain.tracking.run import Run

T = TypeVar("T")

_PAUSE_SECONDS = 2
_OUTAGE_SECONDS = 300  # how long a transfer that cannot be skipped is tried


@contextmanager
def lent(work: Work, storage: str | None) -> Iterator[Work]:
    """In the driver: the work as a node should get it."""
    if storage is None:
        yield work
        return
    loan = f"{storage}/loans/{uuid4().hex}"
    runs = [Run(link.folder) for link in work.in_turn]
    mirrors = [Mirror(f"{loan}/{run.run_id}", run.folder) for run in runs]

    def follow() -> None:
        if reason := next(filter(None, (run.stop_request() for run in runs)), None):
            mirrors[0].request_stop(reason)
        for mirror in mirrors:
            mirror.pull()

    with ExitStack() as stack:
        links = []
        for link, run, mirror in zip(work.in_turn, runs, mirrors, strict=True):
            if not run.exists:
                create_run(link.spec | {"shares_stages": False}, run.run_id)
                stack.callback(_remove_if_unstarted, run)
            stack.enter_context(run.held())
            _insist(mirror.push)
            shards = _insist(partial(_publish, link.shards, storage))
            links.append(dataclasses.replace(link, shards=shards))
        with _transferring(follow):
            yield dataclasses.replace(work, in_turn=links, loan=loan)
        for mirror in mirrors:
            _insist(mirror.clear)


def _remove_if_unstarted(run: Run) -> None:
    if not run.journal.exists():
        remove(run.folder)


def _publish(location: str, storage: str) -> str:
    """Shards go to storage once, the manifest last."""
    if "://" in location:
        return location
    url = f"{storage}/shards/{Shards(location).fingerprint}"
    files, root = open_storage(url)
    if not files.exists(f"{root}/{MANIFEST}"):
        for path in (*Path(location).glob("*.tar"), Path(location, MANIFEST)):
            files.put_file(str(path), f"{root}/{path.name}")
    return url


class Borrowed:
    """On a node: the work, with folders that are here."""

    def __init__(self, work: Work, mirrors: list[Mirror]) -> None:
        self.work, self.mirrors, self.turn = work, mirrors, threading.Lock()

    def pull(self) -> None:
        for mirror in self.mirrors:
            _insist(mirror.pull)

    def push(self) -> None:
        with self.turn:
            for mirror in self.mirrors:
                mirror.push()

    def report(self) -> None:
        if reason := self.mirrors[0].stop_request():
            first = self.work.in_turn[0]
            top = Run(first.folder.with_name(first.spec.get("parent") or first.folder.name))
            top.folder.mkdir(exist_ok=True)
            top.request_stop(reason)
        self.push()


@contextmanager
def borrowed(work: Work, scratch: Path, is_leader: bool = True) -> Iterator[Borrowed]:
    """Without a loan the work is in reach as it is, and there is nothing to copy."""
    if work.loan is None:
        yield Borrowed(work, [])
        return
    scratch.mkdir(parents=True, exist_ok=True)
    os.environ["TERRATRAIN_HOME"] = str(scratch)  # where the shards are cached as they stream
    with TemporaryDirectory(dir=scratch) as runs:
        links = [
            dataclasses.replace(link, folder=Path(runs, link.folder.name)) for link in work.in_turn
        ]
        mirrors = [Mirror(f"{work.loan}/{link.folder.name}", link.folder) for link in links]
        here = Borrowed(dataclasses.replace(work, in_turn=links), mirrors)
        if is_leader:
            here.pull()
        with _transferring(here.report) if is_leader else ExitStack():
            yield here


@contextmanager
def _transferring(transfer: Callable[[], None]) -> Iterator[None]:
    """Now and then while the block runs, and for certain once after it."""

    def try_once() -> None:
        with suppress(Exception):  # training goes on through an outage
            transfer()

    try:
        with repeating(try_once, _PAUSE_SECONDS):
            yield
    finally:
        _insist(transfer)


def _insist(transfer: Callable[[], T]) -> T:
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return transfer()
        except Exception as error:  # each file system has error types of its own
            if time.monotonic() > deadline or isinstance(error, RunError | PermissionError):
                raise RunError(f"cluster.storage failed. {explain(error)}") from error
            time.sleep(_PAUSE_SECONDS)
