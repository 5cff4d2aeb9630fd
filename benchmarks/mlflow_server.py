"""A real MLflow server on loopback, to take down and bring back."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import terratrain  # noqa: F401  (turns telemetry off for the server too)


@contextmanager
def mlflow_server(folder, port):
    """It ends as in a power cut: every process at once, with SIGKILL."""
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///server.db"
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options.split()],
        cwd=folder,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_TRACKING_URI": ""},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
