"""`terratrain ui`: MLflow's own server over our store, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import click

from terratrain.environment import confine_caches, folder_in_home, home
from terratrain.errors import RunError, UserError
from terratrain.files import without_credentials
from terratrain.tracking import api
from terratrain.tracking.store import tracking_uri

_HOST, _USUAL_PORT = "127.0.0.1", 5000
_TRAINING_VIEW = "#/experiments?workflowType=machine_learning"  # its default is for chat models


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise UserError(f"Port {wanted} is in use. Choose another, or leave out --port.")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def serve(port: int | None) -> None:
    confine_caches()
    if tracking_uri().startswith("http"):
        click.echo(f"Your runs are on your MLflow server: {without_credentials(tracking_uri())}")
        return
    try:
        api.sync()
    except UserError as error:
        click.echo(error, err=True)
    port, log = _free_port(port), home() / "ui.log"
    options = {
        "--default-artifact-root": str(folder_in_home("artifacts")),
        "--host": _HOST,
        "--port": str(port),
        "--workers": "1",
    }
    environment = {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with log.open("wb") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *sum(options.items(), ())],
            stdout=output,
            stderr=output,
            cwd=home(),
            env=os.environ | environment,
            process_group=0,
        )
    try:
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            click.echo(f"MLflow is at http://{_HOST}:{port}/{_TRAINING_VIEW}  (Ctrl-C stops it)")
        server.wait()
        raise RunError(f"The MLflow server stopped. See {log}")
    except KeyboardInterrupt:
        pass
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()
