"""The model to train with a budget, and the range of each of its numbers."""

from dataclasses import dataclass

import numpy as np

from terratrain.errors import UserError
from terratrain_sweeps.scaling.budget import flops_per_token, optimum, seconds_per_token
from terratrain_sweeps.scaling.intervals import Fit, interval
from terratrain_sweeps.scaling.law import FRESH_EPOCHS
from terratrain_sweeps.scaling.points import Points

DEFAULT_MULTIPLE = 4  # of the largest fitted compute
FAR = 10


@dataclass
class Recommendation:
    budget: str  # which of "flops" and "hours" was held fixed
    flops: float
    hours: float | None
    parameters: float
    tokens: float
    epochs: float | None
    loss: float
    intervals: dict[str, list[float]]  # of parameters, tokens, loss and run_loss
    beyond: float  # times the largest fitted compute
    far: bool
    caution: str | None  # why it is only a guess


def check_budget(points: Points, flops: float | None, hours: float | None) -> None:
    if flops is not None and hours is not None:
        raise UserError("The budget is given in both FLOPs and hours. Give only one.")
    if flops is not None and not 1 <= flops < 1e40:
        raise UserError(f"Cannot plan for {flops:g} FLOPs. Give from 1 to 1e40, such as 1e18.")
    if hours is not None and not 1e-9 <= hours < 1e15:
        raise UserError(f"Cannot plan for {hours:g} hours. Give a positive number, such as 8.")
    if hours is not None and points.seconds is None:
        raise UserError(
            "A budget in hours needs the time that each run took. "
            "Add a column of hours or seconds, or give the budget in FLOPs."
        )


def recommend(points: Points, fit: Fit, flops: float | None, hours: float | None) -> Recommendation:
    in_flops = flops_per_token(points)
    in_seconds = None if points.seconds is None else seconds_per_token(points)
    if hours and in_seconds:
        cost, budget = in_seconds, 3600 * hours
    else:
        cost, budget = in_flops, flops or DEFAULT_MULTIPLE * points.flops.max()
    parameters, tokens, loss = optimum(fit.law, cost, budget)[:, 0].tolist()
    sizes, lengths, _ = optimum(fit.draws, cost, budget)
    ranges: dict[str, np.ndarray] = {
        "parameters": interval(sizes),
        "tokens": interval(lengths),
        "loss": fit.predict(parameters, tokens)[1:, 0],
        "run_loss": fit.predict(parameters, tokens, one_run=True)[1:, 0],
    }
    compute = float(in_flops(parameters) * tokens if hours else budget)
    beyond = compute / float(points.flops.max())
    return Recommendation(
        budget="hours" if hours else "flops",
        flops=compute,
        hours=hours or (float(in_seconds(parameters) * tokens / 3600) if in_seconds else None),
        parameters=parameters,
        tokens=tokens,
        epochs=tokens / float(points.unique_tokens) if points.unique_tokens else None,
        loss=loss,
        intervals={name: ends.tolist() for name, ends in ranges.items()},
        beyond=beyond,
        far=beyond > FAR,
        caution=_caution(points, parameters, tokens, beyond),
    )


def _caution(points: Points, parameters: float, tokens: float, beyond: float) -> str | None:
    if beyond > FAR:
        return f"it is {beyond:,.0f} times the largest fitted compute"
    for name, best, tried in (
        ("size", parameters, points.parameters),
        ("length", tokens, points.tokens),
    ):
        if not tried.min() / FAR <= best <= tried.max() * FAR:
            return f"its {name} is over {FAR} times away from any that was tried"
    repeats = points.unique_tokens and tokens > FRESH_EPOCHS * points.unique_tokens
    if repeats and tokens > 2 * points.tokens.max():
        return "it repeats the data far more than any run did, and the law cannot show overfitting"
    return None
