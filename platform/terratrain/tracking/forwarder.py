"""The process that forwards a live run, so that a slow or absent server never stalls a step."""

import json
import os
import select
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from terratrain.console import say
from terratrain.tracking.forward import forward_all
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect, has_mlflow, is_embedded

_LOG = "forwarder.log"
_PAUSE_SECONDS = 3
_PAUSE_AFTER_FAILURE_SECONDS = 30


_idle: list[subprocess.Popen[bytes]] = []


def _start() -> subprocess.Popen[bytes]:
    """It imports MLflow, and then waits for a line that names its runs."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        process_group=0,  # Ctrl-C is for the run
    )


@contextmanager
def standing_by() -> Iterator[None]:
    """Start a forwarder before its run exists. A short run would else wait for its imports."""
    if has_mlflow():
        _idle.append(_start())
    try:
        yield
    finally:
        while _idle:
            with _idle.pop() as unused:
                unused.kill()


@contextmanager
def forwarding(*runs: Run) -> Iterator[None]:
    """Forward runs, and any trials of theirs, until the block ends and all is sent."""
    if not runs or not has_mlflow():
        yield
        return
    process, log = _idle.pop() if _idle else _start(), runs[0].folder / _LOG
    log.touch()
    assert process.stdin
    with suppress(BrokenPipeError):  # its exit code tells of that
        process.stdin.write(json.dumps([str(run.folder) for run in runs]).encode() + b"\n")
    try:
        yield
    finally:
        process.communicate(b"finish")
        if process.returncode:
            say(f"MLflow does not have all of this run yet (see {log}). Nothing is lost.")
            say("To try again, run: terratrain sync")


def _follow(runs: list[Run]) -> bool:
    """Forward until standard input closes, and say whether everything was sent."""
    client, pause, ending = None, 0, False
    while not ending:
        ending = bool(select.select([sys.stdin], [], [], pause)[0])
        if ending and not sys.stdin.read():
            return False  # the run was killed, and the next command picks up from here
        try:
            client = client or connect()
            trials = [run.sibling(t["run_id"]) for run in runs for t in run.refresh().trials]
            forward_all(client, [*runs, *trials])
            pause = _PAUSE_SECONDS
        except Exception:
            traceback.print_exc()
            pause = _PAUSE_AFTER_FAILURE_SECONDS
    return pause == _PAUSE_SECONDS


def _main() -> int:
    os.nice(4)  # behind training, yet not starved on a busy machine
    with suppress(Exception):  # `connect` meets the same error, once there is a log for it
        import_module("mlflow.store.tracking.sqlalchemy_store" if is_embedded() else "mlflow")
    runs = [Run(Path(folder)) for folder in json.loads(sys.stdin.readline())]
    with (runs[0].folder / _LOG).open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    return 0 if _follow(runs) else 1


if __name__ == "__main__":
    os._exit(_main())  # the run waits for this, and unloading MLflow takes half a second
