"""MLflow's own server over our store, on loopback. It ends with the process that started it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from terratrain.environment import folder_in_home, home
from terratrain.errors import RunError
from terratrain.files import without_credentials
from terratrain.tracking.owner import LOOPBACK, Owner
from terratrain.tracking.store import tracking_uri

_HTTP = "terratrain.tracking.own_user:OwnUserOnly"


def _log() -> Path:
    return home() / "ui.log"


def check_alive(server: subprocess.Popen[bytes]) -> None:
    if server.poll() is not None:
        raise RunError(f"The MLflow server stopped. See {_log()}")


@contextmanager
def serving(owner: Owner) -> Iterator[subprocess.Popen[bytes]]:
    options = [
        f"--default-artifact-root={folder_in_home('artifacts')}",
        f"--host={LOOPBACK}",
        f"--port={owner.port}",
        "--workers=1",
        f"--uvicorn-opts=--http {_HTTP} --no-access-log --timeout-graceful-shutdown 5",
    ]
    environment = {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    with (
        _log().open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *options],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=home(),
            env=os.environ | environment,
            process_group=0,
        ) as server,
    ):
        while not owner.is_listening():
            check_alive(server)
            time.sleep(0.2)
        yield server


def _guard(options: list[str]) -> None:
    """Run the server until standard input closes, and keep credentials out of its log."""

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGTERM)

    command = [sys.executable, "-m", "mlflow", "server", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, errors="replace", **pipes) as server:  # type: ignore[call-overload]
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=stop_with_parent, daemon=True).start()
        for line in server.stdout:
            print(without_credentials(line), end="", flush=True)


if __name__ == "__main__":
    _guard(sys.argv[1:])
