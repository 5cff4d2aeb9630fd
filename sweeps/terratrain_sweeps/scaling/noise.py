"""Other errors that the same runs might have had, drawn from what the residuals show.

Errors are in ln L. Resampling points or whole trunks would often leave out a size of a small
sweep, and with it the exponent. Keeping the design and drawing new errors never does.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from terratrain_sweeps.scaling.points import Points

_MAD_TO_SIGMA = 1.4826
_OUTLIER = 3  # scatters
_FRESH = 0.5  # the part of each error's variance that is drawn anew


def scatter(residuals: np.ndarray, unknowns: int = 0) -> float:
    """The residuals' standard deviation, robustly. The fit passes through `unknowns` of them."""
    return _MAD_TO_SIGMA * float(np.median(np.sort(np.abs(residuals))[unknowns:]))


def draw_errors(
    points: Points, residuals: np.ndarray, slopes: np.ndarray, draws: int, rng: Generator
) -> np.ndarray:
    """Errors (draw, point). `slopes` (point, unknown) say which patterns the fit has absorbed."""
    draw = _along_trunks if points.families() else _independent
    return draw(points, residuals, np.linalg.qr(slopes).Q, draws, rng)


def _independent(
    points: Points, residuals: np.ndarray, absorbed: np.ndarray, draws: int, rng: Generator
) -> np.ndarray:
    """A smoothed wild bootstrap: each point keeps the size of its error, with a random sign."""
    count, unknowns = absorbed.shape
    # The fit is nearly a median, which leaves its most telling points with no residual at all.
    # One step towards least squares gives them theirs back.
    shift = absorbed @ (absorbed.T @ _tamed(residuals, unknowns))
    leverage = np.square(absorbed).sum(axis=1).clip(max=0.9)
    errors = (residuals - shift) / np.sqrt(1 - leverage)
    signed = rng.choice([-1, 1], (draws, count)) * errors
    fresh = _local_scatter(points, errors) * rng.standard_normal((draws, count))
    # The level of the noise is itself an estimate, so the intervals widen as Student's do.
    level = np.sqrt((count - unknowns) / rng.chisquare(count - unknowns, (draws, 1)))
    return level * (np.sqrt(1 - _FRESH) * signed + np.sqrt(_FRESH) * fresh)


def _along_trunks(
    points: Points, residuals: np.ndarray, absorbed: np.ndarray, draws: int, rng: Generator
) -> np.ndarray:
    """Gaussian errors, with one variance between trunks and one within them.

    Six trunks of six sizes leave three degrees of freedom for the first. So each draw takes its
    own two variances, and the intervals widen as Student's do.
    """
    families, (count, unknowns) = points.families(), absorbed.shape

    def by_trunk(average: Callable, values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        for family in families:
            result[family] = average(values[family], axis=0)
        return result

    medians = by_trunk(np.median, residuals)
    at_median = sum(len(family) % 2 for family in families)
    errors = medians + _tamed(residuals - medians, at_median)
    errors -= absorbed @ (absorbed.T @ errors)
    means, spent = by_trunk(np.mean, errors), np.square(by_trunk(np.mean, absorbed)).sum()
    branches = by_trunk(np.sum, np.ones(count))
    # From absolute errors, since a heavy tail moves the fit less than its squares would say.
    within_squares = np.abs(errors - means).sum() ** 2 / np.sum(branches > 1) * np.pi / 2
    between_squares = np.square(means).sum()
    within_freedom = max(count - len(families) - (unknowns - spent), 1)
    between_freedom = len(families) - spent
    if between_freedom < 1:  # three trunks hide their luck in the fit: borrow the points' own
        between_squares += (1 - between_freedom) * within_squares / within_freedom
    within = within_squares / rng.chisquare(within_freedom, draws)
    between = between_squares / rng.chisquare(max(between_freedom, 1), draws)

    # The more branches a trunk has, the more of its mean error is what they share.
    weight = branches[:, None] * len(families) / count
    of_means = (within + (between - within) * weight).clip(min=0)
    own = rng.standard_normal((count, draws))
    common = by_trunk(np.mean, own)
    return (np.sqrt(within) * (own - common) + np.sqrt(of_means) * common).T


def _local_scatter(points: Points, errors: np.ndarray) -> np.ndarray:
    """The standard deviation at each point, since small or short runs are often noisier."""
    sizes = np.abs(_tamed(errors)) * np.sqrt(np.pi / 2)
    plane = np.column_stack([np.ones(len(points)), np.log([points.parameters, points.tokens]).T])
    return (plane @ np.linalg.lstsq(plane, sizes)[0]).clip(min=sizes.mean() / 2)


def _tamed(residuals: np.ndarray, unknowns: int = 0) -> np.ndarray:
    limit = _OUTLIER * scatter(residuals, unknowns)
    return residuals.clip(-limit, limit)
