"""Slurm: the job's script, and the commands that submit, watch and end it."""

import json
import math
import os
import sys
from pathlib import Path
from shlex import join, quote

from terratrain.config.settings import ClusterSettings
from terratrain.environment import home
from terratrain.errors import UserError
from terratrain.hosts import slurm_job, slurm_state
from terratrain.jobs.job import JOB_VARIABLE, URLS_VARIABLE, Job
from terratrain.jobs.program import call, require

REQUEUE = "requeue"  # a job leaves this file in its folder to ask for another turn
_LOG = "slurm.log"
_EARLY_SECONDS = 60  # Slurm may signal up to this much sooner than asked


def describe(job: Job) -> str:
    """The script. It starts in the job's folder, so that no directive holds a path."""
    cluster = job.cluster
    if _seconds(cluster.time) <= cluster.save_seconds + _EARLY_SECONDS:
        raise UserError(
            f"cluster.time={cluster.time} leaves no time to train before the job saves. Raise it, "
            "or lower cluster.save_seconds."
        )
    step = ["srun", "--label", "--kill-on-bad-exit", "--export=ALL"]
    step += [f"--cpus-per-task={cluster.cpus}"] if cluster.cpus else ["--cpu-bind=none"]
    python = [*_container(cluster), "python3"] if cluster.container else [sys.executable]
    lines = [
        "#!/bin/bash -l" if cluster.modules else "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in _directives(job)),
        "",
        *(f"module load {quote(module)} || exit" for module in cluster.modules),
        f"cd {quote(str(Path.cwd()))} || exit",
        f"export TERRATRAIN_HOME={quote(str(home()))}",
        f"export {JOB_VARIABLE}={quote(str(job.folder))}",
        f'export PYTHONPATH="${JOB_VARIABLE}/code${{PYTHONPATH:+:$PYTHONPATH}}"',
        "export RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n')",
        'export TORCH_CPP_LOG_LEVEL="${TORCH_CPP_LOG_LEVEL:-ERROR}"',
        "unset RAY_ADDRESS",
        "",
        f"{join([*step, *python, '-P', '-m', 'terratrain.jobs.inside'])}",
        "code=$?",
        f'if rm "${JOB_VARIABLE}/{REQUEUE}" 2>/dev/null; then',
        '  scontrol requeue "$SLURM_JOB_ID"',
        "fi",
        'exit "$code"',
    ]
    return "\n".join(lines) + "\n"


def _directives(job: Job) -> list[str]:
    cluster = job.cluster
    values = {
        "job-name": f"terratrain-{job.run_id}",
        "account": cluster.account,
        "partition": cluster.partition,
        "nodes": cluster.nodes or 1,
        "ntasks-per-node": 1,
        "cpus-per-task": cluster.cpus,
        "gres": cluster.gpus and f"gpu:{cluster.gpus}",
        "mem": cluster.memory_gb and f"{cluster.memory_gb}G",
        "time": cluster.time,
        "signal": f"USR1@{cluster.save_seconds}",
        "output": _LOG,
        "open-mode": "append",
    }
    given = [f"--{name}={value}" for name, value in values.items() if value]
    return [*given, "--requeue", *([] if cluster.cpus else ["--exclusive"]), *cluster.options]


def _container(cluster: ClusterSettings) -> list[str]:
    binds = [part for path in (home(), Path.cwd()) for part in ("--bind", str(path))]
    return ["apptainer", "exec", *["--nv"] * bool(cluster.gpus), *binds, str(cluster.container)]


def _seconds(limit: str) -> float:
    days, _, clock = limit.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(map(math.prod, zip(parts, units, strict=False))) or math.inf


def submit(job: Job) -> str:
    (job.folder / "job.sh").write_text(describe(job), encoding="utf-8")
    urls = {URLS_VARIABLE: json.dumps(job.urls_with_credentials())}
    # As arguments too, since SBATCH_* variables win over a script's directives.
    command = ["sbatch", "--parsable", "--export=ALL", *_directives(job), "job.sh"]
    return call(command, cwd=job.folder, env=os.environ | urls).strip()


def rehearse(job: Job) -> str:
    call(["sbatch", "--test-only"], input=describe(job))
    return "Slurm would accept the job. To check its nodes: terratrain submit slurm -- doctor"


def state(job: Job) -> str | None:
    require("squeue")
    return slurm_state(str(job.queued_as))


def log(job: Job) -> str:
    path = job.folder / _LOG
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def cancel(job: Job) -> None:
    call(["scancel", *slurm_job(str(job.queued_as))])


def outcome(job: Job) -> tuple[bool, str]:
    """Of a job that has ended and left no run."""
    if (job.folder / "done").exists():
        return True, ""
    return False, " ".join(log(job).splitlines()[-2:]) or "It left the queue without starting."
