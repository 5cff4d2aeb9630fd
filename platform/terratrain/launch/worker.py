"""One of several workers on a machine: `python -m ... RUN_FOLDER MEETING_FOLDER RANK SIZE`."""

import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from terratrain.errors import RunError, UserError, explain
from terratrain.launch.signals import stopping_on_signals
from terratrain.tracking.run import Run


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(run: Run, meeting: Path, rank: int, size: int) -> int:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        # Schedulers signal every process of a job.
        with stopping_on_signals(run):
            from terratrain.data.shards import Shards
            from terratrain.training.backend import join_local_world
            from terratrain.training.fit import fit

            world = join_local_world(rank, size, meeting / "store")
            fit(run, Shards(os.environ["TERRATRAIN_SHARDS"]), world)
    except Exception as error:
        message = explain(error)
        if not isinstance(error, RunError | UserError):
            message += f" (see {run.folder / f'worker-{rank}.log'})"
        (meeting / f"error-{time.time_ns()}").write_text(message, encoding="utf-8")
        with suppress(OSError):
            traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    folder, meeting, rank, size = sys.argv[1:]
    code = main(Run(Path(folder)), Path(meeting), int(rank), int(size))
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)  # tearing down a process group can wait for ever on a dead peer
