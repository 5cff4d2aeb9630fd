"""The best size at equal compute, read from the points without the law."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from terratrain_sweeps.scaling.points import Points, levels

_BUDGETS = 6
_LEAST = 3  # sizes in a profile, and profiles in a slope
_BIN = np.log(2)  # the widest range of ln C that counts as one budget
_TIGHT = 0.15  # in ln C: runs this close were meant to cost the same

Slice = tuple[float, np.ndarray, np.ndarray]  # a budget, sizes, and their losses at it


@dataclass
class Profile:
    flops: float
    parameters: list[float]
    loss: list[float]
    parabola: list[float]  # of loss in ln N, highest power first
    best_parameters: float | None
    rejected: str | None


@dataclass
class IsoFlop:
    profiles: list[Profile]
    slope: float | None  # of ln N* in ln C


def isoflop(points: Points) -> IsoFlop:
    slices = _planned(points) or list(_interpolated(points)) or list(_binned(points))
    profiles = [_profile(*one) for one in slices if len(levels(one[1])) >= _LEAST]
    vertices = [(one.flops, one.best_parameters) for one in profiles if one.best_parameters]
    if len(vertices) < _LEAST:
        return IsoFlop(profiles, None)
    budgets, sizes = np.log(vertices).T
    return IsoFlop(profiles, float(np.polyfit(budgets, sizes, 1)[0]))


def _profile(flops: float, parameters: np.ndarray, loss: np.ndarray) -> Profile:
    size = np.log(parameters)
    parabola = np.polyfit(size, loss, 2)
    best, rejected = None, None
    if parabola[0] <= 1e-9 * np.abs(loss).max():
        rejected = "not convex"
    elif size.min() <= (vertex := -parabola[1] / (2 * parabola[0])) <= size.max():
        best = float(np.exp(vertex))
    else:
        rejected = "vertex outside the sizes tried"
    return Profile(
        float(flops), parameters.tolist(), loss.tolist(), parabola.tolist(), best, rejected
    )


def _planned(points: Points) -> list[Slice]:
    """The runs as they are, if nearly all were made at a few common budgets."""
    order, compute = np.argsort(points.flops), np.log(np.sort(points.flops))
    groups = np.split(order, np.flatnonzero(np.diff(compute) > _TIGHT) + 1)
    tight = [g for g in groups if len(g) >= 4 and np.ptp(np.log(points.flops[g])) < _TIGHT]
    if sum(map(len, tight)) < 0.9 * len(points):
        return []
    return [(np.median(points.flops[g]), points.parameters[g], points.loss[g]) for g in tight]


def _interpolated(points: Points) -> Iterator[Slice]:
    """Each size's loss at budgets within its own runs."""
    curves = [size for size in points.sizes() if len(levels(points.flops[size])) > 1]
    if sum(map(len, curves)) < 0.8 * len(points):
        return
    compute = np.log(points.flops)
    starts, ends = np.array([(compute[c].min(), compute[c].max()) for c in curves]).T
    edges = np.concatenate([starts, ends])
    overlap = ((starts <= edges[:, None]) & (edges[:, None] <= ends)).sum(axis=1)
    # Five sizes make a better parabola than three, if they span enough compute for a slope.
    spans = [edges[overlap >= least] for least in (5, 4, _LEAST) if overlap.max() >= least]
    if not spans:
        return
    span = next((span for span in spans if np.ptp(span) > np.log(8)), spans[-1])
    count = min(_BUDGETS, 1 + int(np.ptp(span) / np.log(1.5)))
    for budget in np.linspace(span.min(), span.max(), count):
        reach = [curves[at] for at in np.flatnonzero((starts <= budget) & (budget <= ends))]
        sizes = [np.median(points.parameters[curve]) for curve in reach]
        losses = [np.interp(budget, compute[c], np.log(points.loss[c])) for c in reach]
        yield np.exp(budget), np.array(sizes), np.exp(losses)


def _binned(points: Points) -> Iterator[Slice]:
    """Runs of nearly equal compute, each moved to its bin's middle along the local trend."""
    size, compute, loss = np.log([points.parameters, points.flops, points.loss])
    bins = np.floor((compute - compute.min()) / _BIN)
    full = [members for value in np.unique(bins) if (members := bins == value).sum() >= 6]
    for members in full[:: max(len(full) // _BUDGETS, 1)]:
        offset, x = (values[members] - values[members].mean() for values in (compute, size))
        trend = np.linalg.lstsq(np.column_stack([offset, np.vander(x, 3)]), loss[members])[0][0]
        moved = np.exp(loss[members] - trend * offset)
        yield np.exp(compute[members].mean()), points.parameters[members], moved
