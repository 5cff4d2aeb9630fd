"""Freeze what was asked for, and put it in a queue."""

import dataclasses
import math
import shutil
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from terratrain.config.changes import checked_changes
from terratrain.config.overrides import dump, flatten, merge, validate
from terratrain.config.settings import ClusterSettings
from terratrain.environment import folder_in_home
from terratrain.errors import UserError
from terratrain.files import atomic, remove
from terratrain.jobs.freeze import freeze_code
from terratrain.jobs.job import Job, find
from terratrain.tracking.provenance import provenance
from terratrain.tracking.run import RUNNING, new_id

NETWORK = "network.py"
_CPUS_A_GPU = 4


def scheduler_of(job: Job) -> Any:
    return import_module(f"terratrain.jobs.{job.cluster.kind}")


def new_job(request: Mapping[str, Any]) -> Job:
    """For a run or a sweep that is yet to start."""
    config = request["config"]
    command = "sweep" if "sweep" in request else "train"
    cluster = _sized(config, request["given"], command)
    config = merge(config, {"cluster": dump(cluster)})
    if cluster.kind == "slurm":
        config["init_from"] = _checked_here(config)
    folder = folder_in_home("jobs") / new_id()
    return Job(
        folder, cluster, command, {**request, "config": config}, {}, provenance(config["task"])
    )


def job_to_resume(run_id: str, texts: dict[str, str]) -> Job:
    """One that has been a job before keeps the code that it had."""
    run, job = find(run_id)
    if job and (state := scheduler_of(job).state(job)):
        raise UserError(f"{job.run_id} is still in the queue: {state}. Wait, or cancel it first.")
    if run:
        began, command = run.spec | {"config": run.config}, "sweep" if run.is_sweep else "train"
        folder, code = folder_in_home("jobs") / run.run_id, provenance(run.config["task"])
        job = job or Job(folder, ClusterSettings(), command, provenance=code)
    elif job and job.request:
        began = job.request
    else:
        raise UserError(f"{run_id} was a check. Submit another.")
    changes = checked_changes(began, texts)
    config = merge(began["config"], changes)
    cluster = _sized(config, [*began.get("given", ()), *texts], job.command)
    if not cluster.is_queued:
        raise UserError(f"{job.run_id} has no run on this machine. Leave its cluster as it is.")
    if run and cluster.kind == "kubernetes":
        raise UserError(f"Pods cannot see {run.folder}. Resume it here, on Ray or under Slurm.")
    changes["cluster"] = dump(cluster)
    request = job.request and merge(job.request, {"config": changes})
    return dataclasses.replace(job, cluster=cluster, request=request, changes=changes)


def _checked_here(config: Mapping[str, Any]) -> str | None:
    """The login node sees the nodes' files, and the registry, which they may not."""
    from terratrain.data.paths import source_signature
    from terratrain.models.registry import find_model

    if (source := config["data"]["source"]) and "://" not in source:
        source_signature(source)
    return config["init_from"] and str(find_model(config["init_from"]))


def _sized(config: Mapping[str, Any], fixed: list[str], command: str) -> ClusterSettings:
    """With the nodes that the workers need, and cores for each GPU."""
    cluster = validate(ClusterSettings, config["cluster"])
    workers = config["trainer"]["workers"] if "trainer.workers" in fixed else 1
    varied = flatten(config.get("sweep", {}).get("grid", {})).get("trainer.workers", 1)
    workers = max(workers, *map(int, varied if isinstance(varied, list) else [varied]))
    nodes, gpus = cluster.nodes, cluster.gpus
    nodes = nodes or (math.ceil(workers / gpus) if gpus else 1)
    if gpus and workers > nodes * gpus:
        raise UserError(
            f"{workers} workers need more than {nodes * gpus} GPUs. Raise cluster.nodes."
        )
    if command == "train" and "trainer.workers" in fixed and workers < nodes:
        raise UserError(f"{workers} workers would leave nodes idle. Lower cluster.nodes.")
    cpus = cluster.cpus or (gpus and _CPUS_A_GPU * gpus) or None
    return dataclasses.replace(cluster, nodes=nodes, cpus=cpus)


def submit_job(job: Job, dry_run: bool = False) -> dict[str, Any]:
    scheduler = scheduler_of(job)
    if dry_run:
        with TemporaryDirectory() as scratch:
            _fill(job, trial := Path(scratch, job.run_id))
            packed = job if job.cluster.kind == "slurm" else dataclasses.replace(job, folder=trial)
            return {"scheduler": job.cluster.kind, "script": scheduler.describe(packed)}
    before = Job.find(job.run_id)
    if before is None:
        with atomic(job.folder) as draft:
            _fill(job, draft)
    try:
        job.write()
        for name in ("cancelled", "error"):
            remove(job.folder / name)
        job.queued_as = scheduler.submit(job)
    except UserError:
        before.write() if before else remove(job.folder)
        raise
    job.write()
    return {
        "scheduler": job.cluster.kind,
        "job_id": job.queued_as,
        "run_id": job.run_id,
        **({"sweep_id": job.run_id} if job.command == "sweep" else {}),
        "status": RUNNING,
        "folder": str(job.folder),
    }


def _fill(job: Job, folder: Path) -> None:
    folder.mkdir()
    freeze_code(folder / "code")
    if network := job.request and job.request["config"]["model"]["network"]:
        from terratrain.models.network import split_reference

        try:
            shutil.copyfile(split_reference(network)[0], folder / NETWORK)
        except OSError as error:
            raise UserError(f"Cannot read model.network={network}: {error.strerror}.") from None
    job.write(folder)
