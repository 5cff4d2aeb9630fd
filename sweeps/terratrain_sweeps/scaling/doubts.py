"""The reasons not to plan by a fitted law. Each names its cause and its fix."""

from collections.abc import Iterator

import numpy as np

from terratrain_sweeps.scaling.check import Check
from terratrain_sweeps.scaling.intervals import Fit
from terratrain_sweeps.scaling.law import EXPONENTS
from terratrain_sweeps.scaling.points import Points, levels

_LEAST_GAIN = 0.01  # a smaller change is within what another seed makes
_LEAST_LATE_GAIN = 0.002  # over the upper half of the range
_MOST_SCATTER = 0.05
_MOST_STAGES = 8

_SIZE_RISES = (
    "The loss rises again with model size. "
    "Lower the learning rate of the larger models, or give them more distinct data."
)
_SIZE_IS_FLAT = (
    "The loss has reached a floor in model size: larger models do no better. "
    "Add smaller sizes, or train for longer on more distinct data."
)
_SIZE_PAYS_LATE = (
    "Larger models pull ahead only in the longest runs, so the others are too short for a law. "
    "Train for longer."
)
_DATA_RISES = (
    "The loss rises again with more tokens, as when models overfit repeated data. "
    "Train for fewer epochs, or on more distinct data."
)
_DATA_IS_FLAT = (
    "The loss has reached a floor in tokens: longer runs do no better. "
    "Add shorter runs, or use larger models and more distinct data."
)


def find_doubts(points: Points, plain: Fit, fit: Fit, check: Check | None) -> list[str]:
    """The first kind that applies, since each kind brings on those after it."""
    return (
        list(_of_trends(points, plain))
        or list(_of_misfit(fit, check))
        or list(_of_exponents(plain))
    )


def _of_trends(points: Points, fit: Fit) -> Iterator[str]:
    size_term, data_term = fit.law.size_term(points.parameters), fit.law.data_term(points.tokens)
    rises, flat = _trend(points.parameters, points.loss - data_term, points.loss)
    if (rises or flat) and _size_pays_in_the_longest(points):
        yield _SIZE_PAYS_LATE
    elif rises or flat:
        yield _SIZE_RISES if rises else _SIZE_IS_FLAT
    rises, flat = _trend(points.tokens, points.loss - size_term, points.loss)
    if rises or _some_sizes_overfit(points, fit.scatter):
        yield _DATA_RISES
    elif flat:
        yield _DATA_IS_FLAT


def _trend(axis: np.ndarray, rest: np.ndarray, loss: np.ndarray) -> tuple[bool, bool]:
    """Whether `rest`, the loss less the other axis's term, rises or is flat along this axis."""
    groups = levels(axis)
    count = min(len(groups), _MOST_STAGES, len(axis) // 3)
    stages = [
        rest[np.concatenate([groups[at] for at in part])] / loss.min()
        for part in np.array_split(np.arange(len(groups)), count)
    ]
    medians = np.array([np.median(stage) for stage in stages])
    late = stages[len(stages) // 2 :]  # early stages are steep, which would pass for noise
    noise = np.sqrt(np.mean([np.var(stage) / max(len(stage) - 1, 1) for stage in late]) * np.pi)
    rises = medians[-1] - medians.min() > max(_LEAST_GAIN, 3 * noise)
    never_falls = medians[0] - medians[-1] < max(_LEAST_GAIN, 2 * noise)
    middle, *upper = medians[(count - 1) // 2 :]
    stops_falling = middle - np.mean(upper[-2:]) < max(_LEAST_LATE_GAIN, noise)
    return bool(rises), bool(never_falls or stops_falling)


def _size_pays_in_the_longest(points: Points) -> bool:
    """Whether each size there is clearly better than the one before, which medians would hide."""
    longest = points[levels(points.tokens)[-1]]
    losses = np.log([longest.loss[size].mean() for size in levels(longest.parameters)])
    return len(losses) > 2 and bool((np.diff(losses) < -_MOST_SCATTER).all())


def _some_sizes_overfit(points: Points, scatter: float) -> bool:
    curves = [np.log(points.loss[size]) for size in points.sizes() if len(size) > 2]
    risen = sum(curve[-1] - curve.min() > max(2 * _LEAST_GAIN, 4 * scatter) for curve in curves)
    return risen >= max(2, len(curves) / 4)


def _of_misfit(fit: Fit, check: Check | None) -> Iterator[str]:
    if fit.scatter > _MOST_SCATTER:
        yield (
            f"The losses scatter by {fit.scatter:.0%} about the best law. "
            "Score every run on the same data, and tune the learning rate for each size."
        )
    elif check and _fails(check):
        yield (
            f"Fitted without {check.held_out}, the law misses those losses by "
            f"{check.mean_miss:.1%} on average, so it does not extrapolate. "
            "Tune the learning rate of the large runs, or leave out the smallest ones."
        )


def _fails(check: Check) -> bool:
    typical = np.median([abs(point.miss) for point in check.points])
    surprising = check.inside < len(check.points) / 2
    no_better_than_naive = abs(check.miss) > abs(check.naive_miss)
    last = check.points[-1]
    astray = not last.interval[0] <= last.loss <= last.interval[1] and abs(last.miss) > 0.1
    is_off = surprising and typical > (0.03 if no_better_than_naive else 0.1)
    return bool(is_off or (astray and no_better_than_naive))


def _of_exponents(fit: Fit) -> Iterator[str]:
    intervals = fit.intervals()
    for name, axis in (("alpha", "model sizes"), ("beta", "token counts")):
        value, (low, high) = getattr(fit.law, name), intervals[name]
        fix = f"Train a wider range of {axis}, or several seeds of each."
        if not 1.05 * EXPONENTS[0] < value < 0.95 * EXPONENTS[1]:
            yield f"The exponent {name} is {value:.2g}, at the edge of what is plausible. {fix}"
        elif high - low > max(1.0, 1.5 * value):
            yield f"The exponent {name} could be anywhere from {low:.2f} to {high:.2f}. {fix}"
    low, high = intervals["size_exponent"]
    if high - low > 0.6:
        yield (
            f"The best size could grow as anything from C^{low:.2f} to C^{high:.2f}. "
            "Train a wider range of sizes and lengths, or several seeds of each."
        )
