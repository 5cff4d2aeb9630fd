"""A cell's series as the model reads it: each value beside what was normal before it."""

from typing import Any

import numpy as np

from terratrain.errors import UserError
from terratrain_tasks.vegetation.data import transform

VALUE, NORMAL, DOUBT = range(3)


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
        self.floor = 0.0 if sums["negatives"][0] == 0 else -np.inf

    def standardize(self, values: np.ndarray) -> np.ndarray:
        # Repeated along time, since numpy broadcasts slowly over so short a last axis.
        steps = (values.shape[1], 1)
        mean, spread = (np.tile(v.astype(np.float32), steps) for v in (self.mean, self.spread))
        return (transform(values, self.logged) - mean) / spread

    def in_target_units(self, standardized: np.ndarray) -> np.ndarray:
        return (standardized * self.spread[0] + self.mean[0]).clip(min=self.floor)


def with_normals(values: np.ndarray, seasons: np.ndarray) -> np.ndarray:
    """[cell, step, variable] to [cell, (VALUE, NORMAL, DOUBT), step, variable].

    The normal is the mean of the same season in earlier years, so it holds nothing from the
    future. Its doubt is 1 / (1 + years), and so 1 where there is no normal yet.
    """
    year, slot = seasons[:, :2].astype(int).T
    per_year = slot.max() + 1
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
    return np.stack([values, normal, doubt], axis=1)


def season_angles(seasons: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * seasons[:, 2]
    return np.stack([np.sin(angle), np.cos(angle)], axis=1).astype(np.float32)
