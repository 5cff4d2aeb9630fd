"""Generated observations."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from terratrain.errors import UserError
from terratrain.files import atomic
from terratrain_tasks.pinn.lorenz.equations import tendencies
from terratrain_tasks.pinn.lorenz.settings import STATES, SyntheticOrbit


def observe(orbit: SyntheticOrbit) -> pd.DataFrame:
    from scipy.integrate import solve_ivp

    random = np.random.default_rng(orbit.seed)
    times = np.linspace(0, orbit.duration, orbit.count)
    if orbit.irregular:
        times[1:-1] = np.sort(random.uniform(0, orbit.duration, times[1:-1].shape))
    states = solve_ivp(
        lambda _, s: tendencies(s[0], s[1], s[2], orbit.sigma, orbit.rho, orbit.beta),
        (0, orbit.duration),
        orbit.start,
        "DOP853",
        times,
        rtol=1e-12,
        atol=1e-12,
    ).y.T
    states += orbit.noise * states.std(0) * random.normal(size=states.shape)
    states[random.random(states.shape) < orbit.missing] = math.nan
    return pd.DataFrame(
        {"t": times, **dict(zip(STATES, states.T, strict=True)), "origin": "synthetic"}
    )


def write_synthetic(path: Path, orbit: SyntheticOrbit) -> None:
    if path.suffix.lower() != ".csv":
        raise UserError(f"The observations are a table. End the name of {path} in .csv.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft:
        observe(orbit).to_csv(draft, index=False)
