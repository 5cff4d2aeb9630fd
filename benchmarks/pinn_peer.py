"""The Lorenz inverse problem beside DeepXDE: whole processes, one thread each for torch.

pip install --no-deps --target PEER deepxde scikit-optimize pyaml
python benchmarks/pinn_peer.py PEER ../shared/data/pinn/lorenz_observations.csv

The file is itself slightly off, so both also get exact states at the file's times.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from common import temporary_home
from terratrain_tasks.pinn.lorenz.integrator import flow
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS

TRUTH = np.array([10, 15, 8 / 3])


def measured(*command, **environment):
    """The last line of the output as JSON, wall seconds, and CPU seconds of all processes."""

    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), cpu()
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    done = subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - started, cpu() - used


def show(name, parameters, wall, cpu):
    error = np.abs(parameters / TRUTH - 1).max()
    print(f"  {name:<22} error {error:.1e}  {wall:6.1f} s  {cpu:6.1f} CPU-s", flush=True)


def ours(name, source):
    command = "-m", "terratrain", "train", "lorenz", f"data.source={source}", "cluster.cpus=1"
    result, *seconds = measured(*command, "--json")
    show(name, np.array([result["metrics"][key] for key in PARAMETERS]), *seconds)


def main(peer, observations):
    with temporary_home() as folder:
        table = pd.read_csv(observations)
        start = np.tile([[-8.0], [7], [27]], len(table))
        table[["x", "y", "z"]] = flow(start, TRUTH, table["t"].to_numpy(), 20_000).T
        table.to_csv(folder / "exact.csv", index=False)
        ours("terratrain, first ever", observations)
        for source in (observations, folder / "exact.csv"):
            print(Path(source).name)
            for _ in range(3):
                ours("terratrain", source)
            if peer != "-":
                script = Path(__file__).with_name("deepxde_lorenz.py")
                parameters, *seconds = measured(script, source, PYTHONPATH=peer, HOME=str(folder))
                show("DeepXDE", np.array(parameters), *seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
