"""One of several worker processes: `python -m ... RUN_FOLDER MEETING_FOLDER [RANK SIZE]`.

Under torch's launcher, the rank and size are in the environment.
"""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from terratrain.launch.failures import Failure
from terratrain.launch.signals import stopping_on_signals
from terratrain.tracking.run import Run


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(run: Run, meeting: Path, local: list[str]) -> int:
    rank, size = map(int, local or (os.environ["RANK"], os.environ["WORLD_SIZE"]))
    if local:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        # Schedulers signal every process of a job.
        with stopping_on_signals(run):
            from terratrain.data.shards import Shards
            from terratrain.training.backend import join_local_world, join_world
            from terratrain.training.fit import fit

            if local:
                world = join_local_world(rank, size, meeting / "store")
            else:
                world = join_world(rank, size, int(os.environ["LOCAL_RANK"]))
            fit(run, Shards(os.environ["TERRATRAIN_SHARDS"]), world)
    except Exception as error:
        Failure.of(error, rank).leave_in(meeting)
        return 1
    return 0


if __name__ == "__main__":
    folder, meeting, *local = sys.argv[1:]
    code = main(Run(Path(folder)), Path(meeting), local)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)  # tearing down a process group can wait for ever on a dead peer
