"""Run on this machine: one worker in this process, or several as child processes."""

import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import torch

from terratrain.config.overrides import Config
from terratrain.data.shards import Shards
from terratrain.environment import core_count
from terratrain.errors import RunError, UserError, explain, is_disk_full
from terratrain.tracking.run import OUT_OF_TIME, Run, Stopped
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
    with run.active(changes) as lock:
        checkpoints.set_aside_damaged(run)
        if not run.step and (fresh := run.spec.get("init_from", {}).get("fresh")):
            run.log(
                "note", text=f"These do not fit the parent and start afresh: {', '.join(fresh)}"
            )
        workers = run.config["trainer"]["workers"]
        threads = max(1, (cores or run.config["cluster"]["cpus"] or core_count()) // workers)
        if workers == 1:
            _fit_here(run, shards, threads, watch)
        else:
            _fit_in_children(run, shards, workers, threads, lock, watch)
        if run.refresh().step < run.spec["steps"]:
            raise Stopped(run.stop_request() or OUT_OF_TIME)


def _log_path(run: Run, rank: int) -> Path:
    return run.folder / f"worker-{rank}.log"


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
        _log_path(run, 0).write_text(traceback.format_exc(), encoding="utf-8")
        raise RunError(f"{explain(error)} (see {_log_path(run, 0)})") from error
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
                with _log_path(run, rank).open("ab") as log:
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
                raise _first_failure(run, Path(meeting), [child.poll() for child in children])
        finally:
            for child in children:
                child.kill()
                child.communicate()


def _first_failure(run: Run, meeting: Path, codes: list[int | None]) -> RunError:
    """The others fail in its wake, with errors about a lost connection."""
    for rank, code in enumerate(codes):
        if code and code < 0 and -code != signal.SIGABRT:
            hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
            return RunError(f"Worker {rank} was killed by {signal.Signals(-code).name}{hint}.")
    if reports := sorted(meeting.glob("error-*")):
        return RunError(reports[0].read_text(encoding="utf-8"))
    rank = next(rank for rank, code in enumerate(codes) if code)
    return RunError(f"Worker {rank} exited with {codes[rank]} (see {_log_path(run, rank)}).")
