"""Register models in MLflow, and find a model's folder from any way of naming it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from terratrain.environment import folder_in_home, home
from terratrain.errors import RunError, UserError, unknown
from terratrain.files import atomic, digest, locked, without_credentials
from terratrain.tracking.forward import RUN_ID_TAG, forward_all, read_cursor
from terratrain.tracking.run import FINISHED, OUT_OF_TIME, Run
from terratrain.tracking.store import as_default_store, connect, is_refusal, tracking_uri


def run_with_model(run_id: str) -> Run:
    """The run itself, or a sweep's best trial."""
    run = Run.find(run_id)
    if run.is_sweep and run.result.get("best"):
        run = run.sibling(run.result["best"]).refresh()
    if run.model_uri is None:
        raise UserError(
            f"{run.run_id} has no model: it is {run.status}. {run.message} "
            f"To carry it on, run: terratrain resume {run.run_id}"
        )
    return run


@contextmanager
def mlflow_errors() -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        cause = without_credentials(f"MLflow at {tracking_uri()}: {error.message[:300]}")
        if is_refusal(error):
            raise UserError(cause) from None
        raise RunError(f"{cause} Check MLFLOW_TRACKING_URI and the server.") from None


def register(run: Run, name: str, alias: str, force: bool = False) -> dict[str, str]:
    if not re.fullmatch(r"[^/:@#?%]+", name):
        raise UserError(f"A model's name cannot be {name!r}. Leave out / : @ # ? and %.")
    if not re.fullmatch(r"(?!(v\d+|latest)$)[\w-]+", alias, re.IGNORECASE | re.ASCII):
        raise UserError(f"The alias cannot be {alias!r}. Use a word such as champion.")
    if run.status != FINISHED and run.message != OUT_OF_TIME:
        raise UserError(
            f"{run.run_id} is {run.status} at step {run.step} of {run.spec['steps']}. "
            f"Finish it first: terratrain resume {run.run_id}"
        )
    if run.failure and not force:
        raise UserError(
            f"{run.run_id} failed its check. {run.failure} To register it anyway, add --force."
        )
    client = connect()
    from mlflow.exceptions import MlflowException

    with mlflow_errors():
        forward_all(client, [run])
        cursor = read_cursor(run)
        with locked(home() / "mlflow.lock"), as_default_store():
            try:
                client.create_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            version = client.create_model_version(
                name,
                f"models:/{cursor['model']}",
                cursor["run"],
                {RUN_ID_TAG: run.run_id, "data_fingerprint": run.spec["fingerprint"]},
                model_id=cursor["model"],
            ).version
            client.set_registered_model_alias(name, alias, version)
    return {
        "model_uri": f"models:/{name}@{alias}",
        "name": name,
        "version": str(version),
        "run_id": run.run_id,
    }


def find_model(uri: str | Path) -> Path:
    """From a folder, the id of a run or a sweep, or models:/NAME@ALIAS or models:/NAME/VERSION."""
    uri = str(uri)
    if uri.startswith("models:/"):
        return _download(uri)
    if re.fullmatch(r"[0-9a-f]{4,}", uri) and not Path(uri).exists():
        return run_with_model(uri).model_folder
    return Path(uri.removeprefix("file://")).expanduser().absolute()


def _download(uri: str) -> Path:
    name, mark, which = re.fullmatch(r"models:/+([^/@]*)([/@]?)(.*)", uri, re.DOTALL).groups()  # type: ignore[union-attr]
    client = connect()
    from mlflow.artifacts import download_artifacts

    with mlflow_errors():
        try:
            model = client.get_registered_model(name)
        except Exception:
            raise unknown(
                "model", name, [m.name for m in client.search_registered_models()]
            ) from None
        if mark == "@" and which not in model.aliases:
            raise unknown(f"alias of {name}", which, model.aliases)
        if which in ("", "latest"):
            which = max((found.version for found in model.latest_versions), key=int)
        version = client.get_model_version(name, model.aliases[which] if mark == "@" else which)
        folder = folder_in_home("downloads") / digest([version.source, version.creation_timestamp])
        with locked(folder.with_suffix(".lock")), as_default_store():
            if not folder.exists():
                with atomic(folder) as draft:
                    download_artifacts(f"models:/{name}/{version.version}", dst_path=str(draft))
    return folder
