"""The process that forwards a live run, so that a slow or absent server never stalls a step."""

import gc
import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from terratrain.console import say
from terratrain.errors import RunError, UserError, traceback_text
from terratrain.tracking.follow import Follower
from terratrain.tracking.forward import forward_all
from terratrain.tracking.run import Run
from terratrain.tracking.store import has_mlflow, mlflow_client, why_out_of_reach


@contextmanager
def forwarding(*runs: Run) -> Iterator[None]:
    """Forward runs, and any trials of theirs, until the block ends and all is sent."""
    if not runs or not has_mlflow() or why_out_of_reach():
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
    follower = Follower(runs[0].folder.parent)
    while not select.select([sys.stdin], [], [], follower.pause)[0]:
        _attempt(lambda: follower.send(_with_trials(runs)))
    # Without a word, the run was killed, and the next command picks up from here.
    return bool(sys.stdin.read()) and _attempt(lambda: _send_the_rest(runs))


def _with_trials(runs: list[Run]) -> list[str]:
    trials = (trial["run_id"] for run in runs if run.is_sweep for trial in run.refresh().trials)
    return [*(run.run_id for run in runs), *trials]


def _send_the_rest(runs: list[Run]) -> None:
    if not why_out_of_reach():  # or else `terratrain ui` has taken over, on another host
        with mlflow_client() as client:
            forward_all(client, map(runs[0].sibling, _with_trials(runs)))


def _attempt(send: Callable[[], None]) -> bool:
    try:
        send()
    except Exception as error:
        is_explained = isinstance(error, UserError | RunError)
        print(error if is_explained else traceback_text(), file=sys.stderr, flush=True)
        return False
    return True


if __name__ == "__main__":
    # A short run waits for this process. Collections while MLflow loads, and unloading it,
    # would take a third of its time.
    gc.set_threshold(200_000)
    os._exit(0 if _follow([Run(Path(folder)) for folder in sys.argv[1:]]) else 1)
