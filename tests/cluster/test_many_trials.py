import json
import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from helpers import COMMAND
from terratrain.tracking.store import connect

pytestmark = pytest.mark.cluster
TRIALS = 500


def test_a_sweep_of_500_loses_none_and_the_drivers_memory_stays_flat(home, tmp_path):
    settings = ["task=line", "trainer.steps=2", f"sweep.grid.seed={list(range(TRIALS))}"]
    output = tmp_path / "output.json"
    with output.open("w") as file:
        driver = subprocess.Popen(
            [*COMMAND, "sweep", "search", *settings, "--json"],
            stdout=file,
            stderr=subprocess.DEVNULL,
        )
    memory, process = {}, psutil.Process(driver.pid)
    while driver.poll() is None:
        with suppress(psutil.Error):
            memory.setdefault(len(list(home.glob("runs/*/model"))), process.memory_info().rss / 1e6)
        time.sleep(1)
    assert driver.returncode == 0
    trials = json.loads(output.read_text())["trials"]
    assert sorted(t["config"]["seed"] for t in trials if t["status"] == "FINISHED") == list(
        range(TRIALS)
    )
    client = connect()
    recorded = client.search_runs(
        [client.get_experiment_by_name("line").experiment_id], "status = 'FINISHED'"
    )
    assert (
        len({run.data.tags["terratrain.run_id"] for run in recorded}) == len(recorded) == TRIALS + 1
    )

    early, late = np.interp([50, TRIALS - 10], list(memory), list(memory.values()))
    print(f"The driver held {early:.0f} MB after 50 trials, and {late:.0f} MB near the end.")
    assert late < 1.05 * early
