"""The Lorenz inverse problem beside DeepXDE, as whole processes.

DeepXDE runs if it can be imported. To keep it out of the environment:
pip install --no-deps --target PEER deepxde scikit-optimize pyaml, then set PYTHONPATH=PEER.
Its own observations are slightly off, so both also get exact states at the same times.
"""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from common import SHARED_DATA
from harness import Contest, command, python
from terratrain_tasks.pinn.lorenz.integrator import flow
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS

TRUTH = np.array([10, 15, 8 / 3])


def error(parameters):
    return float(np.abs(np.array(parameters) / TRUTH - 1).max())


def ours(source):
    done = command("train", "lorenz", f"data.source={source}", "cluster.cpus=1", "--json")
    return done.result(error=error([done.json["metrics"][key] for key in PARAMETERS]))


def deepxde(source, home):
    done = python(Path(__file__).with_name("_deepxde_lorenz.py"), source, HOME=home)
    return done.result(error=error(done.json))


def contests(folder, smoke):
    observations = SHARED_DATA / "pinn" / "lorenz_observations.csv"
    table = pd.read_csv(observations)
    start = np.tile([[-8.0], [7], [27]], len(table))
    table[["x", "y", "z"]] = flow(start, TRUTH, table["t"].to_numpy(), 20_000).T
    table.to_csv(folder / "exact.csv", index=False)
    for source in (observations, folder / "exact.csv"):
        peers = {"DeepXDE": partial(deepxde, source, folder)} if find_spec("deepxde") else {}
        entrants = {"terratrain": partial(ours, source)}
        yield Contest(f"Lorenz, {source.name}", entrants, peers, repeats=3, loss="error")
