"""Register models in MLflow, and find a model's folder from any way of naming it.

Registering reads only what MLflow holds, so it works for a run of any home.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from terratrain.environment import folder_in_home, home
from terratrain.errors import UserError, unknown
from terratrain.files import atomic, check_format, digest, locked
from terratrain.models.card import CARD, as_description, model_card
from terratrain.models.champion import CHAMPION, MERIT_TAG, Alias, contest
from terratrain.models.folder import DESCRIPTION, FORMAT
from terratrain.tracking.forward import BEST_TAG, MESSAGE_TAG, RUN_ID_TAG, forward_all, read_cursor
from terratrain.tracking.run import FINISHED, OUT_OF_TIME, Run
from terratrain.tracking.store import (
    as_default_store,
    error_code,
    is_embedded,
    is_refusal,
    mlflow_client,
    store_lock,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as TrackedRun
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

_ID = r"[0-9a-f]{4,}"


def run_with_model(run_id: str) -> Run:
    """The run itself, or a sweep's best finished trial."""
    run = Run.find(run_id)
    if run.is_sweep:
        run = _best_trial(run) or run
    if run.model_uri is None:
        raise UserError(
            f"{run.run_id} has no model: it is {run.status}. {run.message} "
            f"To carry it on, run: terratrain resume {run.run_id}"
        )
    return run


def _best_trial(sweep: Run) -> Run | None:
    """The sweep's own choice or, until it has made one, the best so far on its first data."""
    if best := sweep.result.get("best"):
        return sweep.sibling(best).refresh()
    metric, mode = (sweep.config["sweep"][key] for key in ("metric", "mode"))
    trials = (sweep.sibling(trial["run_id"]).refresh() for trial in sweep.trials)
    return min(
        (run for run in trials if run.status == FINISHED and metric in run.metrics),
        key=lambda run: (
            run.spec["fingerprint"] != sweep.spec["fingerprint"],
            run.metrics[metric] * (1 if mode == "min" else -1),
        ),
        default=None,
    )


def register(run_id: str, name: str, alias: str, force: bool) -> dict[str, Any]:
    _check_names(name, alias)
    is_here = is_embedded() or any(run.run_id.startswith(run_id) for run in Run.all())
    local = run_with_model(run_id) if is_here else None
    with mlflow_client() as client:
        if local:
            forward_all(client, [local])
        run = client.get_run(read_cursor(local)["run"]) if local else _tracked(client, run_id)
        with store_lock(), as_default_store(client):
            model_id, model = _finished_model(client, run, force)
            version = _version_of(client, name, run, model_id, model)
            current, number = Alias(client, name, alias), str(version.version)
            promoted, reason = True, ""
            if alias == CHAMPION and current.version not in (None, number):
                promoted, reason = contest(version, client.get_model_version(name, current.version))
            if promoted := promoted or force:
                current.move(number)
    return {
        "model_uri": f"models:/{name}@{alias}" if promoted else f"models:/{name}/{number}",
        "name": name,
        "version": number,
        "run_id": model["run_id"],
        "alias": alias,
        "promoted": promoted,
        "previous": current.version,
        "reason": reason,
    }


def rollback(name: str, alias: str) -> dict[str, Any]:
    _check_names(name, alias)
    with mlflow_client() as client, store_lock():
        _registered(client, name)
        current = Alias(client, name, alias)
        version = current.move_back()
    return {
        "model_uri": f"models:/{name}@{alias}",
        "name": name,
        "version": str(version.version),
        "run_id": version.tags.get(RUN_ID_TAG),
        "alias": alias,
        "previous": current.version,
    }


def _check_names(name: str, alias: str) -> None:
    if not (re.fullmatch(r"[^/:@#?%]{1,250}", name) and name.isprintable() and name.strip()):
        raise UserError(
            f"A model's name cannot be {name!r}. Keep it to a short line without / : @ # ? and %."
        )
    if not re.fullmatch(r"(?!(v\d+|latest)$)[\w-]{1,200}", alias, re.IGNORECASE | re.ASCII):
        raise UserError(f"The alias cannot be {alias!r}. Use a word such as champion.")


