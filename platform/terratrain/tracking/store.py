"""The MLflow store in use: the user's, or SQLite in our home."""

import logging
import os
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import TYPE_CHECKING
from unittest.mock import patch

from terratrain.environment import folder_in_home, home
from terratrain.errors import UserError
from terratrain.files import locked

if TYPE_CHECKING:
    from mlflow import MlflowClient


def has_mlflow() -> bool:
    return find_spec("mlflow") is not None


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    if not is_embedded():
        return os.environ["MLFLOW_TRACKING_URI"]
    return f"sqlite:///{home() / 'mlflow.db'}"


def is_refusal(error: Exception) -> bool:
    """Whether MLflow answered no, as opposed to not answering."""
    return getattr(error, "error_code", "") in (
        "INVALID_PARAMETER_VALUE",
        "RESOURCE_DOES_NOT_EXIST",
    )


def as_default_store() -> AbstractContextManager[object]:
    """MLflow resolves models:/ URIs in its default store, whatever the client's is."""
    return patch.dict(os.environ, MLFLOW_TRACKING_URI=tracking_uri())


def connect() -> "MlflowClient":
    if not has_mlflow():
        raise UserError("This needs MLflow, which is not installed here. Run: pip install mlflow")
    # MLflow retries for minutes by default. The journal keeps everything, so fail soon instead.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    # MLflow takes no lock while it creates its tables.
    with locked(folder_in_home("artifacts").with_name("mlflow.lock")):
        return MlflowClient(tracking_uri(), os.environ.get("MLFLOW_REGISTRY_URI", tracking_uri()))
