"""Errors against a classical reference, and the verdict on them."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from terratrain.task import Arrays, Report

Result = TypeVar("Result")

WORST_ERROR = "worst_error"  # of those that the check judges


def timed(function: Callable[..., Result], *args: Any, **kwargs: Any) -> tuple[Result, float]:
    started = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - started


def relative_error(
    found: np.ndarray,
    expected: np.ndarray,
    order: int = 2,
    weights: Any = None,
    floor: float = 1e-12,
) -> float:
    """In the L1 or L2 norm. `floor` stands in for the size of a field that is all but zero."""

    def norm(values: np.ndarray) -> float:
        return float(np.average(np.abs(values) ** order, weights=weights) ** (1 / order))

    return norm(found - expected) / max(norm(expected), floor)


def errors_of(
    found: Arrays, expected: Arrays, floors: Mapping[str, float] = {}
) -> dict[str, float]:
    return {
        f"{name}_l{order}": relative_error(
            found[name], values, order, floor=floors.get(name, 1e-12)
        )
        for order in (2, 1)
        for name, values in expected.items()
    }


def verdict(report: Report, errors: Mapping[str, float], tolerance: float) -> Report:
    """Fail the report unless every one of these errors is within the tolerance."""
    misses = [f"{name} is {error:.2g}" for name, error in errors.items() if not error <= tolerance]
    if misses:
        report.failure = (
            f"Its relative error against the classical reference is over {tolerance:g}: "
            f"{', '.join(misses)}. Raise trainer.steps, or try another seed."
        )
    report.metrics |= {WORST_ERROR: float(np.max([*errors.values()])), "passed": float(not misses)}
    return report
