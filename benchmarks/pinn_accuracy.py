"""The errors of the physics-informed tasks with their defaults, on fixed and on random problems.

python benchmarks/pinn_accuracy.py [lorenz] [orbits] [coverage] [riemann] [square] [workers]
python benchmarks/pinn_accuracy.py paper_lorenz paper_riemann paper_square   the published recipe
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
from terratrain.testing import check_task
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS, SyntheticOrbit
from terratrain_tasks.pinn.lorenz.synthetic import observe
from terratrain_tasks.pinn.riemann.settings import FIELDS

OBSERVATIONS = Path(__file__).parents[2] / "shared/data/pinn/lorenz_observations.csv"
SEEDS = range(5)


def train(task, *overrides):
    started, used = time.perf_counter(), time.process_time()
    settings = settings_for(task, {"cluster.cpus": "1"} | split(overrides))
    shards = prepare(settings)
    run = create_run(run_spec(settings, shards))
    launch(run, shards)
    run.metrics["seconds"] = time.perf_counter() - started
    run.metrics["cpu_seconds"] = time.process_time() - used
    return run


def show(name, runs, **columns):
    """The median and the worst of each column, which names metrics or lists values."""
    columns |= {name: [name] for name in ("seconds", "cpu_seconds", "classical_seconds")}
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
    show_orbits("random, 25 times", random_orbits(20, 101, 25))
    sparse = random_orbits(15, 102, 40, irregular=True, missing=0.3)
    show_orbits("random, 40 irregular times, 30% missing", sparse)
    show_orbits("random, 61 times, 2% noise", random_orbits(15, 103, 61, noise=0.02))
    show_orbits("random, 101 times, x alone", random_orbits(5, 104, 101), "yz")
    show_orbits("random, 101 times, y alone", random_orbits(5, 105, 101), "xz")


def coverage(draws=80):
    gaps = {"irregular": True, "missing": 0.3}
    kinds = [{"rho": rho, **times} for rho in (15, 28) for times in ({}, gaps)]
    orbits = [SyntheticOrbit(noise=0.02, seed=1000 + n, **kinds[n % 4]) for n in range(draws)]
    runs = show_orbits("2% noise, fresh draws", orbits)
    for name in PARAMETERS:
        covered = sum(
            run.metrics[f"{name}_low"] <= getattr(orbit, name) <= run.metrics[f"{name}_high"]
            for run, orbit in zip(runs, orbits, strict=True)
        )
        print(f"  {name}: {covered} of {draws} intervals hold the truth")


def random_states(count):
    random = np.random.default_rng(202)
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
    runs = [solve(seed, *problem) for seed, problem in enumerate(random_states(25))]
    errors = [
        max(v for k, v in run.metrics.items() if k.startswith((*FIELDS, "waves"))) for run in runs
    ]
    show("random states", runs, error=errors)


def square():
    columns = {"error": ["pressure_coefficient_l2"], "classical": ["classical_l2"]}
    show("default", [train("square", f"seed={seed}") for seed in SEEDS], **columns)
    random, runs = np.random.default_rng(301), []
    for seed in range(10):
        size = random.uniform(0.01, 0.24)
        position = random.uniform(0.55 * size, np.array([1, 0.3]) - 0.55 * size).tolist()
        problem = f"size={size}", f"position={position}", f"inflow={random.uniform(0.01, 1)}"
        runs.append(train("square", *(f"problem.{one}" for one in problem), f"seed={seed}"))
    show("random squares", runs, **columns)


def workers():
    for task in ("lorenz", "riemann", "square"):
        check_task(task)
        one, two = (
            Model(train(task, f"trainer.workers={n}").model_folder).predict(None) for n in (1, 2)
        )
        gaps = [float(np.sqrt(((one[k] - two[k]) ** 2).sum() / (one[k] ** 2).sum())) for k in one]
        print(f"{task}: two workers differ from one by {max(gaps):.1e}, relative L2", flush=True)


def paper_lorenz():
    run = train("lorenz", "model=paper", f"data.source={OBSERVATIONS}")
    show("lorenz, model=paper", [run], error=[parameter_error(run, SyntheticOrbit())])


def paper_riemann():
    errors = {field: [f"{field}_l2"] for field in FIELDS}
    show("riemann, model=paper", [train("riemann", "model=paper")], **errors)


def paper_square():
    show("square, model=paper", [train("square", "model=paper")], error=["pressure_coefficient_l2"])


if __name__ == "__main__":
    with temporary_home() as FOLDER:
        for name in sys.argv[1:] or (
            "lorenz",
            "orbits",
            "coverage",
            "riemann",
            "square",
            "workers",
        ):
            globals()[name]()
