"""A cell's series as the model reads it: each value beside what was normal before it."""

from functools import lru_cache
from typing import Any

import numpy as np

from terratrain.data.records import Arrays
from terratrain.errors import UserError
from terratrain_tasks.vegetation.loops import fill_outlook

# The channels of an outlook: what is known of a step long before it comes.
SEASON, BENDS, NORMALS, DOUBTS = slice(0, 2), slice(2, 4), slice(4, None, 2), slice(5, None, 2)
BEND_REACH = 2  # steps to either side


def take_logs(values: np.ndarray, logged: list[bool]) -> None:
    """In place."""
    for variable in np.flatnonzero(logged):
        # log1p, which numpy computes ten times more slowly: a log, and what its sum rounded off.
        small = np.maximum(values[..., variable], 0)
        total = small + 1
        small -= total - 1
        small /= total
        np.add(np.log(total, out=total), small, out=values[..., variable])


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
        self._repeated = np.empty((2, 0, 0))

    def standardize(self, values: np.ndarray) -> np.ndarray:
        standardized = np.array(values, np.float32, order="C")
        take_logs(standardized, self.logged)
        if len(self._repeated[0]) != values.shape[1]:
            # Along time, since numpy broadcasts slowly over so short a last axis.
            both = np.stack([self.mean, self.spread]).astype(np.float32)
            self._repeated = np.repeat(both[:, None], values.shape[1], axis=1)
        mean, spread = self._repeated
        return np.divide(np.subtract(standardized, mean, standardized), spread, standardized)

    def restore(self, standardized: np.ndarray, variable: int = 0) -> np.ndarray:
        """A forecast in the variable's own units."""
        values = standardized * float(self.spread[variable]) + float(self.mean[variable])
        values = np.maximum(values, float(self.floor[variable]))
        return np.expm1(values) if self.logged[variable] else values


def calendar(seasons: np.ndarray) -> Arrays:
    """`runs` of steps whose slots in the year follow on, as rows of start, stop and first slot,
    and each step's `season` as a sine and a cosine."""
    return _calendar(seasons.astype(np.float32).tobytes())


@lru_cache(maxsize=4)
def _calendar(seasons: bytes) -> Arrays:
    _, slots, gone = np.frombuffer(seasons, np.float32).reshape(-1, 3).T
    starts = np.flatnonzero(np.diff(slots, prepend=np.inf) != 1)
    runs = np.column_stack([starts, [*starts[1:], len(slots)], slots[starts]]).astype(np.int64)
    angle = 2 * np.pi * gone
    return {"runs": runs, "season": np.column_stack([np.sin(angle), np.cos(angle)])}


def outlook(values: np.ndarray, seasons: np.ndarray, year: int, first: int = 0) -> np.ndarray:
    """[cell, step - first, channel]: the season, the bends, and each variable's normal and doubt.

    The normal is the mean of the same season in earlier years, so it holds nothing from the
    future. Its doubt is 1 / (1 + years), and so 1 where there is no normal yet.
    A bend is how far the target's normals on either side lie above this one. A few years make a
    noisy normal, and the bends let the model smooth it as much as the data asks.
    `seasons` must run BEND_REACH steps past the last step whose bends are wanted.
    """
    channels = np.empty(
        (len(values), len(seasons) - first, channel_count(values.shape[2])), np.float32
    )
    runs, season = calendar(seasons).values()
    for own, rows in zip(np.ascontiguousarray(values, np.float32), channels, strict=True):
        fill_outlook(own, runs, season, reach(year), first, rows)
    return channels


def channel_count(variables: int) -> int:
    return BENDS.stop + 2 * variables


def reach(year: int) -> int:
    return BEND_REACH if year >= 12 else 0


def known_lead(lead: Any, year: int) -> Any:
    """The lead in the same season whose outlook is known at the origin: under a year ahead."""
    return (lead - 1 + reach(year)) % year + 1 - reach(year)


def steps_needed(year: int, horizon: int) -> int:
    """How many steps after an origin the outlook must cover for leads up to `horizon`."""
    return min(horizon + reach(year), year)