def _tracked(client: MlflowClient, run_id: str) -> TrackedRun:
    """Another home's run, or its sweep's best trial."""
    experiments = [found.experiment_id for found in client.search_experiments(max_results=10_000)]
    query = f"tags.`{RUN_ID_TAG}` LIKE '{run_id}%'"
    found = (
        client.search_runs(experiments, query, max_results=2) if re.fullmatch(_ID, run_id) else []
    )
    if len(found) != 1:
        problem = "Several runs start with" if found else "No run or sweep has the id"
        raise UserError(f"{problem} {run_id!r}, in {home()} or in MLflow.")
    best = found[0].data.tags.get(BEST_TAG)
    return _tracked(client, best) if best else client.get_run(found[0].info.run_id)


def _finished_model(
    client: MlflowClient, run: TrackedRun, force: bool
) -> tuple[str, dict[str, Any]]:
    """The id and the description of the run's last model."""
    from mlflow.artifacts import load_dict

    run_id, status = run.data.tags[RUN_ID_TAG], run.info.status
    if not (outputs := run.outputs and run.outputs.model_outputs):
        raise UserError(
            f"MLflow has no model of {run_id}, which is {status} there. Where it runs, let it "
            "finish, or run: terratrain sync"
        )
    model_id = max(outputs, key=lambda output: output.step).model_id
    model = load_dict(f"{client.get_logged_model(model_id).artifact_location}/{DESCRIPTION}")
    check_format(model, FORMAT, f"The model of {run_id}")
    if status != FINISHED and run.data.tags.get(MESSAGE_TAG) != OUT_OF_TIME:
        raise UserError(
            f"{run_id} is {status} at step {model['steps']} of "
            f"{model['config']['trainer']['steps']}. Finish it first: terratrain resume {run_id}"
        )
    if model["failure"] and not force:
        raise UserError(
            f"{run_id} failed its check. {model['failure']} To register it anyway, add --force."
        )
    return model_id, model


def _version_of(
    client: MlflowClient, name: str, run: TrackedRun, model_id: str, model: dict[str, Any]
) -> ModelVersion:
    """A model that has this name already keeps its version."""
    source, task = f"models:/{model_id}", model["config"]["task"]
    for version in client.search_model_versions(f"run_id = '{run.info.run_id}'"):
        if (version.name, version.source) == (name, source):
            return client.get_model_version(name, version.version)
    try:
        client.create_registered_model(name, {"task": task})
    except Exception as error:
        if error_code(error) != "RESOURCE_ALREADY_EXISTS":
            raise
    card = model_card(model, run)
    with TemporaryDirectory() as folder:
        Path(folder, CARD).write_text(card, encoding="utf-8")
        client.log_model_artifacts(model_id, folder)
    fingerprint = run.data.tags["terratrain.data_fingerprint"]
    tags = {RUN_ID_TAG: model["run_id"], "data_fingerprint": fingerprint}
    if merit := model["merit"]:
        value = model["metrics"][merit["metric"]]
        standing = merit | {"value": value, "task": task, "fingerprint": fingerprint}
        tags[MERIT_TAG] = json.dumps(standing)
    return client.create_model_version(
        name, source, run.info.run_id, tags, description=as_description(card), model_id=model_id
    )


def _registered(client: MlflowClient, name: str) -> RegisteredModel:
    try:
        return client.get_registered_model(name)
    except Exception as error:
        if not is_refusal(error):
            raise
    raise unknown("model", name, [model.name for model in client.search_registered_models()])


def find_model(uri: str | Path) -> Path:
    """From a folder, the id of a run or a sweep, or models:/NAME@ALIAS or models:/NAME/VERSION."""
    uri = str(uri)
    if uri.startswith("models:/"):
        return _download(uri)
    if re.fullmatch(_ID, uri) and not Path(uri).exists():
        return run_with_model(uri).model_folder
    return Path(uri.removeprefix("file://")).expanduser().absolute()


def _download(uri: str) -> Path:
    name, mark, which = re.fullmatch(r"models:/+([^/@]*)([/@]?)(.*)", uri, re.DOTALL).groups()  # type: ignore[union-attr]
    with mlflow_client() as client, as_default_store(client):
        from mlflow.artifacts import download_artifacts

        model = _registered(client, name)
        if mark == "@" and which not in model.aliases:
            raise unknown(f"alias of {name}", which, model.aliases)
        if which in ("", "latest"):
            which = max((found.version for found in model.latest_versions), key=int, default="1")
        version = client.get_model_version(name, model.aliases[which] if mark == "@" else which)
        folder = folder_in_home("downloads") / digest([version.source, version.creation_timestamp])
        with locked(folder.with_suffix(".lock")):
            if not folder.exists():
                with atomic(folder) as draft:
                    download_artifacts(f"models:/{name}/{version.version}", dst_path=str(draft))
    return folder
