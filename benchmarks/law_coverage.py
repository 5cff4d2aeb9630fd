"""How often the law's 90% intervals hold the truth, on simulated sweeps.

Each simulation draws its own law, level of noise (0.2% to 2%) and errors. `loss` is the law at
three times the largest size and three times the most tokens.
"""

import argparse
import json
from functools import partial

import numpy as np

from terratrain_sweeps.scaling.intervals import DRAWS, bootstrap
from terratrain_sweeps.scaling.law import Law
from terratrain_sweeps.scaling.points import Points

NAMES = ("E", "A", "B", "alpha", "beta", "size_exponent")


def grid(sizes, budgets, rng):
    parameters = np.geomspace(1e5, 10 ** rng.uniform(7, 8), sizes)
    tokens = np.geomspace(1e7, 10 ** rng.uniform(8.3, 10), budgets)
    return np.repeat(parameters, budgets), np.tile(tokens, sizes)


def scattered(count, rng):
    parameters = 10 ** rng.uniform(5, 8, count)
    return parameters, parameters * 10 ** rng.uniform(0.5, 2.5, count)


def gaussian(parameters, tokens, rng):
    return rng.standard_normal(len(tokens))


def heavy(parameters, tokens, rng):
    return rng.standard_t(3, len(tokens)) / 1.2


def uneven(parameters, tokens, rng):
    """Short runs are about three times as noisy as long ones."""
    return rng.standard_normal(len(tokens)) * (tokens / np.median(tokens)) ** -0.2


def offsets(shared, parameters, tokens, rng, own=gaussian):
    """Each trunk is lucky or unlucky as a whole."""
    sizes, trunk = np.unique(parameters, return_inverse=True)
    luck = rng.standard_normal(len(sizes))[trunk]
    return np.sqrt(shared) * luck + np.sqrt(1 - shared) * own(parameters, tokens, rng)


def drift(parameters, tokens, rng):
    """Each branch keeps 0.8 of the error of the one before it."""
    errors = rng.standard_normal(len(tokens))
    for at in np.flatnonzero(np.diff(parameters) == 0) + 1:
        errors[at] = 0.8 * errors[at - 1] + 0.6 * errors[at]
    return errors


def sweep(rng):
    return grid(rng.integers(5, 8), rng.integers(4, 7), rng)


DESIGNS = {
    "grid of 20": partial(grid, 5, 4),
    "grid of 35": partial(grid, 7, 5),
    "grid of 60": partial(grid, 10, 6),
    "grid of 240": partial(grid, 16, 15),
    "30 scattered": partial(scattered, 30),
    "100 scattered": partial(scattered, 100),
}
TRUNK_ERRORS = {
    "none shared": gaussian,
    "half shared": partial(offsets, 0.5),
    "90% shared": partial(offsets, 0.9),
    "half shared, heavy": partial(offsets, 0.5, own=heavy),
    "drifting": drift,
}
CASES = {
    f"{name}, {errors.__name__}": (design, errors, False)
    for name, design in DESIGNS.items()
    for errors in (gaussian, heavy, uneven)
} | {f"trunks, {name}": (sweep, errors, True) for name, errors in TRUNK_ERRORS.items()}


def simulate(case, rng):
    """A random law, and points from it."""
    design, errors, branched = CASES[case]
    parameters, tokens = design(rng)
    floor, (alpha, beta) = 10 ** rng.uniform(-2, 1), rng.uniform(0.2, 0.6, 2)
    size_term, data_term = floor * 10 ** rng.uniform(-0.3, 0.4, 2)  # of the smallest run
    if rng.uniform() < 0.2:  # a shallow law with hardly a floor, as small networks often give
        floor, alpha, beta = floor / 10, alpha / 2, beta / 2
    a, b = size_term * parameters.min() ** alpha, data_term * tokens.min() ** beta
    law, noise = Law(floor, a, b, alpha, beta), 0.002 * 10 ** rng.uniform()
    loss = law(parameters, tokens) * np.exp(noise * errors(parameters, tokens, rng))
    trunks = parameters if branched else None
    return law, Points(parameters, tokens, 6 * parameters * tokens, loss, trunks)


def coverage(case, simulations, draws=DRAWS, seed=0):
    rng, hits = np.random.default_rng([seed, list(CASES).index(case)]), []
    for _ in range(simulations):
        law, points = simulate(case, rng)
        fit = bootstrap(points, draws)
        beyond = 3 * points.parameters.max(), 3 * points.tokens.max()
        intervals = fit.intervals() | {"loss": fit.predict(*beyond)[1:, 0]}
        truth = {name: getattr(law, name) for name in NAMES} | {"loss": law(*beyond)}
        hits.append([intervals[name][0] <= truth[name] <= intervals[name][1] for name in truth])
    return dict(zip(truth, np.mean(hits, axis=0).round(3).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=400)
    parser.add_argument("--draws", type=int, default=DRAWS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    options = parser.parse_args()
    for case in CASES:
        if options.only in case:
            result = coverage(case, options.simulations, options.draws, options.seed)
            print(json.dumps({"case": case} | result), flush=True)
