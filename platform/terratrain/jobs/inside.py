"""What a job runs: once on Kubernetes, and on each of its nodes under Slurm."""

import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from terratrain.config.overrides import Config, merge
from terratrain.console import say
from terratrain.environment import home
from terratrain.errors import RunError, UserError, explain
from terratrain.jobs.allocation import Allocation
from terratrain.jobs.job import JOB_VARIABLE, Job, with_credentials
from terratrain.jobs.slurm import REQUEUE
from terratrain.jobs.submit import NETWORK
from terratrain.launch.signals import stop_message
from terratrain.tracking.run import FINISHED, Run

_OUT_OF_TURN = stop_message(signal.SIGUSR1)
_LEAVING_SECONDS = 45  # Slurm gives a step's processes half a minute to end


class _OutOfTurn(BaseException):
    """The time limit came before there was a run to stop."""


def _carry_out(job: Job) -> tuple[bool, str]:
    """Whether it is done, and if not, why."""
    from terratrain.launch.start import carry_on, start

    if job.command == "doctor":
        from terratrain.cli.doctor import examine
        from terratrain.cli.summaries.cluster import doctor

        doctor(found := examine(job.cluster))
        return found["ok"], "A check failed."
    if run := job.run:
        result = carry_on(run, merge(_credentials(run), job.changes))
    else:
        result = start(_with_own_network(job, job.request or {}), job.run_id)
    say(f"{job.run_id} is {result.status}. {result.message}")
    return result.status == FINISHED, result.message


def _credentials(run: Run) -> Config:
    stored = {key: run.config["data"][key] for key in ("source", "shards")}
    return {"data": {k: url for k, url in with_credentials(stored).items() if url != stored[k]}}


def _with_own_network(job: Job, request: dict[str, Any]) -> dict[str, Any]:
    from terratrain.models.network import split_reference

    model = request["config"]["model"]
    if model["network"]:
        model["network"] = f"{job.folder / NETWORK}:{split_reference(model['network'])[1]}"
    return request


def _lead(job: Job, allocation: Allocation | None) -> int:
    def out_of_turn(number: int, frame: object) -> None:
        raise _OutOfTurn

    try:
        signal.signal(signal.SIGUSR1, out_of_turn)
        with ExitStack() as stack:
            stack.callback(signal.signal, signal.SIGUSR1, signal.SIG_IGN)
            if allocation and allocation.nodes > 1 and job.command != "train":
                stack.enter_context(allocation.ray_head(job.cluster))
            is_done, reason = _carry_out(job)
    except _OutOfTurn:
        is_done, reason = False, _OUT_OF_TURN
    except (UserError, RunError, OSError) as error:
        (job.folder / "error").write_text(explain(error), encoding="utf-8")
        print(f"Error: {explain(error)}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    if allocation and reason == _OUT_OF_TURN:
        _ask_for_a_turn(job, allocation)
        return 0
    if is_done:
        (job.folder / "done").touch()
    return 0 if is_done else 1


def _ask_for_a_turn(job: Job, allocation: Allocation) -> None:
    if allocation.turn < job.cluster.requeues and not (job.folder / "cancelled").exists():
        (job.folder / REQUEUE).touch()


def _leave_in_time(job: Job, allocation: Allocation) -> None:
    """A run that cannot save before the limit goes on from its last checkpoint."""
    run = Run(home() / "runs" / job.run_id)
    while run.own_stop_request() != _OUT_OF_TURN:
        time.sleep(1)
    time.sleep(max(job.cluster.save_seconds - _LEAVING_SECONDS, job.cluster.save_seconds / 2))
    _ask_for_a_turn(job, allocation)
    os._exit(1)  # and srun ends the other nodes' processes


def main() -> int:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    job = Job.read(Path(os.environ[JOB_VARIABLE]))
    if job.cluster.kind != "slurm":
        return _lead(job, None)
    allocation = Allocation.current()
    if allocation.rank:
        allocation.follow(job.cluster)
        return 0
    threading.Thread(target=_leave_in_time, args=(job, allocation), daemon=True).start()
    try:
        return _lead(job, allocation)
    finally:
        allocation.dismiss()


if __name__ == "__main__":
    sys.exit(main())
