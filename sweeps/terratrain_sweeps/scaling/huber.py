"""Levenberg-Marquardt for the Huber loss, on a thousand small problems at once."""

from collections.abc import Callable

import numpy as np

DELTA = 1e-3
_MOST_STEPS = 200
_BATCH_VALUES = 30_000  # a batch this small stays in the processor's cache

Function = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # values and derivatives


def huber(residuals: np.ndarray) -> np.ndarray:
    """The sum over the last axis."""
    clipped = residuals.clip(-DELTA, DELTA)
    return np.vecdot(clipped, residuals - clipped / 2)


def minimise(
    function: Function,
    starts: np.ndarray,
    targets: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of starts and targets, the best unknowns and their objective."""
    size = max(_BATCH_VALUES // targets.shape[1], 1)
    batches = [
        _descend(function, starts[at : at + size], targets[at : at + size], bounds, tolerance)
        for at in range(0, len(starts), size)
    ]
    theta, objective = zip(*batches, strict=True)
    return np.concatenate(theta), np.concatenate(objective)


def _descend(
    function: Function,
    starts: np.ndarray,
    targets: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    theta = starts.copy()
    values, slopes = function(theta)
    residuals = values - targets
    objective, damping = huber(residuals), np.ones(len(theta))
    active = np.arange(len(theta))
    for _ in range(_MOST_STEPS):
        step, promise = _step(theta[active], residuals, slopes, damping, bounds)
        trial = (theta[active] + step).clip(*bounds)
        values, new_slopes = function(trial)
        new_residuals = values - targets[active]
        new_objective = huber(new_residuals)
        worse = ~(new_objective < objective[active])
        new_residuals[worse], new_slopes[worse] = residuals[worse], slopes[worse]
        residuals, slopes = new_residuals, new_slopes
        theta[active[~worse]], objective[active[~worse]] = trial[~worse], new_objective[~worse]
        damping = damping * np.where(worse, 5, 1 / 3)
        going = promise > tolerance * objective[active] / targets.shape[1] + 1e-24
        if not going.any():
            break
        if not going.all():
            active, residuals, slopes, damping = (
                array[going] for array in (active, residuals, slopes, damping)
            )
    return theta, objective


def _step(
    theta: np.ndarray,
    residuals: np.ndarray,
    slopes: np.ndarray,
    damping: np.ndarray,
    bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The step, and the fall in the objective that its slope promises.

    A damping of 1 gives reweighted least squares, which is safe but slow. Near 0 it is Newton's
    method, to which only residuals within DELTA give curvature.
    """
    size = np.maximum(np.abs(residuals), DELTA)
    weights = np.where(
        size > DELTA, damping[:, None] * DELTA / size, np.maximum(damping, 1)[:, None]
    )
    gradient = (slopes @ residuals.clip(-DELTA, DELTA)[:, :, None])[:, :, 0]
    curvature = (slopes * weights[:, None]) @ slopes.mT
    identity = np.eye(theta.shape[1])
    curvature += (1e-9 * damping[:, None, None] ** 2 + 1e-12) * identity
    step = np.linalg.solve(curvature, -gradient[:, :, None])[:, :, 0]
    # An unknown that would cross its bound stops there, and the others must allow for that.
    stopped = np.zeros(theta.shape, dtype=bool)
    room = bounds[:, None] - theta
    while (crossing := ~stopped & ((step < room[0]) | (step > room[1]))).any():
        stopped |= crossing
        system = np.where(stopped[:, :, None], identity, curvature)
        wanted = np.where(stopped, step.clip(*room), -gradient)
        step = np.linalg.solve(system, wanted[:, :, None])[:, :, 0]
    return step, np.abs(np.vecdot(step, gradient))
