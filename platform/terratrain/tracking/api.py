"""The Python interface to runs on record and registered models."""

from datetime import UTC, datetime
from typing import Any

from terratrain.models import registry
from terratrain.models.champion import CHAMPION
from terratrain.tracking.forward import forward_all, read_cursor
from terratrain.tracking.forwarder import forwarding
from terratrain.tracking.run import Run
from terratrain.tracking.store import mlflow_client


def mark_dead_runs() -> list[Run]:
    """Close the journals of runs that died, and return those that MLflow still shows as live."""
    return [run for run in Run.all() if run.mark_if_dead() and "run" in read_cursor(run)]


def runs() -> list[dict[str, Any]]:
    """Every run and sweep in TERRATRAIN_HOME, newest first."""
    with forwarding(*mark_dead_runs()):
        # One run at a time is in memory, since a home may hold thousands.
        rows = [_dated_row(Run(run.folder).refresh()) for run in Run.all()]
    return [row for _, row in sorted(rows, key=lambda dated: -dated[0])]


def _dated_row(run: Run) -> tuple[float, dict[str, Any]]:
    created = run.spec["created"]
    return created, {
        "run_id": run.run_id,
        "name": run.name,
        "kind": "sweep" if run.is_sweep else "run",
        "parent": run.spec.get("parent"),
        "status": run.status,
        "message": run.message,
        "created": datetime.fromtimestamp(created, UTC).isoformat(timespec="seconds"),
        "steps": run.step,
        "metrics": run.metrics,
        "model_uri": run.model_uri,
    }


def sync(afresh: bool = False) -> int:
    """Send MLflow what it lacks, and say how many runs that touched."""
    mark_dead_runs()
    with mlflow_client() as client:
        return forward_all(client, Run.all(), afresh)


def register(run_id: str, name: str, alias: str = CHAMPION, force: bool = False) -> dict[str, Any]:
    """Register a run's model, or that of a sweep's best trial, and point the alias at it.

    Without `force`, `champion` moves only to a model that is at least as good on the same data.
    """
    with forwarding(*mark_dead_runs()):
        return registry.register(run_id, name, alias, force)


def rollback(name: str, alias: str = CHAMPION) -> dict[str, Any]:
    """Point the alias at the version that it had before."""
    return registry.rollback(name, alias)
