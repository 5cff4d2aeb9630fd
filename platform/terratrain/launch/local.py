"""Run on this machine: one worker in this process, or several as child processes."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import torch

from terratrain.config.overrides import Config
from terratrain.data.shards import Shards
from terratrain.environment import core_count
from terratrain.errors import RunError, UserError, explain, is_disk_full, traceback_text
from terratrain.launch.failures import Failure, WorkerLost, worker_log
from terratrain.tracking.run import OUT_OF_TIME, Run, Stopped
from terratrain.tracking.system import recording_system
from terratrain.training import checkpoints
from terratrain.training.backend import join_local_world
from terratrain.training.fit import fit


def launch(
    run: Run,
    shards: Shards,
    changes: Config | None = None,
    cores: int | None = None,
    watch: Callable[[], None] | None = None,
) -> None:
    """Take a run from its newest checkpoint to its end. `watch` is called now and then."""
    with owning(run, changes) as lock:
        workers = run.config["trainer"]["workers"]
        threads = max(1, (cores or run.config["cluster"]["cpus"] or core_count()) // workers)
        if workers == 1:
            _fit_here(run, shards, threads, watch)
        else:
            _fit_in_children(run, shards, workers, threads, lock, watch)


@contextmanager
def owning(run: Run, changes: Config | None) -> Iterator[IO[bytes]]:
    """What one process does before and after the workers' `fit`, wherever they are."""
    with run.active(changes) as lock:
        checkpoints.set_aside_damaged(run)
        if not run.step and (fresh := run.spec.get("init_from", {}).get("fresh")):
            run.log(
                "note", text=f"These do not fit the parent and start afresh: {', '.join(fresh)}"
            )
        with recording_system(run):
            yield lock
        if run.refresh().step < run.spec["steps"]:
            raise Stopped(run.stop_request() or OUT_OF_TIME)


def _fit_here(run: Run, shards: Shards, threads: int, watch: Callable[[], None] | None) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]):
            fit(run, shards, join_local_world(), watch)
    except (Stopped, RunError, UserError):
        raise
    except Exception as error:
        if is_disk_full(error):
            raise RunError(explain(error)) from error
        raise RunError(Failure(explain(error), log=traceback_text()).told_to(run)) from error
    finally:
        torch.set_num_threads(before)


def _fit_in_children(
    run: Run,
    shards: Shards,
    workers: int,
    threads: int,
    lock: IO[bytes],
    watch: Callable[[], None] | None,
) -> None:
    children: list[subprocess.Popen[bytes]] = []
    with TemporaryDirectory(prefix="terratrain-") as meeting:
        try:
            for rank in range(workers):
                with worker_log(run, rank).open("ab") as log:
                    arguments = map(str, (run.folder, meeting, rank, workers))
                    children.append(
                        subprocess.Popen(
                            [sys.executable, "-P", "-m", "terratrain.launch.worker", *arguments],
                            stdin=subprocess.PIPE,  # closes when we die, which ends the worker
                            stdout=log,
                            stderr=log,
                            pass_fds=[lock.fileno()],
                            process_group=0,
                            env=os.environ
                            | {
                                "OMP_NUM_THREADS": str(threads),
                                "TERRATRAIN_SHARDS": shards.location,
                            },
                        )
                    )
            while None in (codes := [child.poll() for child in children]) and not any(codes):
                time.sleep(0.1)
                if watch:
                    watch()
            if any(codes):
                time.sleep(0.5)  # the first to fail is not always the first to exit
                for rank, child in enumerate(children):
                    if code := child.poll():
                        Failure.of_exit(code, rank).leave_in(Path(meeting))
                first = Failure.first_in(Path(meeting))
                raise (WorkerLost if first.is_loss else RunError)(first.told_to(run))
        finally:
            for child in children:
                child.kill()
                child.communicate()
