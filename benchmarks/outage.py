"""Step time with MLflow's server up, down for the whole run, and killed in the middle.

The yardstick is a run with no tracking at all. Runs are interleaved, and medians reported.
"""

import json
import os
import statistics
import threading
import time
from contextlib import ExitStack
from unittest.mock import patch

import terratrain
from common import synthetic_cube, temporary_home
from mlflow_server import mlflow_server
from terratrain.hosts import free_port
from terratrain.tracking.forward import read_cursor
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect

STEPS, REPEATS = 2500, 3


def step_seconds(settings):
    return terratrain.train("vegetation", settings).metrics["step_seconds"]


def untracked(settings, folder, port):
    with patch("terratrain.tracking.forwarder.has_mlflow", return_value=False):
        return step_seconds(settings)


def down(settings, folder, port):
    return step_seconds(settings)


def killed(settings, folder, port):
    with ExitStack() as server:
        server.enter_context(mlflow_server(folder, port))
        time.sleep(3)  # until it has finished starting
        killer = threading.Timer(15, server.close)
        killer.start()
        seconds = step_seconds(settings)
        assert not killer.is_alive(), "the run ended before the server did"
        return seconds


if __name__ == "__main__":
    with temporary_home() as folder:
        port = free_port("127.0.0.1")
        os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
        settings = [f"data.source={synthetic_cube(folder)}", f"trainer.steps={STEPS}"]
        times = {case: [] for case in (untracked, down, killed)}
        for _ in range(REPEATS):
            for case, found in times.items():
                found.append(round(1000 * case(settings, folder, port), 2))
        with mlflow_server(folder, port):
            terratrain.sync()
            histories = (
                connect().get_metric_history(read_cursor(r)["run"], "loss") for r in Run.all()
            )
            whole = all(sorted(p.step for p in h) == list(range(1, STEPS + 1)) for h in histories)
    base = statistics.median(times[untracked])
    for case, found in times.items():
        rise = round(100 * (statistics.median(found) / base - 1), 1)
        print(json.dumps({"server": case.__name__, "step_ms": found, "rise_percent": rise}))
    print(json.dumps({"each_step_once_after_sync": whole}))
