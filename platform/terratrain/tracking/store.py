"""The MLflow store in use: the user's, or SQLite in our home."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING
from unittest.mock import patch
from urllib.parse import quote, unquote

from terratrain.environment import JOB_VARIABLE, folder_in_home, home
from terratrain.errors import RunError, UserError
from terratrain.files import locked, without_credentials
from terratrain.tracking.owner import LOOPBACK, Owner

if TYPE_CHECKING:
    from mlflow import MlflowClient

_REFUSALS = ("INVALID_PARAMETER_VALUE", "PERMISSION_DENIED", "RESOURCE_DOES_NOT_EXIST")


def has_mlflow() -> bool:
    return find_spec("mlflow") is not None


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    if is_embedded():
        return f"sqlite:///{home() / 'mlflow.db'}"
    # Left as typed, a password with / or # is taken for a host, and shows in errors.
    return re.sub(
        r"^([\w+]+://[^/:]*:)(.*)(?=@)",
        lambda found: found[1] + quote(unquote(found[2]), safe=""),
        os.environ["MLFLOW_TRACKING_URI"],
    )


def why_out_of_reach() -> str | None:
    """SQLite is not safe to share among hosts, so jobs and other login nodes leave it alone."""
    if not is_embedded():
        return None
    if os.environ.get(JOB_VARIABLE):
        return "A job cannot open the embedded MLflow store. Name a model by its run's id."
    if (owner := Owner.find()) and not owner.is_here:
        return (
            f"`terratrain ui` on {owner.host} has the MLflow store open, and keeps it up to date. "
            f"Run this command on {owner.host}, or stop that one first."
        )
    return None


def store_lock() -> AbstractContextManager[IO[bytes]]:
    return locked(folder_in_home("artifacts").with_name("mlflow.lock"))


def require_mlflow() -> None:
    if not has_mlflow():
        raise UserError("This needs MLflow, which is not installed here. Run: pip install mlflow")


def connect() -> "MlflowClient":
    """While `terratrain ui` is up, the embedded store is reached through its server."""
    require_mlflow()
    if reason := why_out_of_reach():
        raise UserError(reason)
    # MLflow retries for minutes by default. The journal keeps everything, so fail soon instead.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    with store_lock():  # MLflow takes none while it creates its tables
        uri = tracking_uri()
        if is_embedded() and (owner := Owner.find()):
            uri = owner.url
            _bypass_proxy()
        return MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI", uri))


def _bypass_proxy() -> None:
    """Login nodes often name a web proxy, which cannot reach our loopback."""
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if direct != "*" and LOOPBACK not in direct.split(","):
        os.environ["no_proxy"] = f"{direct},{LOOPBACK}".lstrip(",")


def as_default_store(client: "MlflowClient") -> AbstractContextManager[object]:
    """MLflow resolves models:/ and artifact URIs in its default store, whatever the client's is."""
    return patch.dict(os.environ, MLFLOW_TRACKING_URI=client.tracking_uri)


def error_code(error: Exception) -> str:
    return getattr(error, "error_code", "")


def is_refusal(error: Exception) -> bool:
    """Whether MLflow answered no to one request, as opposed to not answering."""
    return error_code(error) in _REFUSALS


@contextmanager
def mlflow_client() -> Iterator["MlflowClient"]:
    """A client whose failures reach the user as one message."""
    require_mlflow()
    from mlflow.exceptions import MlflowException
    from requests import RequestException
    from sqlalchemy.exc import SQLAlchemyError

    where = without_credentials(f"MLflow at {tracking_uri()}")
    try:
        yield connect()
    except (MlflowException, RequestException, SQLAlchemyError) as error:
        if error_code(error) == "UNAUTHENTICATED":
            raise UserError(
                f"{where} did not accept the login. Set MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD."
            ) from None
        cause = f"{where}: {without_credentials(str(error))[:300]}"
        if is_refusal(error):
            raise UserError(cause) from None
        raise RunError(f"{cause} Check MLFLOW_TRACKING_URI and the server.") from None
