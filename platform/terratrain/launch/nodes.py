"""What a Ray cluster's nodes have, and whether they can train our runs."""

import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from terratrain.config.settings import ClusterSettings
from terratrain.console import say
from terratrain.environment import folder_in_home, home
from terratrain.errors import UserError, explain
from terratrain.hosts import host_name
from terratrain.launch.mirror import open_storage
from terratrain.launch.ray import is_embedded
from terratrain.plugins import installed
from terratrain.tracking.run import Run, Stopped

_JOINING_SECONDS = 900


@dataclass
class NodeReport:
    host: str
    versions: dict[str, str]
    gpus: int  # as Ray counts them
    gpu_gb: float | None
    storage_error: str  # why it cannot reach what the driver writes, if it cannot


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def sizes() -> list[tuple[int, int]]:
    """Cores and GPUs, of each node that is there now."""
    return [(int(n["Resources"]["CPU"]), int(n["Resources"].get("GPU", 0))) for n in _alive()]


def survey(cluster: ClusterSettings, run: Run | None = None) -> list[NodeReport]:
    _wait_for(cluster.nodes or 1, run)
    with NamedTemporaryFile(dir=folder_in_home("scratch")) as file:
        mark = f"{cluster.storage}/{Path(file.name).name}" if cluster.storage else file.name
        files, path = open_storage(mark)
        try:
            files.pipe_file(path, b"here")
        except Exception as error:  # each file system has error types of its own
            raise UserError(f"Cannot write to {cluster.storage}. {explain(error)}") from None
        calls = [
            _look.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(mark, int(node["Resources"].get("GPU", 0)))
            for node in _alive()
        ]
        try:
            return ray.get(calls)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise UserError(f"A node cannot run terratrain. Install it there. {cause}") from None
        finally:
            if cluster.storage:
                files.rm_file(path)


def _wait_for(count: int, run: Run | None) -> None:
    deadline = time.monotonic() + _JOINING_SECONDS
    if len(_alive()) < count:
        say(f"Waiting for {count} nodes to join")
    while len(_alive()) < count:
        if time.monotonic() > deadline:
            raise UserError(f"Only {len(_alive())} of {count} nodes joined. Lower cluster.nodes.")
        if run and (reason := run.stop_request()):
            raise Stopped(reason)
        time.sleep(1)


@ray.remote(num_cpus=0, max_calls=1)
def _look(mark: str, gpus: int) -> NodeReport:
    memory, problem = None, ""
    if gpus:
        from terratrain.launch.sizing import gpu_gb

        memory = gpu_gb()
    try:
        files, path = open_storage(mark)
        files.cat_file(path)
    except Exception as error:
        problem = explain(error)
    return NodeReport(host_name(), package_versions(), gpus, memory, problem)


def package_versions() -> dict[str, str]:
    """Of the packages that a run's numbers hang on."""
    plugins = {point.dist.name for point in installed("task").values() if point.dist}
    return {name: version(name) for name in ("terratrain", "torch", "deepspeed", *sorted(plugins))}


def check_versions(reports: list[NodeReport]) -> None:
    ours = package_versions()
    for report in reports:
        for name in ours:
            # A driver without GPUs may have torch's build for CPUs.
            theirs, wanted = (
                v.get(name, ours[name]).partition("+")[0] for v in (report.versions, ours)
            )
            if theirs != wanted:
                raise UserError(
                    f"{report.host} has {name} {theirs}, and this machine has {wanted}. "
                    "Install the same packages on every node."
                )


def check_storage(reports: list[NodeReport], cluster: ClusterSettings) -> None:
    for report in filter(lambda report: report.storage_error, reports):
        if cluster.storage:
            raise UserError(
                f"{report.host} cannot read {cluster.storage}. Give it the same AWS_* variables "
                f"before its Ray starts. {report.storage_error}"
            )
        raise UserError(
            f"{report.host} cannot see {home()}. Put TERRATRAIN_HOME on a shared file system, "
            "or add cluster.storage=s3://BUCKET/FOLDER."
        )


def checked_gpu_gb(cluster: ClusterSettings, run: Run) -> float | None:
    """Refuse a cluster that cannot work, and give the memory of its smallest GPU."""
    from terratrain.launch.sizing import gpu_gb

    if is_embedded():
        return cluster.gpu_memory_gb or gpu_gb()
    reports = survey(cluster, run)
    check_versions(reports)
    check_storage(reports, cluster)
    memories = [report.gpu_gb for report in reports if report.gpu_gb]
    return cluster.gpu_memory_gb or min(memories, default=None)
