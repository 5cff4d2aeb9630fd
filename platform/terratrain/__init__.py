"""Distributed training for Earth science: from a data cube to a registered model."""

from importlib import import_module
from typing import Any

from terratrain.environment import disable_telemetry, limit_spinning
from terratrain.errors import RunError, UserError

disable_telemetry()
limit_spinning()

# Imported on first use: torch, Ray and MLflow each take seconds.
_API = {
    "prepare": "terratrain.api",
    "train": "terratrain.api",
    "resume": "terratrain.api",
    "sweep": "terratrain.api",
    "fit_law": "terratrain.api",
    "runs": "terratrain.tracking.api",
    "sync": "terratrain.tracking.api",
    "register": "terratrain.tracking.api",
    "rollback": "terratrain.tracking.api",
    "submit": "terratrain.jobs.api",
    "status": "terratrain.jobs.api",
    "logs": "terratrain.jobs.api",
    "cancel": "terratrain.jobs.api",
    "result": "terratrain.review.recall",
    "trials": "terratrain.review.recall",
    "compare": "terratrain.review.compare",
    "report": "terratrain.review.report",
    "export": "terratrain.review.bundle",
    "import_run": "terratrain.review.bundle",
    "rerun": "terratrain.review.rerun",
    "load": "terratrain.api",
    "tasks": "terratrain.config.reference",
    "inspect": "terratrain.data.describe",
    "check_task": "terratrain.testing",
}

__all__ = ["RunError", "UserError", *_API]


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'terratrain' has no attribute {name!r}")
    return getattr(import_module(_API[name]), name)


def __dir__() -> list[str]:
    return __all__
