"""Kubernetes: a KubeRay RayJob, and a ConfigMap that carries the job's folder to its pods."""

import base64
import io
import json
import os
import secrets
import zipfile
from importlib.metadata import version
from typing import Any

import yaml

from terratrain.environment import JOB_VARIABLE, NO_TELEMETRY
from terratrain.errors import UserError
from terratrain.files import without_credentials
from terratrain.jobs.job import Job
from terratrain.jobs.program import call

Manifest = dict[str, Any]

_HOME, _PACKED, _JOBS = "/terratrain", "/packed", "/jobs"
_MOST_PACKED_BYTES = 1_000_000  # a ConfigMap's limit
_IMAGE_USER = 1000
_USUAL_CPUS, _GB_A_CPU = 4, 4
_ENDED = ("Complete", "Failed", "Suspended", "ValidationFailed")


def describe(job: Job) -> str:
    name = _new_name(job)
    return yaml.safe_dump_all([_ray_job(job, name), _config_map(job, name)], sort_keys=False)


def _new_name(job: Job) -> str:
    return f"terratrain-{job.run_id}-{secrets.token_hex(2)}"


def _metadata(job: Job, name: str) -> Manifest:
    namespace = {"namespace": job.cluster.namespace} if job.cluster.namespace else {}
    return {"name": name, **namespace, "labels": {"terratrain/run": job.run_id}}


def _ray_job(job: Job, name: str) -> Manifest:
    cluster, nodes = job.cluster, job.cluster.nodes or 1
    cpus = cluster.cpus or _USUAL_CPUS
    memory = f"{cluster.memory_gb or _GB_A_CPU * cpus}Gi"
    gpus = {"nvidia.com/gpu": cluster.gpus} if cluster.gpus else {}
    head = _pod(job, name, {"cpu": min(cpus, _USUAL_CPUS), "memory": memory}, has_home=True)
    worker = _pod(job, name, {"cpu": cpus, "memory": memory, **gpus}, has_home=not cluster.storage)
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": _metadata(job, name),
        "spec": {
            # A shell reads this, so all that the user wrote is in the ConfigMap.
            "entrypoint": "python3 -P -m terratrain.jobs.inside",
            "shutdownAfterJobFinishes": True,
            "backoffLimit": 2,  # a job that starts again resumes
            "rayClusterSpec": {
                "rayVersion": version("ray"),
                "authOptions": {"mode": "token"},
                "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": head},
                "workerGroupSpecs": [
                    {
                        "groupName": "workers",
                        **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), nodes),
                        "rayStartParams": {},
                        "template": worker,
                    }
                ],
            },
        },
    }


def _pod(job: Job, name: str, resources: Manifest, has_home: bool) -> Manifest:
    cluster, folder = job.cluster, f"{_JOBS}/{job.run_id}"
    volumes: dict[str, Manifest] = {
        "/dev/shm": {"emptyDir": {"medium": "Memory"}},
        _PACKED: {"configMap": {"name": name}},
        _JOBS: {"emptyDir": {}},
        _HOME: _claim(cluster.home_claim, False) if has_home else {"emptyDir": {}},
    }
    for claim, path in cluster.volumes.items():
        if not path.startswith("/") or path in volumes:
            raise UserError(f"cluster.volumes.{claim} needs an absolute path of its own.")
        volumes[path] = _claim(claim, True)
    mounts = [{"name": f"volume-{n}", "mountPath": path} for n, path in enumerate(volumes)]
    variables = {"TERRATRAIN_HOME": _HOME, JOB_VARIABLE: folder, "PYTHONPATH": f"{folder}/code"}
    variables |= _addresses()
    common = {"image": cluster.image, "volumeMounts": mounts}
    unpack = ["python3", "-m", "zipfile", "-e", f"{_PACKED}/job.zip", folder]
    ray = {
        "name": "ray",
        **common,
        "resources": {"requests": dict(resources), "limits": dict(resources)},
        # Kubernetes would expand $(NAME) in a value.
        "env": [{"name": k, "value": v.replace("$", "$$")} for k, v in variables.items()],
        "envFrom": [{"secretRef": {"name": secret}} for secret in cluster.secrets],
    }
    pod = {
        "securityContext": {"fsGroup": _IMAGE_USER},
        "initContainers": [{"name": "unpack", **common, "command": unpack}],
        "containers": [ray],
        "volumes": [{"name": m["name"], **volumes[m["mountPath"]]} for m in mounts],
    }
    return json.loads(json.dumps({"spec": pod}))  # or YAML would write aliases


