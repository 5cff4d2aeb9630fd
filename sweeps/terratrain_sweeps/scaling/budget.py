"""What a token costs at each size, and the best size and length of run for a budget."""

from collections.abc import Callable

import numpy as np

from terratrain_sweeps.scaling.law import Law, Values
from terratrain_sweeps.scaling.points import Points

Cost = Callable[[Values], np.ndarray]  # of one token, from the number of parameters

_LEAST_FLOPS_SHARE = 0.1  # of the largest model's time: size is never free


def flops_per_token(points: Points) -> Cost:
    """Measured between the sizes tried. Beyond them, the excess over 6N fades as it has so far."""
    groups, each = points.sizes(), points.flops / points.tokens / points.parameters
    sizes = np.log([np.median(points.parameters[group]) for group in groups])
    ratios = np.array([np.median(each[group]) for group in groups])
    excess, fading = ratios - 6, 0.0
    if len(groups) > 1 and (np.all(excess > 0.01) or np.all(excess < -0.01)):
        fading = np.polyfit(sizes, np.log(np.abs(excess)), 1)[0].clip(-1, 0)

    def cost(parameters: Values) -> np.ndarray:
        size = np.log(parameters)
        beyond = np.maximum(size - sizes[-1], 0)
        ratio = np.exp(np.interp(size, sizes, np.log(ratios)))
        return parameters * (6 + (ratio - 6) * np.exp(fading * beyond))

    return cost


def seconds_per_token(points: Points) -> Cost:
    """A fixed cost, which is most of a small model's, plus a cost for each FLOP."""
    from scipy.optimize import lsq_linear  # slow to import, and few tables have times

    assert points.seconds is not None
    flops, measured = flops_per_token(points), points.seconds / points.tokens
    largest = points.sizes()[-1]
    unit_flops, unit_time = flops(points.parameters.max()), np.median(measured[largest])
    terms = np.stack([np.ones(len(points)), flops(points.parameters) / unit_flops], axis=1)
    relative = terms * (unit_time / measured)[:, None]
    bounds = ([0, _LEAST_FLOPS_SHARE], np.inf)
    fixed, by_flops = unit_time * lsq_linear(relative, np.ones(len(points)), bounds, "bvls").x
    return lambda parameters: fixed + by_flops * flops(parameters) / unit_flops


def optimum(law: Law, cost: Cost, budget: float) -> np.ndarray:
    """Rows of parameters, tokens and loss, with a column for each law."""
    best, reach = np.full((np.size(law.E), 1), 25.0), 25.0  # in ln N
    while reach > 1e-4:  # a grid that closes in, since measured costs need not be smooth
        sizes = (best + np.linspace(-reach, reach, 21)).clip(min=0)
        losses = law(np.exp(sizes), budget / cost(np.exp(sizes)))
        best = np.take_along_axis(sizes, losses.argmin(axis=1, keepdims=True), axis=1)
        reach /= 8
    parameters = np.exp(best)
    tokens = budget / cost(parameters)
    return np.hstack([parameters, tokens, law(parameters, tokens)]).T
