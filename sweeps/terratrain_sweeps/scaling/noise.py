"""Other errors that the same runs might have had, drawn from what the residuals show.

Errors are in ln L. Resampling points or whole trunks would often leave out a size of a small
sweep, and with it the exponent. Keeping the design and drawing new errors never does.
"""

from itertools import product

import numpy as np

from terratrain_sweeps.scaling.points import Points

_MAD_TO_SIGMA = 1.4826
_TINY = 1e-9
_SHARED = np.sin(np.linspace(0, np.pi / 2, 42)[1:-1]) ** 2  # part of the variance that is a trunk's
_MEMORIES = (np.inf, 4.0, 1.0)  # in ln D: how far along a trunk its luck lasts


def scatter(residuals: np.ndarray, unknowns: int) -> float:
    """The residuals' standard deviation, robustly. The fit passes through `unknowns` of them."""
    return max(_MAD_TO_SIGMA * float(np.median(np.sort(np.abs(residuals))[unknowns:])), _TINY)


def draw_errors(
    points: Points, residuals: np.ndarray, slopes: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Errors (draw, point). `slopes` (point, unknown) say which patterns the fit has absorbed."""
    limit = 3 * scatter(residuals, slopes.shape[1])
    if points.families():
        return _along_trunks(points, residuals.clip(-limit, limit), slopes, draws, rng)
    return _independent(residuals, limit, slopes, draws, rng)


def _independent(
    residuals: np.ndarray, limit: float, slopes: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """A smoothed wild bootstrap: each point keeps the size of its error, with a random sign."""
    count, unknowns = slopes.shape
    # The fit is nearly a median, which leaves its most telling points with no residual at all.
    # One step towards least squares gives them theirs back.
    basis = np.linalg.qr(slopes)[0]
    leverage = np.square(basis).sum(axis=1).clip(max=0.9)
    errors = (residuals - basis @ (basis.T @ residuals.clip(-limit, limit))) / np.sqrt(1 - leverage)
    blur = count**-0.2
    signed = rng.choice([-1, 1], (draws, count)) * errors * np.sqrt(1 - blur**2)
    smooth = signed + blur * scatter(errors, 0) * rng.standard_normal((draws, count))
    freedom = count - unknowns
    return smooth * np.sqrt(freedom / rng.chisquare(freedom, (draws, 1)))


def _along_trunks(
    points: Points, residuals: np.ndarray, slopes: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Gaussian errors, part shared along each trunk and part each point's own.

    A few trunks say little about how much is shared. So each draw takes its own covariance, by
    its restricted likelihood, and the intervals widen as Student's do.
    """
    families, freedom = points.families(), len(slopes) - slopes.shape[1]
    basis = np.linalg.qr(slopes)[0]
    modes = {memory: [_modes(points.tokens[f], memory) for f in families] for memory in _MEMORIES}
    columns = np.column_stack([basis, residuals + _TINY * rng.standard_normal(len(residuals))])
    candidates, squares, evidence = list(product(_MEMORIES, _SHARED)), [], []
    for pairs in modes.values():
        strengths = np.concatenate([strength for strength, _ in pairs])
        rotated = np.vstack([v.T @ columns[f] for f, (_, v) in zip(families, pairs, strict=True)])
        for shared in _SHARED:
            variances = 1 - shared + shared * strengths
            pivots = np.abs(np.linalg.qr(rotated / np.sqrt(variances)[:, None], "r").diagonal())
            squares.append(pivots[-1] ** 2)
            spread = np.log(variances).sum() / 2 + np.log(pivots[:-1]).sum()
            evidence.append(-spread - freedom * np.log(pivots[-1]))
    odds = np.exp(np.array(evidence) - max(evidence))
    chosen = rng.choice(len(candidates), draws, p=odds / odds.sum())
    memories, shares = np.array(candidates)[chosen].T
    errors = rng.standard_normal((draws, len(residuals)))
    for memory, pairs in modes.items():
        rows = np.flatnonzero(memories == memory)[:, None]
        for family, (strengths, vectors) in zip(families, pairs, strict=True):
            deviations = np.sqrt(1 - shares[rows] + shares[rows] * strengths)
            errors[rows, family] = (errors[rows, family] * deviations) @ vectors.T
    return errors * np.sqrt(np.array(squares)[chosen] / rng.chisquare(freedom, draws))[:, None]


def _modes(tokens: np.ndarray, memory: float) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the correlation between one trunk's branches."""
    return np.linalg.eigh(np.exp(-np.abs(np.log(tokens[:, None] / tokens)) / memory))
