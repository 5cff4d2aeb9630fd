"""The honest test of a law: fit it without the largest runs, and predict those."""

from dataclasses import dataclass

import numpy as np

from terratrain_sweeps.scaling.intervals import bootstrap
from terratrain_sweeps.scaling.points import Points, too_few

_LEAST_POINTS = 8


@dataclass
class Prediction:
    parameters: float
    tokens: float
    flops: float
    loss: float
    predicted: float
    interval: list[float]  # of one run
    miss: float  # predicted / loss - 1


@dataclass
class Check:
    held_out: str
    points: list[Prediction]  # by rising compute
    inside: int  # how many are within their intervals
    mean_miss: float
    miss: float  # at the costliest point
    naive: float  # the guess "no better than the best of the others"
    naive_miss: float  # at the costliest point


def hold_out(points: Points, coupled: bool = False) -> Check | None:
    """The check, unless too few points would be left to fit."""
    largest = np.isin(np.arange(len(points)), points.sizes()[-1])
    costliest = points.flops >= np.sort(points.flops)[-max(len(points) // 10, 2)]
    choices = [("the largest size", largest)] if largest.sum() > 1 else []
    for name, held in [*choices, ("the costliest runs", costliest)]:
        if too_few(points[~held], _LEAST_POINTS) is None:
            return predict_held_out(name, points[~held], points[held], coupled)
    return None


def predict_held_out(name: str, others: Points, held: Points, coupled: bool = False) -> Check:
    held = held[np.argsort(held.flops)]
    fit = bootstrap(others, coupled=coupled)
    predicted, low, high = fit.predict(held.parameters, held.tokens, one_run=True)
    misses = predicted / held.loss - 1
    columns = [held.parameters, held.tokens, held.flops, held.loss, predicted]
    columns += [np.column_stack([low, high]), misses]
    return Check(
        held_out=name,
        points=[Prediction(*row) for row in zip(*(c.tolist() for c in columns), strict=True)],
        inside=int(np.sum((low <= held.loss) & (held.loss <= high))),
        mean_miss=float(np.abs(misses).mean()),
        miss=float(misses[-1]),
        naive=float(others.loss.min()),
        naive_miss=float(others.loss.min() / held.loss[-1] - 1),
    )
