"""A cell's series as the model reads it: each value beside what was normal before it."""

from typing import Any

import numpy as np

from terratrain.errors import UserError

# The channels of an outlook: what is known of a step long before it comes.
SEASON, BENDS, NORMALS, DOUBTS = slice(0, 2), slice(2, 4), slice(4, None, 2), slice(5, None, 2)
BEND_REACH = 2  # steps to either side


def transform(values: np.ndarray, logged: list[bool]) -> np.ndarray:
    values = values.copy() if any(logged) else values
    for variable in np.flatnonzero(logged):
        values[..., variable] = np.log1p(np.maximum(values[..., variable], 0))
    return values


class Scales:
    """Means and spreads by variable, of the training places and years only."""

    def __init__(self, facts: dict[str, Any]) -> None:
        sums = {name: np.array(value) for name, value in facts["sums"]["train"].items()}
        self.logged = facts["logged"]
        for index, name in enumerate(facts["variables"]):
            if not sums["value_count"][index]:
                fix = "Leave it out of data.variables" if index else "Check data.target"
                raise UserError(
                    f"{name!r} has no values in the training years, which end before "
                    f"{facts['first_held_out'][:10]}. {fix}, or change data.period."
                )
        self.mean = sums["value_sum"] / sums["value_count"]
        variance = sums["value_squares"] / sums["value_count"] - self.mean**2
        varies = variance > 1e-12 * self.mean**2
        if not varies[0]:
            raise UserError(f"{facts['variables'][0]!r} is constant. Choose another data.target.")
        self.spread = np.sqrt(np.where(varies, variance, 1))
        anomaly = np.sqrt(sums["change_squares"] / (2 * sums["change_count"].clip(min=1)))
        # In units of the spread, and never so small that the season itself would swamp the loss.
        self.anomaly = np.where(anomaly > 0, (anomaly / self.spread).clip(min=0.05), 1)
        self.floor = np.where(sums["negatives"] == 0, 0, -np.inf)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        # Repeated along time, since numpy broadcasts slowly over so short a last axis.
        steps = (values.shape[1], 1)
        mean, spread = (np.tile(v.astype(np.float32), steps) for v in (self.mean, self.spread))
        return (transform(values, self.logged) - mean) / spread

    def restore(self, standardized: np.ndarray, variable: int = 0) -> np.ndarray:
        """A forecast in the variable's own units."""
        values = standardized * float(self.spread[variable]) + float(self.mean[variable])
        values = np.maximum(values, float(self.floor[variable]))
        return np.expm1(values) if self.logged[variable] else values


def normals(values: np.ndarray, seasons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For values[cell, step, variable], the normals and their doubts, in the same shape.

    The normal is the mean of the same season in earlier years, so it holds nothing from the
    future. Its doubt is 1 / (1 + years), and so 1 where there is no normal yet.
    """
    year, slot = seasons[:, :2].astype(int).T
    slots, slot = np.unique(slot, return_inverse=True)
    per_year = len(slots)
    # On a full calendar, with the years first, each running sum is one contiguous addition.
    calendar = np.full(
        (len(values), (year[-1] + 1) * per_year, values.shape[2]), np.nan, np.float32
    )
    places = year * per_year + slot
    if places[-1] - places[0] == len(places) - 1:
        places = slice(places[0], places[-1] + 1)
    calendar[:, places] = values
    by_year = np.ascontiguousarray(calendar.reshape(len(values), year[-1] + 1, -1).swapaxes(0, 1))
    missing = np.isnan(by_year)
    by_year[missing] = 0
    total, count = np.zeros((2, *by_year.shape), np.float32)
    for this in range(1, len(by_year)):
        np.add(total[this - 1], by_year[this - 1], out=total[this])
        np.add(count[this - 1], ~missing[this - 1], out=count[this])
    parts = (total / np.maximum(count, 1), 1 / (1 + count))
    normal, doubt = (part.swapaxes(0, 1).reshape(calendar.shape)[:, places] for part in parts)
    return normal, doubt


def outlook(values: np.ndarray, seasons: np.ndarray, year: int) -> np.ndarray:
    """[cell, step, channel]: the season, the bends, and each variable's normal and doubt.

    A bend is how far the target's normals on either side lie above this one. A few years make a
    noisy normal, and the bends let the model smooth it as much as the data asks.
    `seasons` must run BEND_REACH steps past the last step whose bends are wanted.
    """
    unknown = [(0, 0), (0, len(seasons) - values.shape[1]), (0, 0)]
    values = np.pad(values, unknown, constant_values=np.nan)
    normal, doubt = normals(values, seasons)
    channels = np.zeros((*values.shape[:2], 4 + 2 * values.shape[2]), np.float32)
    angle = 2 * np.pi * seasons[:, 2]
    channels[..., SEASON] = np.stack([np.sin(angle), np.cos(angle)], axis=1)
    channels[..., NORMALS], channels[..., DOUBTS] = normal, doubt
    target = np.where(doubt[..., 0] < 1, normal[..., 0], np.nan)
    for gap in range(1, _reach(year) + 1):
        bend = (target[:, : -2 * gap] + target[:, 2 * gap :]) / 2 - target[:, gap:-gap]
        bend[np.isnan(bend)] = 0
        channels[:, gap:-gap, BENDS.start + gap - 1] = bend
    return channels


def _reach(year: int) -> int:
    return BEND_REACH if year >= 12 else 0


def known_lead(lead: Any, year: int) -> Any:
    """The lead in the same season whose outlook is known at the origin: under a year ahead."""
    return (lead - 1 + _reach(year)) % year + 1 - _reach(year)


def steps_needed(year: int, horizon: int) -> int:
    """How many steps after an origin the outlook must cover for leads up to `horizon`."""
    return min(horizon + _reach(year), year)
