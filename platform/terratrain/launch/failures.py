"""Which worker failed, and why. The others fail in its wake, with errors about a lost peer."""

import signal
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from terratrain.errors import RunError, UserError, explain, traceback_text
from terratrain.files import read_json, write_json
from terratrain.hosts import host_name
from terratrain.tracking.run import Run


@dataclass
class Failure:
    message: str
    rank: int = 0
    log: str = ""
    is_loss: bool = False  # of a process or a node, so that another try may go well
    is_echo: bool = False  # of another worker's failure
    is_wait: bool = False  # the workers found no room, and nothing has happened

    @classmethod
    def of(cls, error: Exception, rank: int) -> "Failure":
        """Call it while the error is being handled."""
        message = f"Worker {rank} on {host_name()} failed. {explain(error)}"
        if isinstance(error, RunError | UserError):
            return cls(message, rank)
        is_echo = "torch.distributed" in type(error).__module__ or "/gloo/" in str(error)
        return cls(message, rank, traceback_text(), is_loss=is_echo, is_echo=is_echo)

    @classmethod
    def of_exit(cls, code: int, rank: int) -> "Failure":
        """Of a worker that had no chance to say why. NCCL aborts one whose peer is gone."""
        worker = f"Worker {rank} on {host_name()}"
        if code > 0 or code == -signal.SIGABRT:
            return cls(f"{worker} exited with {code}.", rank, is_loss=True, is_echo=True)
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return cls(
            f"{worker} was killed by {signal.Signals(-code).name}{hint}.", rank, is_loss=True
        )

    @staticmethod
    def any_in(meeting: Path) -> bool:
        return any(meeting.glob("failure-*"))

    def leave_in(self, meeting: Path) -> None:
        write_json(meeting / f"failure-{time.time_ns()}-{self.rank}", asdict(self))

    @classmethod
    def first_in(cls, meeting: Path) -> "Failure":
        failures = (cls(**read_json(path)) for path in sorted(meeting.glob("failure-*")))
        return min(failures, key=lambda failure: failure.is_echo)

    def told_to(self, run: Run) -> str:
        """Put the traceback in the worker's log, and give the message that points there."""
        if not self.log:
            return self.message
        with worker_log(run, self.rank).open("a", encoding="utf-8") as file:
            file.write(self.log)
        return f"{self.message} (see {worker_log(run, self.rank)})"


class WorkerLost(RunError):
    """A worker's process died, so another try may go well."""


def worker_log(run: Run, rank: int) -> Path:
    return run.folder / f"worker-{rank}.log"
