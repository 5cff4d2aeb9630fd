"""The errors of the physics-informed tasks with their defaults, on fixed and on random problems.

python benchmarks/pinn_accuracy.py [lorenz] [orbits] [coverage] [riemann] [square] [workers]
"""

import sys
import time
from pathlib import Path

import numpy as np

from common import temporary_home
from terratrain.config.overrides import split
from terratrain.data.prepare import prepare
from terratrain.launch.local import launch
from terratrain.launch.spec import create_run, run_spec, settings_for
from terratrain.models.folder import Model
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS, SyntheticOrbit
from terratrain_tasks.pinn.lorenz.synthetic import observe
from terratrain_tasks.pinn.riemann.settings import FIELDS

OBSERVATIONS = Path(__file__).parents[2] / "shared/data/pinn/lorenz_observations.csv"
SEEDS = range(5)


def train(task, *overrides):
    started = time.process_time()
    settings = settings_for(task, {"cluster.cpus": "1"} | split(overrides))
    shards = prepare(settings)
    run = create_run(run_spec(settings, shards))
    launch(run, shards)
    run.metrics["cpu_seconds"] = time.process_time() - started
    return run


def show(name, runs, **columns):
    """The median and the worst of each column, which names metrics or lists values."""
    columns |= {"cpu_seconds": ["cpu_seconds"], "classical_seconds": ["classical_seconds"]}
    cells = []
    for title, values in columns.items():
        if isinstance(values[0], str):
            values = [max(run.metrics[key] for key in values) for run in runs]
        cells.append(f"{title} {np.median(values):.2g} / {max(values):.2g}")
    passed = sum(not run.failure for run in runs)
    print(f"{name}: {passed} of {len(runs)} pass; {'; '.join(cells)}", flush=True)


def fit_orbit(orbit, seed=0, hidden=""):
    """Through a file, so that the run has no way to the truth."""
    source = FOLDER / "observations.csv"
    observe(orbit).drop(columns=list(hidden)).to_csv(source, index=False)
    return train("lorenz", f"data.source={source}", f"seed={seed}")


def parameter_error(run, orbit):
    return max(abs(run.metrics[name] / getattr(orbit, name) - 1) for name in PARAMETERS)


def show_orbits(name, orbits, hidden=""):
    runs = [fit_orbit(orbit, seed, hidden) for seed, orbit in enumerate(orbits)]
    errors = list(map(parameter_error, runs, orbits))
    show(name, runs, error=errors)
    for run, orbit, error in zip(runs, orbits, errors, strict=True):
        if run.failure or error > (0.03 if orbit.noise else 1e-4):
            print(f"  error {error:.2g} on {orbit}. {run.failure or 'It passed its check.'}")
    return runs


def lorenz():
    runs = [train("lorenz", f"data.source={OBSERVATIONS}", f"seed={seed}") for seed in SEEDS]
    show("DeepXDE's file", runs, error=[parameter_error(run, SyntheticOrbit()) for run in runs])
    for name, settings in {
        "clean": {"count": 25},
        "clean, chaotic": {"count": 25, "rho": 28},
        "2% noise": {"noise": 0.02},
        "2% noise, chaotic": {"noise": 0.02, "rho": 28},
        "and irregular, 30% missing": {"noise": 0.02, "rho": 28, "irregular": True, "missing": 0.3},
    }.items():
        show_orbits(name, [SyntheticOrbit(seed=seed, **settings) for seed in SEEDS])
    show_orbits("until t = 100", [SyntheticOrbit(rho=28, duration=100, count=2001, noise=0.02)])


def random_orbits(count, seed, times, **settings):
    random = np.random.default_rng(seed)
    return [
        SyntheticOrbit(
            *random.uniform([4, 5, 1], [20, 60, 5]).round(2).tolist(),
            start=tuple(random.uniform([-15, -15, 0], [15, 15, 40]).round(1).tolist()),
            count=times,
            seed=n,
            **settings,
        )
        for n in range(count)
    ]


