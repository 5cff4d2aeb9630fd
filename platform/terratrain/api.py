"""The Python interface. Each function is a command, and takes the same overrides."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terratrain.config.changes import checked_changes
from terratrain.config.compose import compose, compose_cluster
from terratrain.config.overrides import Config, check_keys, dump, merge
from terratrain.config.yaml_file import read_overrides
from terratrain.errors import UserError
from terratrain.plugins import load_plugin, settings_class

if TYPE_CHECKING:
    from terratrain.data.shards import Shards
    from terratrain.launch.start import Request
    from terratrain.models.folder import Model


def prepare(task: str, overrides: Sequence[str] = ()) -> Shards:
    """Write the task's shards, or find them cached. `train` does this when it needs to."""
    settings = compose(task, read_overrides(overrides))
    from terratrain.data.prepare import prepare as prepare_shards

    return prepare_shards(settings)


def train(task: str, overrides: Sequence[str] = ()) -> Any:
    """A RunResult or, with cluster=slurm or cluster=kubernetes, the job that was queued."""
    return _start_or_queue(train_request(task, read_overrides(overrides)))


def sweep(name: str, overrides: Sequence[str] = (), dry_run: bool = False) -> Any:
    """A SweepResult, the job that was queued or, for a dry run, the trials that would run."""
    request = sweep_request(name, read_overrides(overrides))
    if dry_run:
        return load_plugin("sweep", name).from_request(request).describe()
    return _start_or_queue(request)


def train_request(task: str, texts: dict[str, str]) -> Request:
    check_keys(settings_class(task), texts)  # first, so that a typo fails before the slow imports
    from terratrain.launch.spec import settings_for

    return {"config": dump(settings_for(task, texts), redact=False), "given": list(texts)}


def sweep_request(name: str, texts: dict[str, str]) -> Request:
    if "task" in texts:
        check_keys(settings_class(texts["task"]), (k for k in texts if not k.startswith("sweep.")))
    return load_plugin("sweep", name).from_overrides(name, texts).request()


def _start_or_queue(request: Request) -> Any:
    cluster = request["config"]["cluster"]
    for key in ("account", "partition", "modules", "container", "options", "namespace", "volumes"):
        if cluster[key] and not {"cluster", "cluster.kind"} & {*request["given"]}:
            raise UserError(
                f"cluster.{key} is for a queue. Add cluster.kind=slurm or cluster.kind=kubernetes."
            )
    if _is_queued(request["config"]):
        from terratrain.jobs.submit import new_job, submit_job

        return submit_job(new_job(request))
    from terratrain.launch.start import start

    return start(request)


def _is_queued(config: Config) -> bool:
    from terratrain.launch.ray import check_ray_address

    cluster = compose_cluster({}, config["cluster"])
    check_ray_address(cluster)
    return cluster.is_queued


def resume(run_id: str, overrides: Sequence[str] = ()) -> Any:
    """Carry on a run or a sweep from its checkpoints, perhaps on other workers."""
    from terratrain.jobs.job import find
    from terratrain.jobs.submit import job_to_resume, submit_job
    from terratrain.launch.start import carry_on
    from terratrain.tracking.run import FINISHED

    texts, (run, _) = read_overrides(overrides), find(run_id)
    if run:
        changes = checked_changes(run.spec | {"config": run.config}, texts)
        is_done = run.status == FINISHED and not (run.is_sweep and texts)
        if is_done or not _is_queued(merge(run.config, changes)):
            return carry_on(run, changes)
    return submit_job(job_to_resume(run_id, texts))


def fit_law(
    source: Any,
    flops: float | None = None,
    hours: float | None = None,
    drop_highest: int = 0,
    report: str | Path | None = None,
) -> dict[str, Any]:
    """The scaling law of a sweep's id, a CSV or a DataFrame, and the best use of a budget."""
    return load_plugin("tool", "fit_law")(source, flops, hours, drop_highest, report)


def load(model_uri: str | Path) -> Model:
    """From a folder, the id of a run or a sweep, or models:/NAME@ALIAS."""
    from terratrain.models import registry
    from terratrain.models.folder import Model

    return Model(registry.find_model(model_uri))
