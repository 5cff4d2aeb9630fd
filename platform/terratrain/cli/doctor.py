"""`terratrain doctor`: try each thing that a run relies on, before a run does."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from terratrain.config.settings import ClusterSettings
from terratrain.environment import JOB_VARIABLE, core_count, folder_in_home, home
from terratrain.errors import UserError, explain
from terratrain.files import locked, without_credentials, write_json
from terratrain.launch.ray import check_ray_address, is_embedded, ray_running
from terratrain.plugins import installed, load_plugin
from terratrain.tracking.store import mlflow_client, tracking_uri, why_out_of_reach

_LEAST_FREE_GB = 1


def _storage() -> str:
    probe = folder_in_home("scratch") / "doctor.json"
    with locked(probe.with_suffix(".lock")):
        write_json(probe, {})
    free = shutil.disk_usage(home()).free / 2**30
    if free < _LEAST_FREE_GB:
        raise UserError(f"{home()} has only {free:.1f} GB free. Free some, or set TERRATRAIN_HOME.")
    return f"{home()}, {free:.0f} GB free"


def _plugins() -> str:
    names = [(kind, name) for kind in ("task", "sweep") for name in sorted(installed(kind))]
    for kind, name in names:
        load_plugin(kind, name)
    return ", ".join(name for _, name in names)


def _trainer() -> str:
    import torch

    from terratrain.config.settings import TrainerSettings
    from terratrain.training.backend import import_deepspeed, join_local_world
    from terratrain.training.meter import device_name
    from terratrain.training.setup import precision

    device = join_local_world().device
    layer = torch.nn.Linear(2, 1, device=device)
    engine, *_ = import_deepspeed().initialize(
        model=layer,
        optimizer=torch.optim.AdamW(layer.parameters()),
        config={"train_batch_size": 1, "zero_optimization": {"stage": 1, "reduce_bucket_size": 8}},
    )
    engine.backward(engine(torch.ones(2, device=device)).sum())
    engine.step()
    count = torch.cuda.device_count() or core_count()
    return (
        f"a step ran on {count} x {device_name(device)} over {torch.distributed.get_backend()}, "
        f"with torch {version('torch')} and DeepSpeed {version('deepspeed')}; "
        f"default precision {precision(TrainerSettings())}"
    )


def _sweeps() -> str:
    return f"Ray {version('ray')}"


def _tracking() -> str:
    release = version("mlflow")
    if why_out_of_reach():
        return "journals only, which `terratrain ui` forwards"
    with mlflow_client() as client:
        client.search_experiments(max_results=1)
    return f"MLflow {release} at {tracking_uri()}"


def _outcome(name: str, check: Callable[[], str]) -> dict[str, str]:
    try:
        status, detail = "ok", check()
    except PackageNotFoundError as error:
        status, detail = "absent", f"{error.name} is not installed. Training works without it."
    except Exception as error:
        status, detail = "failed", explain(error)
    return {"name": name, "status": status, "detail": without_credentials(detail)}


def _queue(cluster: ClusterSettings) -> str:
    from terratrain.jobs.job import Job
    from terratrain.jobs.submit import scheduler_of

    job = Job(home() / "jobs" / "doctor", cluster, "doctor")
    return scheduler_of(job).rehearse(job)


def _of_ray(cluster: ClusterSettings) -> list[dict[str, str]]:
    with ExitStack() as stack:
        checks: dict[str, Callable[[], str]] = {}

        def nodes() -> str:
            stack.enter_context(ray_running(0, 0))
            from terratrain.launch.checkup import Checkup

            checkup = Checkup(cluster)
            checks.update(checkup.checks())
            return checkup.hosts()

        return [_outcome("nodes", nodes), *(_outcome(*check) for check in checks.items())]


def examine(cluster: ClusterSettings) -> dict[str, Any]:
    check_ray_address(cluster)
    own = (_storage, _plugins, _trainer, _sweeps, _tracking)
    checks = [_outcome(check.__name__[1:], check) for check in own]
    if cluster.is_queued and JOB_VARIABLE not in os.environ:
        checks.append(_outcome(cluster.kind, partial(_queue, cluster)))
    elif not is_embedded():
        checks += _of_ray(cluster)
    return {"ok": all(check["status"] != "failed" for check in checks), "checks": checks}
