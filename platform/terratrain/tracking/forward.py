"""Send journals to MLflow. Sending anything twice changes nothing there."""

from __future__ import annotations

import getpass
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terratrain.config.overrides import flatten
from terratrain.environment import home
from terratrain.errors import UserError
from terratrain.files import digest, locked, read_json, without_credentials, write_json
from terratrain.models.folder import DESCRIPTION
from terratrain.tracking import journal
from terratrain.tracking.describe import description, run_name
from terratrain.tracking.run import RUNNING, Run
from terratrain.tracking.store import error_code, is_embedded, is_refusal, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

RUN_ID_TAG, BEST_TAG, MESSAGE_TAG = "terratrain.run_id", "terratrain.best", "terratrain.message"
_POINTS_A_SEND = 10_000
_KEY_LENGTH = 250  # MLflow's limit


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
    behind = [run.folder for run in runs if afresh or is_behind(run)]
    if afresh:
        for folder in behind:
            _cursor_path(Run(folder)).unlink(missing_ok=True)
    refusals = []
    for run in map(Run, behind):
        try:
            with locked(_cursor_path(run).with_suffix(".lock")):
                _Forwarder(client, run).send()
        except Exception as error:
            if not is_refusal(error):  # which would hold up no other run
                raise
            refusals.append(f"{run.run_id} ({without_credentials(str(error))[:200]})")
    if refusals:
        raise UserError(
            f"MLflow refused {', '.join(refusals[:3])}. If a run was deleted there, restore it, "
            f"or delete its folder in {home() / 'runs'} too. If the store was reset, run: "
            "terratrain sync --all"
        )
    return len(behind)


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _login_name() -> str:
    with suppress(KeyError, OSError):  # a container's user may have none
        return getpass.getuser()
    return "unknown"


def _key(name: str) -> str:
    """One that MLflow accepts, since names come from users' variables and options too."""
    return re.sub(r"[^\w.\- /:]", "_", name)[:_KEY_LENGTH]


