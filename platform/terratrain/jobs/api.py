"""The Python interface to queues, and to any run that is under way."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from terratrain.config.compose import compose_cluster
from terratrain.config.yaml_file import read_overrides
from terratrain.environment import folder_in_home
from terratrain.errors import UserError, unknown
from terratrain.files import without_credentials
from terratrain.jobs.job import Job, find
from terratrain.jobs.submit import job_to_resume, new_job, scheduler_of, submit_job
from terratrain.tracking import journal
from terratrain.tracking.run import FAILED, FINISHED, KILLED, RUNNING, Run, new_id

_COMMANDS = ("train", "sweep", "resume", "doctor")
_CANCELLED = "It was cancelled."
_SAVE_SECONDS = 120


def submit(scheduler: str, command: Sequence[str], dry_run: bool = False) -> dict[str, Any]:
    """Queue a command, such as ["train", "TASK", "seed=1"], on "slurm" or "kubernetes"."""
    from terratrain import api

    if scheduler not in ("slurm", "kubernetes"):
        raise unknown("scheduler", scheduler, ("slurm", "kubernetes"))
    verb, *rest = command or [""]
    if verb not in _COMMANDS or (verb != "doctor" and (not rest or "=" in rest[0])):
        raise UserError("Name what to run after --: train TASK, sweep NAME, resume ID or doctor.")
    name = "" if verb == "doctor" else rest.pop(0)
    texts = read_overrides(rest) | {"cluster.kind": scheduler}
    if verb == "doctor":
        job = Job(folder_in_home("jobs") / new_id(), compose_cluster(texts), verb)
    elif verb == "resume":
        job = job_to_resume(name, texts)
    else:
        job = new_job((api.sweep_request if verb == "sweep" else api.train_request)(name, texts))
    return submit_job(job, dry_run)


def status(run_id: str) -> dict[str, Any]:
    """Where a run or a sweep stands and, if it failed, on which worker and why."""
    run, job = find(run_id)
    queue = scheduler_of(job).state(job) if job else None
    found: dict[str, Any] = {"job_id": job and job.queued_as, "queue": queue}
    if run is None:
        assert job
        state, message = (RUNNING, "It has not started training.") if queue else _ending(job)
        return {"run_id": job.run_id, "status": state, "message": message, **found}
    found = _brief(run) | found
    if queue and run.status != FINISHED:
        found |= {"status": RUNNING, "message": run.message and "It is between two turns."}
    elif job and run.status == KILLED and (job.folder / "error").exists():
        found["status"], found["message"] = _ending(job)
    if run.is_sweep:
        runs = (run.sibling(trial["run_id"]) for trial in run.trials)
        found["trials"] = [_brief(trial) for trial in runs if trial.exists]
        counts = Counter(trial["status"] for trial in found["trials"])
        found["counts"] = {**counts, "waiting": run.spec["trial_count"] - counts.total()}
    return found


def _brief(run: Run) -> dict[str, Any]:
    run.mark_if_dead()
    run.refresh()
    brief = {"run_id": run.run_id, "name": run.name, "status": run.status, "message": run.message}
    if run.is_sweep:
        return brief
    return brief | {"step": run.step, "steps": run.spec["steps"], "workers": run.places}


def _ending(job: Job) -> tuple[str, str]:
    if (job.folder / "cancelled").exists():
        return KILLED, _CANCELLED
    if (error := job.folder / "error").exists():
        return FAILED, error.read_text(encoding="utf-8")
    succeeded, message = scheduler_of(job).outcome(job)
    return FINISHED if succeeded else FAILED, without_credentials(message)


def logs(run_id: str, lines: int = 40) -> dict[str, str]:
    """The end of each log, by its name: the job's, the run's events, and each worker's."""
    run, job = find(run_id)
    job = job or (run and Job.find(run.spec.get("parent", ""))) or None
    found = {"job": scheduler_of(job).log(job)} if job else {}
    if run:
        found["events"] = "\n".join(_events(run))
        failed = (run.sibling(trial["run_id"]).refresh() for trial in run.trials)
        for one in (run, *(trial for trial in failed if trial.status == FAILED)):
            for path in sorted(one.folder.glob("worker-*.log")):
                text = path.read_text(encoding="utf-8", errors="replace")
                found[f"{one.run_id}/{path.name}"] = text
    tails = {name: "\n".join(text.splitlines()[-lines:]) for name, text in found.items() if text}
    return {name: without_credentials(tail) for name, tail in tails.items()}


def _events(run: Run) -> list[str]:
    said = []
    for event, _ in journal.read(run.journal):
        text = {
            "status": f"{event.get('status')} {event.get('message', '')}",
            "start": f"from step {event.get('step')}",
            "checkpoint": f"saved step {event.get('step')}",
            "note": event.get("text"),
        }.get(event["event"])
        if text:
            said.append(f"{time.strftime('%F %T', time.localtime(event['time']))}  {text}")
    return said


def cancel(run_id: str) -> dict[str, Any]:
    """Save and stop a run or a sweep, and take its job out of the queue."""
    run, job = find(run_id)
    if job and scheduler_of(job).state(job):
        (job.folder / "cancelled").touch()
    if run and _brief(run)["status"] == RUNNING:
        deadline = time.monotonic() + _SAVE_SECONDS
        while _brief(run)["status"] == RUNNING and time.monotonic() < deadline:
            if not run.own_stop_request():
                run.request_stop(_CANCELLED)
            time.sleep(0.5)
    if job and scheduler_of(job).state(job):
        scheduler_of(job).cancel(job)
    found = status(run_id)
    is_leaving = job and (job.folder / "cancelled").exists() and found["status"] == RUNNING
    return found | {"status": KILLED, "message": _CANCELLED} if is_leaving else found
