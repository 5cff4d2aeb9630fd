"""Send journals to MLflow. Sending anything twice changes nothing there."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from terratrain.config.overrides import flatten
from terratrain.environment import home
from terratrain.errors import UserError
from terratrain.files import digest, locked, read_json, without_credentials, write_json
from terratrain.tracking import journal
from terratrain.tracking.run import RUNNING, Run
from terratrain.tracking.store import is_embedded, is_refusal, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

RUN_ID_TAG = "terratrain.run_id"
_METRICS_A_BATCH = 1000  # MLflow's limit


def _cursor_path(run: Run) -> Path:
    """How far this store has the run. Each store has a cursor of its own."""
    store = "embedded" if is_embedded() else digest(without_credentials(tracking_uri()))
    return run.folder / f"mlflow-{store}.json"


def read_cursor(run: Run) -> dict[str, Any]:
    path = _cursor_path(run)
    return read_json(path) if path.exists() else {"offset": 0}


def is_behind(run: Run) -> bool:
    return next(journal.read(run.journal, read_cursor(run)["offset"]), None) is not None


def forward_all(client: MlflowClient, runs: Iterable[Run], afresh: bool = False) -> int:
    """Bring MLflow up to date with these runs, and say how many were behind."""
    behind = sorted(
        (run for run in runs if afresh or is_behind(run)), key=lambda run: run.spec["created"]
    )
    refusals = []
    for run in behind:
        try:
            with locked(_cursor_path(run).with_suffix(".lock")):
                _Forwarder(client, run, {"offset": 0} if afresh else read_cursor(run)).send()
        except Exception as error:
            if not is_refusal(error):
                raise
            refusals.append(f"{run.run_id} ({str(error)[:200]})")  # and the others still go
    if refusals:
        raise UserError(
            f"MLflow refused {', '.join(refusals[:3])}. If a run was deleted there, restore it, "
            f"or delete its folder in {home() / 'runs'} too. If the store was reset, run: "
            "terratrain sync --all"
        )
    return len(behind)


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


class _Forwarder:
    def __init__(self, client: MlflowClient, run: Run, cursor: dict[str, Any]) -> None:
        self.client, self.run, self.cursor = client, run, cursor
        self.points: list[Any] = []

    def send(self) -> None:
        from mlflow.entities import Metric

        if "run" not in self.cursor:
            self._open()
        offset = self.cursor["offset"]
        for event, offset in journal.read(self.run.journal, self.cursor["offset"]):
            if event["event"] == "metrics":
                # With the journal's own timestamp, MLflow sees a point sent again as the same.
                self.points += [
                    Metric(name, value, _milliseconds(event["time"]), step)
                    for name, points in event["points"].items()
                    for step, value in points
                ]
                if len(self.points) >= 10 * _METRICS_A_BATCH:
                    self._advance(offset)
            else:
                self._send_points()
                self._send_event(event)
        self._advance(offset)

    def _advance(self, offset: int) -> None:
        self._send_points()
        self.cursor["offset"] = offset
        write_json(_cursor_path(self.run), self.cursor)

    def _send_points(self) -> None:
        for first in range(0, len(self.points), _METRICS_A_BATCH):
            self.client.log_batch(self.cursor["run"], self.points[first : first + _METRICS_A_BATCH])
        self.points = []

    def _send_event(self, event: journal.Event) -> None:
        client, run_id = self.client, self.cursor["run"]
        match event["event"]:
            case "status":
                if event["status"] == RUNNING:
                    client.update_run(run_id, RUNNING)
                else:
                    client.set_terminated(run_id, event["status"], _milliseconds(event["time"]))
                self._tag({"terratrain.message": event.get("message", "")})
            case "start" | "stage":
                self._tag({f"terratrain.{key}": value for key, value in event["setup"].items()})
            case "verdict":
                self._tag({"failed_check": event["failure"] or "no"})
            case "result":
                self._tag({"mlflow.note.content": event["summary"]})
                client.log_dict(run_id, event["analysis"], "analysis.json")
            case "artifact":
                path = Path(event["path"])
                client.log_artifact(run_id, str(self.run.folder / path), str(path.parent))
            case "model":
                self._send_model(event["step"])

    def _tag(self, tags: dict[str, Any]) -> None:
        from mlflow.entities import RunTag

        entities = [RunTag(key, str(value)[:5000]) for key, value in tags.items()]
        self.client.log_batch(self.cursor["run"], tags=entities)

    def _open(self) -> None:
        """Find or create the MLflow run, and give it what never changes."""
        from mlflow.entities import Dataset, DatasetInput, Param

        client, run, spec = self.client, self.run, self.run.spec
        config = spec["config"]
        experiment = self._experiment(config["experiment"] or config["task"])
        found = client.search_runs([experiment], f"tags.`{RUN_ID_TAG}` = '{run.run_id}'")
        started = _milliseconds(spec["created"])
        created = (
            found[0]
            if found
            else client.create_run(experiment, started, {RUN_ID_TAG: run.run_id}, run.name)
        )
        self.cursor |= {"experiment": experiment, "run": created.info.run_id}

        tags = {
            **config["tags"],
            "mlflow.source.name": "terratrain",
            "mlflow.source.git.commit": spec["git_commit"],
            "mlflow.source.git.dirty": spec["git_commit"] and spec["git_dirty"],
            "terratrain.data_fingerprint": spec["fingerprint"],
            "terratrain.init_from_run": spec.get("init_from", {}).get("run_id"),
            **{f"version.{package}": version for package, version in spec["versions"].items()},
        }
        if spec.get("parent"):
            parent = run.sibling(spec["parent"])
            with suppress(UserError):
                forward_all(client, [parent])
            tags["mlflow.parentRunId"] = read_cursor(parent).get("run")
        self._tag({key: value for key, value in tags.items() if value is not None})
        settings = flatten({key: value for key, value in config.items() if key != "tags"})
        params = [Param(key, str(value)[:6000]) for key, value in settings.items()]
        for first in range(0, len(params), 100):
            client.log_batch(self.cursor["run"], params=params[first : first + 100])
        client.log_text(self.cursor["run"], yaml.safe_dump(config, sort_keys=False), "config.yaml")
        if source := config["data"]["source"] or config["data"]["shards"]:
            kind, field = ("http", "url") if "://" in source else ("local", "uri")
            name = Path(source).name + " (synthetic)" * spec["synthetic"]
            dataset = Dataset(name, spec["fingerprint"], kind, json.dumps({field: source}))
            client.log_inputs(self.cursor["run"], [DatasetInput(dataset)])

    def _experiment(self, wanted: str) -> str:
        with locked(home() / "mlflow.lock"):
            # MLflow keeps a deleted experiment's name taken.
            for name in chain([wanted], (f"{wanted} ({n})" for n in count(2))):
                if not (experiment := self.client.get_experiment_by_name(name)):
                    break
                if experiment.lifecycle_stage == "active":
                    return experiment.experiment_id
            location = str(home() / "artifacts") if is_embedded() else None
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return self.client.create_experiment(name, location, kind)

    def _send_model(self, step: int) -> None:
        from mlflow.entities import LoggedModelOutput

        from terratrain.models.folder import DESCRIPTION

        client, run_id, folder = self.client, self.cursor["run"], self.run.model_folder
        if not folder.exists() or read_json(folder / DESCRIPTION)["steps"] != step:
            return  # a later model has replaced it
        tags = {RUN_ID_TAG: self.run.run_id, "step": str(step)}
        query = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        found = client.search_logged_models([self.cursor["experiment"]], query)
        model = (
            found[0]
            if found
            else client.create_logged_model(self.cursor["experiment"], "model", run_id, tags)
        )
        client.log_model_artifacts(model.model_id, str(folder))
        client.finalize_logged_model(model.model_id, "READY")
        outputs = client.get_run(run_id).outputs
        if model.model_id not in [
            out.model_id for out in (outputs.model_outputs if outputs else [])
        ]:
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step)])
        self.cursor["model"] = model.model_id