class _Forwarder:
    """Gathers points and tags, and sends them in few requests."""

    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.client, self.run, self.cursor = client, run, read_cursor(run)
        self.points: list[Any] = []
        self.tags: dict[str, Any] = {}
        self.status: tuple[str, int | None] | None = None  # with the time of an end
        self.is_new = False  # to MLflow, so that nothing of it can be there yet

    def send(self) -> None:
        if "run" not in self.cursor:
            self._open()
        offset = self.cursor["offset"]
        for event, offset in journal.read(self.run.journal, self.cursor["offset"]):
            self._take(event)
            if len(self.points) >= _POINTS_A_SEND:
                self._advance(offset)
        self._advance(offset)

    def _take(self, event: journal.Event) -> None:
        from mlflow.entities import Metric

        client, run_id = self.client, self.cursor["run"]
        # With the journal's own timestamp, MLflow sees a point sent again as the same.
        at = _milliseconds(event["time"])
        match event["event"]:
            case "metrics":
                for name, points in event["points"].items():
                    self.points += [Metric(_key(name), value, at, step) for step, value in points]
            case "system":
                second = round(event["time"] - self.run.spec["created"])
                for name, value in event["values"].items():
                    self.points.append(Metric(f"system/{name}", value, at, max(second, 0)))
            case "status":
                self.status = event["status"], None if event["status"] == RUNNING else at
                if (message := event.get("message", "")) != self.cursor.get("message", ""):
                    self.tags[MESSAGE_TAG] = self.cursor["message"] = message
            case "start" | "stage":
                self.tags |= {f"terratrain.{key}": value for key, value in event["setup"].items()}
            case "verdict":
                self.tags["failed_check"] = event["failure"] or "no"
            case "result":
                self.tags[BEST_TAG] = event["best"]
                client.log_dict(run_id, event["analysis"], "analysis.json")
            case "artifact":
                path = Path(event["path"])
                client.log_artifact(run_id, str(self.run.folder / path), str(path.parent))
            case "model":
                self._send_model(event["step"])

    def _advance(self, offset: int) -> None:
        from mlflow.entities import RunTag

        client, run_id = self.client, self.cursor["run"]
        if self.status:
            about = description(self.run, self.cursor["experiment"], run_id)
            self.tags["mlflow.note.content"] = about
        tags = [RunTag(_key(key), str(value)[:5000]) for key, value in self.tags.items()]
        client.log_batch(run_id, self.points, tags=tags)
        if self.status and self.status[1]:  # last, so that a run that shows as ended is whole
            client.set_terminated(run_id, *self.status)
        elif self.status:
            client.update_run(run_id, RUNNING)
        self.points, self.tags, self.status = [], {}, None
        self.cursor["offset"] = offset
        write_json(_cursor_path(self.run), self.cursor)

    def _open(self) -> None:
        """Find or create the MLflow run, and give it what never changes."""
        import yaml
        from mlflow.entities import Param

        client, run, config = self.client, self.run, self.run.spec["config"]
        experiment = self._experiment(config["experiment"] or config["task"])
        self.tags = {key: value for key, value in self._origin().items() if value is not None}
        started = _milliseconds(run.spec["created"])
        query = f"tags.`{RUN_ID_TAG}` = '{run.run_id}'"
        found = client.search_runs([experiment], query)
        self.is_new = not found
        user = os.environ.get("MLFLOW_TRACKING_USERNAME") or _login_name()
        tags = {RUN_ID_TAG: run.run_id, "mlflow.user": user}
        created = found[0] if found else client.create_run(experiment, started, tags, run_name(run))
        self.cursor |= {"experiment": experiment, "run": created.info.run_id}
        settings = flatten({key: value for key, value in config.items() if key != "tags"})
        params = {_key(key): str(value)[:6000] for key, value in settings.items()}
        client.log_batch(self.cursor["run"], params=[Param(*pair) for pair in params.items()])
        client.log_text(self.cursor["run"], yaml.safe_dump(config, sort_keys=False), "config.yaml")
        if source := config["data"]["source"] or config["data"]["shards"]:
            self._send_dataset(source)

    def _origin(self) -> dict[str, Any]:
        spec = self.run.spec
        tags = {
            **spec["config"]["tags"],
            "mlflow.source.name": "terratrain",
            "mlflow.source.git.commit": spec["git_commit"],
            "mlflow.source.git.dirty": spec["git_commit"] and spec["git_dirty"],
            "terratrain.about": spec["about"] or None,
            "terratrain.data_fingerprint": spec["fingerprint"],
            "terratrain.init_from_run": spec.get("init_from", {}).get("run_id"),
            "terratrain.sweep_id": spec.get("parent"),
            **{f"version.{package}": version for package, version in spec["versions"].items()},
        }
        if spec.get("parent"):
            parent = self.run.sibling(spec["parent"])
            if "run" not in read_cursor(parent):
                with suppress(UserError):
                    forward_all(self.client, [parent])
            tags["mlflow.parentRunId"] = read_cursor(parent).get("run")
        return tags

    def _send_dataset(self, source: str) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        spec, scheme = self.run.spec, source.partition("://")[0]
        kind, field = {"s3": ("s3", "uri"), source: ("local", "uri")}.get(scheme, ("http", "url"))
        name = Path(source).name[:_KEY_LENGTH] + " (synthetic)" * spec["synthetic"]
        dataset = Dataset(name, spec["fingerprint"], kind, json.dumps({field: source}))
        use = InputTag("mlflow.data.context", "training")
        self.client.log_inputs(self.cursor["run"], [DatasetInput(dataset, [use])])

    def _experiment(self, wanted: str) -> str:
        # MLflow keeps a deleted experiment's name taken.
        for name in chain([wanted], (f"{wanted} ({n})" for n in count(2))):
            if not (experiment := self.client.get_experiment_by_name(name)):
                break
            if experiment.lifecycle_stage == "active":
                return experiment.experiment_id
        location = str(home() / "artifacts") if is_embedded() else None
        kind = {"mlflow.experimentKind": "custom_model_development"}
        try:
            return self.client.create_experiment(name, location, kind)
        except Exception as error:
            if error_code(error) != "RESOURCE_ALREADY_EXISTS":
                raise
        return self._experiment(wanted)  # another was quicker

    def _send_model(self, step: int) -> None:
        from mlflow.entities import LoggedModelOutput

        client, run_id, folder = self.client, self.cursor["run"], self.run.model_folder
        if not folder.exists() or read_json(folder / DESCRIPTION)["steps"] != step:
            return  # a later model has replaced it
        tags = {RUN_ID_TAG: self.run.run_id, "step": str(step)}
        query = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        found = not self.is_new and client.search_logged_models([self.cursor["experiment"]], query)
        model = (
            found[0]
            if found
            else client.create_logged_model(self.cursor["experiment"], "model", run_id, tags)
        )
        client.log_model_artifacts(model.model_id, str(folder))
        client.finalize_logged_model(model.model_id, "READY")
        outputs = found and client.get_run(run_id).outputs
        if not outputs or model.model_id not in [out.model_id for out in outputs.model_outputs]:
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step)])
        self.is_new = False