def orbits():
    show_orbits("random, 61 times", random_orbits(20, 11, 61))
    show_orbits("random, 25 times", random_orbits(20, 12, 25))
    show_orbits(
        "random, 40 irregular times, 30% missing",
        random_orbits(20, 13, 40, irregular=True, missing=0.3),
    )
    show_orbits("random, x alone", random_orbits(10, 14, 101), "yz")
    show_orbits("random, y alone", random_orbits(10, 15, 101), "xz")


def coverage(draws=100):
    orbits = [SyntheticOrbit(rho=(15, 28)[n % 2], noise=0.02, seed=100 + n) for n in range(draws)]
    runs = show_orbits("2% noise, fresh draws", orbits)
    for name in PARAMETERS:
        covered = sum(
            run.metrics[f"{name}_low"] <= getattr(orbit, name) <= run.metrics[f"{name}_high"]
            for run, orbit in zip(runs, orbits, strict=True)
        )
        print(f"  {name}: {covered} of {draws} intervals hold the truth")


def random_states(count):
    random = np.random.default_rng(21)
    while count:
        left, right = 10 ** random.uniform([-1.5, 0, -2], [1.5, 0, 2], (2, 3))
        sounds = sum(np.sqrt(1.4 * state[2] / state[0]) for state in (left, right))
        left[1] = random.normal() * sounds
        right[1] = left[1] + random.uniform(-3, 4.9) * sounds  # a vacuum opens at 5
        yield left.tolist(), right.tolist(), 10 ** random.uniform(-2, 0)
        count -= 1


def riemann():
    def solve(seed, left, right, time):
        states = f"problem.left={left}", f"problem.right={right}"
        return train("riemann", *states, f"problem.time={time}", f"seed={seed}")

    for name, norm, *problem in (
        ("double rarefaction", "l2", [1, -2, 0.4], [1, 2, 0.4], 0.15),
        ("asymmetric", "l2", [1, -1, 1], [0.4, 1.5, 0.3], 0.12),
        ("Sod", "l1", [1, 0, 1], [0.125, 0, 0.1], 0.2),
        ("Lax", "l1", [0.445, 0.698, 3.528], [0.5, 0, 0.571], 0.14),
    ):
        errors = [f"{field}_{norm}" for field in FIELDS]
        runs = [solve(seed, *problem) for seed in SEEDS]
        show(name, runs, error=errors, finite_volumes=[f"classical_{key}" for key in errors])
    runs = [solve(seed, *problem) for seed, problem in enumerate(random_states(40))]
    errors = [
        max(v for k, v in run.metrics.items() if k.startswith((*FIELDS, "waves"))) for run in runs
    ]
    show("random states", runs, error=errors)


def square():
    columns = {"error": ["pressure_coefficient_l2"], "classical": ["classical_l2"]}
    show("default", [train("square", f"seed={seed}") for seed in SEEDS], **columns)
    random, runs = np.random.default_rng(31), []
    for seed in range(15):
        size = random.uniform(0.01, 0.24)
        position = random.uniform(0.55 * size, np.array([1, 0.3]) - 0.55 * size).tolist()
        problem = f"size={size}", f"position={position}", f"inflow={random.uniform(0.01, 1)}"
        runs.append(train("square", *(f"problem.{one}" for one in problem), f"seed={seed}"))
    show("random squares", runs, **columns)


def workers():
    for task in ("lorenz", "riemann", "square"):
        one, two = (
            Model(train(task, f"trainer.workers={n}").model_folder).predict(None) for n in (1, 2)
        )
        gaps = [float(np.sqrt(((one[k] - two[k]) ** 2).sum() / (one[k] ** 2).sum())) for k in one]
        print(f"{task}: two workers differ from one by {max(gaps):.1e}, relative L2", flush=True)


if __name__ == "__main__":
    with temporary_home() as FOLDER:
        parts = {
            part.__name__: part for part in (lorenz, orbits, coverage, riemann, square, workers)
        }
        for name in sys.argv[1:] or parts:
            parts[name]()
