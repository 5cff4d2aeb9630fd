"""The process that forwards a live run, so that a slow or absent server never stalls a step."""

import gc
import os
import select
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from terratrain.console import say
from terratrain.tracking.forward import forward_all
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect, has_mlflow

_PAUSE_SECONDS = 3
_PAUSE_AFTER_FAILURE_SECONDS = 30


@contextmanager
def forwarding(*runs: Run) -> Iterator[None]:
    """Forward runs, and any trials of theirs, until the block ends and all is sent."""
    if not runs or not has_mlflow():
        yield
        return
    log = runs[0].folder / "forwarder.log"
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *(str(run.folder) for run in runs)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            process_group=0,  # Ctrl-C is for the run
        )
    try:
        yield
    finally:
        process.communicate(b"finish")
        if process.returncode:
            say(f"MLflow does not have all of this run yet (see {log}). Nothing is lost.")
            say("To try again, run: terratrain sync")


def _follow(runs: list[Run]) -> bool:
    """Forward until standard input closes, and say whether everything was sent."""
    os.nice(4)  # behind training, yet not starved on a busy machine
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


if __name__ == "__main__":
    # A short run waits for this process. Collections while MLflow loads, and unloading it,
    # would take a third of its time.
    gc.set_threshold(200_000)
    os._exit(0 if _follow([Run(Path(folder)) for folder in sys.argv[1:]]) else 1)
