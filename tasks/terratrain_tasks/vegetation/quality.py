"""Which values of the target are no observations: flagged ones, and straight-line fills."""

import re

import numpy as np
import xarray as xr

from terratrain.data.static import meanings
from terratrain.errors import UserError
from terratrain_tasks.vegetation.settings import VegetationData

_GOOD = re.compile(r"(good|best|clear|valid|ok)(_|$)", re.IGNORECASE)


def good_values(quality: xr.DataArray, data: VegetationData) -> list[float]:
    """Products disagree on whether 0 or 1 is good, so it is never guessed from the values."""
    flags = meanings(quality)
    named_good = [value for word, value in flags.items() if _GOOD.match(word)]
    if good := data.quality_keep or named_good or [1.0] * (quality.dtype == bool):
        return list(good)
    legend = ", ".join(f"{value:g} {word}" for word, value in flags.items())
    raise UserError(
        f"Which values of {quality.name!r} are good? List them, as in data.quality_keep=[0,1]. "
        + f"It has: {legend}." * bool(legend)
    )


def interpolated(series: np.ndarray, following: np.ndarray | None) -> np.ndarray:
    """Which of series[cell, step] lie on the line through their neighbours, to rounding.

    Without the values `following` them, the last ones count if they carry on a line.
    """
    whole = series if following is None else np.column_stack([series, following])
    before, value, after = whole[:, :-2], whole[:, 1:-1], whole[:, 2:]
    rounding = np.finfo(np.float32).eps * (np.abs(before) + 2 * np.abs(value) + np.abs(after))
    straight = np.pad(np.abs(before - 2 * value + after) <= rounding, [(0, 0), (1, 0)])
    return np.hstack([straight, straight[:, -1:]]) if following is None else straight