def _claim(name: str, read_only: bool) -> Manifest:
    return {"persistentVolumeClaim": {"claimName": name, "readOnly": read_only}}


def _addresses() -> dict[str, str]:
    """Those of the shell that submits. One with credentials must come from a secret."""
    names = ("MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
    values = {name: os.environ.get(name, "") for name in names}
    return NO_TELEMETRY | {k: v for k, v in values.items() if v and without_credentials(v) == v}


def _config_map(job: Job, name: str) -> Manifest:
    if job.urls_with_credentials():
        raise UserError(
            f"{next(iter(job.urls_with_credentials()))} holds credentials, which a manifest may "
            "not. Give it without them, and name a secret that has them in cluster.secrets."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_LZMA) as archive:
        for path in sorted(filter(os.path.isfile, job.folder.rglob("*"))):
            archive.write(path, path.relative_to(job.folder))
    if buffer.tell() > _MOST_PACKED_BYTES:
        raise UserError(
            f"terratrain and its plugins pack to {buffer.tell():,} bytes, and a ConfigMap holds "
            "1 MB. Move data files out of the plugins' packages, to a volume."
        )
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": _metadata(job, name),
        "immutable": True,
        "binaryData": {"job.zip": base64.b64encode(buffer.getvalue()).decode()},
    }


def _kubectl(job: Job, *arguments: str, manifest: Manifest | None = None) -> str:
    namespace = [f"--namespace={job.cluster.namespace}"] if job.cluster.namespace else []
    return call(["kubectl", *namespace, *arguments], input=manifest and json.dumps(manifest))


def _create(job: Job, manifest: Manifest, *options: str) -> Manifest:
    arguments = ("create", "--validate=strict", "--output=json", "--filename=-", *options)
    return json.loads(_kubectl(job, *arguments, manifest=manifest))


def submit(job: Job) -> str:
    name = _new_name(job)
    packed = _config_map(job, name)
    created = _create(job, _ray_job(job, name))
    owner = {key: created[key] for key in ("apiVersion", "kind")}
    packed["metadata"]["ownerReferences"] = [
        owner | {"name": name, "uid": created["metadata"]["uid"]}
    ]
    try:
        _create(job, packed)
    except UserError:
        _kubectl(job, "delete", "rayjob", name)
        raise
    return name


def rehearse(job: Job) -> str:
    _create(job, _ray_job(job, _new_name(job)), "--dry-run=server")
    claims = [f"pvc/{claim}" for claim in (job.cluster.home_claim, *job.cluster.volumes)]
    _kubectl(job, "get", "--output=name", *claims, *(f"secret/{s}" for s in job.cluster.secrets))
    return "The RayJob is accepted, and its claims and secrets exist."


def _status(job: Job) -> Manifest | None:
    found = _kubectl(job, "get", "rayjob", str(job.queued_as), "--ignore-not-found", "-o", "json")
    if not found or (described := json.loads(found))["spec"].get("suspend"):
        return None
    return described.get("status", {})


def state(job: Job) -> str | None:
    status = _status(job)
    if status is None or status.get("jobDeploymentStatus") in _ENDED:
        return None
    return status.get("jobDeploymentStatus", "Waiting for the KubeRay operator")


def outcome(job: Job) -> tuple[bool, str]:
    """Whether a job that has ended succeeded, and what Ray said. Its run is on the claim."""
    status = _status(job) or {}
    return status.get("jobStatus") == "SUCCEEDED", status.get("message", "")


def log(job: Job) -> str:
    has_started = (_status(job) or {}).get("jobStatus")
    return _kubectl(job, "logs", f"job/{job.queued_as}") if has_started else ""


def cancel(job: Job) -> None:
    patch = json.dumps({"spec": {"suspend": True}})
    _kubectl(job, "patch", "rayjob", str(job.queued_as), "--type=merge", f"--patch={patch}")
