"""A run or a sweep on disk: `run.json` says what it is, and its journal what became of it."""

from __future__ import annotations

import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from terratrain.config.overrides import Config, merge
from terratrain.environment import folder_in_home, home
from terratrain.errors import UserError, explain
from terratrain.files import atomic, check_format, locked, read_json, write_json
from terratrain.hosts import host_name, slurm_state
from terratrain.tracking import journal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
RUNNING, FINISHED, FAILED, KILLED = "RUNNING", "FINISHED", "FAILED", "KILLED"
OUT_OF_TIME = "It reached trainer.max_minutes."
_LOCK_PATIENCE_SECONDS = 5  # a killed run's workers take a moment to follow it
_NFS_LEASE_SECONDS = 120  # a lost node's locks outlive it
_START_SECONDS = 60


class Stopped(Exception):
    """Ends a run as KILLED, with the reason."""


def new_id() -> str:
    # Starts with a letter, so that no tool takes it for a number.
    return secrets.choice("abcdef") + secrets.token_hex(5)[1:]


class Run:
    """What the journal says is in the attributes, as of the last `refresh`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.run_id = folder.name
        self.journal = folder / "journal.jsonl"
        self.model_folder = folder / "model"
        self.status, self.message = RUNNING, ""
        self.failure = ""
        self.step = self.resumed_from = self.checkpointed = 0
        self.metrics: dict[str, float] = {}
        self.metric_steps: dict[str, int] = {}
        self.notes: list[str] = []
        self.trials: list[journal.Event] = []
        self.result: journal.Event = {}
        self.changes: Config = {}
        self.owner: dict[str, str] = {}  # the host, and any Slurm job, that last held it
        self.places: list[str] = []  # where each worker is
        self._offset = 0

    @classmethod
    def create(
        cls,
        spec: Mapping[str, Any],
        run_id: str | None = None,
        fill: Callable[[Path], None] = lambda folder: None,
    ) -> Run:
        """The folder appears whole, with what `fill` puts in it."""
        run = cls(folder_in_home("runs") / (run_id or new_id()))
        with atomic(run.folder) as draft:
            draft.mkdir()
            fill(draft)
            write_json(draft / "run.json", {"format": FORMAT, "created": time.time(), **spec})
        return run

    @classmethod
    def all(cls) -> list[Run]:
        return [cls(folder) for folder in (home() / "runs").glob("[!.]*/")]

    @classmethod
    def find(cls, run_id: str) -> Run:
        """By its id, or by the start of it."""
        matches = [run for run in cls.all() if run_id and run.run_id.startswith(run_id)]
        if len(matches) != 1:
            problem = "Several runs start with" if matches else "No run or sweep has the id"
            raise UserError(f"{problem} {run_id!r} in {home()}. `terratrain runs` lists them.")
        return matches[0].refresh()

    @cached_property
    def spec(self) -> dict[str, Any]:
        spec = read_json(self.folder / "run.json")
        check_format(spec, FORMAT, self.folder)
        return spec

    @property
    def exists(self) -> bool:
        return self.folder.exists()

    @property
    def is_sweep(self) -> bool:
        return "sweep" in self.spec

    @property
    def config(self) -> Config:
        """The settings, with what `resume` changed."""
        return merge(self.spec["config"], self.changes)

    @property
    def name(self) -> str:
        what = self.spec.get("sweep") or self.spec["config"]["task"]
        return self.spec["config"]["name"] or f"{what}-{self.run_id}"

    @property
    def model_uri(self) -> str | None:
        return str(self.model_folder) if self.model_folder.exists() else None

    def sibling(self, run_id: str) -> Run:
        return Run(self.folder.with_name(run_id))

    def refresh(self) -> Run:
        for event, end in journal.read(self.journal, self._offset):
            self._offset = end
            match event["event"]:
                case "status":
                    self.status, self.message = event["status"], event.get("message", "")
                    self.changes = merge(self.changes, event.get("changes", {}))
                    self.owner = event.get("owner", self.owner)
                case "start":
                    self.step = self.resumed_from = event["step"]
                    self.places = event["setup"].get("places", [])
                case "metrics":
                    self.step = event["step"]
                    for name, points in event["points"].items():
                        self.metric_steps[name], self.metrics[name] = points[-1]
                case "checkpoint":
                    self.checkpointed = event["step"]
                case "verdict":
                    self.failure = event["failure"]
                case "note":
                    self.notes.append(event["text"])
                case "trial":
                    self.trials.append(event)
                case "result":
                    self.result = event
        return self

    def log(self, kind: str, **fields: Any) -> None:
        journal.append(self.journal, kind, **fields)

    def log_metrics(self, step: int, series: Mapping[str, Sequence[float]]) -> None:
        """Each series ends at `step`. Steps that a resumed run repeats are not logged again."""
        self.refresh()
        points = {
            name: [
                (at, float(value))
                for at, value in enumerate(values, step - len(values) + 1)
                if at > self.metric_steps.get(name, -1) and math.isfinite(value)
            ]
            for name, values in series.items()
        }
        self.log("metrics", step=step, points={name: new for name, new in points.items() if new})

    def log_figure(self, name: str, figure: Figure) -> None:
        with self._artifact(f"plots/{name}.png") as draft:
            figure.savefig(draft, format="png", dpi=110)

    def log_text(self, path: str, text: str) -> None:
        self.log_bytes(path, text.encode())

    def log_bytes(self, path: str, content: bytes) -> None:
        with self._artifact(path) as draft:
            draft.write_bytes(content)

    @contextmanager
    def _artifact(self, path: str) -> Iterator[Path]:
        (self.folder / path).parent.mkdir(exist_ok=True)
        with atomic(self.folder / path) as draft:
            yield draft
        self.log("artifact", path=path)

    @contextmanager
    def active(self, changes: Config | None = None) -> Iterator[IO[bytes]]:
        """Own the run, and record how it ends. Whoever inherits the lock keeps it alive."""
        with self.held() as lock:
            self.log("status", status=RUNNING, changes=changes or {}, owner=_this_process())
            try:
                self.refresh()
                yield lock
            except Stopped as stop:
                self.log("status", status=KILLED, message=str(stop))
            except BaseException as error:
                with suppress(OSError):  # on a full disk, the next command finds it dead
                    if isinstance(error, Exception):
                        self.log("status", status=FAILED, message=explain(error))
                    else:
                        self.log("status", status=KILLED, message="Interrupted.")
                raise
            else:
                self.log("status", status=FINISHED)
            finally:
                self.refresh()

    @contextmanager
    def held(self) -> Iterator[IO[bytes]]:
        """Keep others off the run."""
        with ExitStack() as stack:
            lock = self._take_lock(stack)
            if not self._is_driven():
                stack.enter_context(self._heeding_stops())
            yield lock

    @contextmanager
    def driven(self) -> Iterator[None]:
        """Answer for a run that others hold in turn, and that waits for them in between."""
        with ExitStack() as stack:
            self._take_lock(stack, "lock-driver")
            stack.enter_context(self._heeding_stops())
            yield

    def _is_driven(self) -> bool:
        if (path := self.folder / "lock-driver").exists():
            with suppress(BlockingIOError), locked(path, wait=False):
                return False
        return path.exists()

    @contextmanager
    def _heeding_stops(self) -> Iterator[None]:
        """A request to stop lasts only as long as this."""
        (self.folder / "stop").unlink(missing_ok=True)
        try:
            yield
        finally:
            (self.folder / "stop").unlink(missing_ok=True)

    def _take_lock(self, stack: ExitStack, name: str = "lock") -> IO[bytes]:
        is_near = self.refresh().owner.get("host", host_name()) == host_name()
        deadline = time.monotonic() + (_LOCK_PATIENCE_SECONDS if is_near else _NFS_LEASE_SECONDS)
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return stack.enter_context(locked(self.folder / name, wait=False))
            time.sleep(0.1)
        raise UserError(f"{self.run_id} is still running. Wait for it, or stop it first.")

    def request_stop(self, reason: str) -> None:
        """Ask the run, or a sweep's runs, to save and stop."""
        with atomic(self.folder / "stop") as draft:
            draft.write_text(reason, encoding="utf-8")

    def stop_request(self) -> str | None:
        parent = self.spec.get("parent")
        return self.own_stop_request() or (
            self.sibling(parent).own_stop_request() if parent else None
        )

    def own_stop_request(self) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / "stop").read_text(encoding="utf-8")
        return None

    def mark_if_dead(self, status: str = KILLED, message: str = "Its process died.") -> bool:
        """Close the journal of a run that no process owns, and say whether this was one."""

        def is_open() -> bool:
            event = journal.last(self.journal)
            if not self.journal.exists():
                return time.time() - self.spec["created"] > _START_SECONDS
            return event.get("status", RUNNING) == RUNNING

        if is_open() and not self._is_driven():
            with suppress(OSError), locked(self.folder / "lock", wait=False):
                # Some cluster file systems do not show one node's locks to another.
                if is_open() and not self._is_in_a_job():
                    self.log("status", status=status, message=message)
                    return True
        return False

    def _is_in_a_job(self) -> bool:
        """In one that Slurm still lists, and that this process is not part of."""
        job = self.refresh().owner.get("slurm_job")
        return job is not None and job != os.getenv("SLURM_JOB_ID") and bool(slurm_state(job))


def _this_process() -> dict[str, str]:
    job = os.getenv("SLURM_JOB_ID") if os.getenv("TERRATRAIN_JOB") else None
    return {"host": host_name()} | ({"slurm_job": job} if job else {})
