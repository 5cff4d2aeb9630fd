"""A file's time axis, sorted, cut to a period and with its missing steps restored."""

import re
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr
from cftime import datetime as Date

from terratrain.console import warn
from terratrain.data.cadence import Cadence, UnevenSteps, describe_length, infer_cadence
from terratrain.data.dates import calendar_of
from terratrain.errors import UserError

MAX_HORIZON = 5000
_MAX_STEPS_PER_GIVEN = 20
_MOST_STRAYS = 0.05  # of the dates
# For times stored as float32, and for a satellite's overpasses: a unit, and the least step for it.
_ROUNDINGS = (
    (timedelta(minutes=15), timedelta(minutes=25)),
    (timedelta(days=1), timedelta(hours=20)),
)
_DAYS_IN = {
    name: days
    for names, days in {
        "min minute": 1 / 1440,
        "h hour": 1 / 24,
        "d day": 1,
        "w week": 7,
        "m month": 365.25 / 12,
        "y year": 365.25,
    }.items()
    for name in names.split()
}

Period = Sequence[int | str]


def to_dates(time: xr.DataArray) -> list[Date]:
    """Dates of any calendar in one type, to the second."""
    if time.isnull().any():
        raise UserError(f"The time axis {time.name!r} has missing dates. Drop those steps.")
    if time.dtype.kind == "M":
        stamps = pd.DatetimeIndex(time.values).round("s")
        return [
            Date(t.year, t.month, t.day, t.hour, t.minute, t.second, calendar="proleptic_gregorian")
            for t in stamps
        ]
    return [(date + timedelta(seconds=0.5)).replace(microsecond=0) for date in time.values]


def fields_of(bound: int | str) -> tuple[int, ...]:
    """2020, "2020-06" or "2020-06-15" as the leading fields of a date."""
    if not re.fullmatch(r"\d{1,4}(-(0?[1-9]|1[0-2])(-\d\d?([T ][\d:]+)?)?)?", str(bound)):
        raise UserError(f"{bound!r} is not a year or a date. Write 2020 or 2020-06-15.")
    return tuple(int(field) for field in re.findall(r"\d+", str(bound)))


def within(dates: Sequence[Date], period: Period) -> np.ndarray:
    """Which dates lie in the period. Both ends count, whole: 2020 runs to 31 December."""
    first, last = (fields_of(bound) for bound in period)
    fields = ((d.year, d.month, d.day, d.hour, d.minute, d.second) for d in dates)
    inside = np.array([first <= date and date[: len(last)] <= last for date in fields])
    if not inside.any():
        raise UserError(
            f"The period {period[0] or 'up'} to {period[1]} holds none of the data, which runs "
            f"from {min(dates).isoformat()[:10]} to {max(dates).isoformat()[:10]}. "
            "Choose one inside it."
        )
    return inside


def days_in(duration: object) -> float:
    """Such as 48h, 90D, 6M or 1Y. Anything else is 0."""
    parts = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)", str(duration), re.I)
    return float(parts[1]) * _DAYS_IN.get(parts[2].lower().removesuffix("s"), 0) if parts else 0


def _settled(dates: list[Date]) -> tuple[Cadence, list[Date | None]]:
    """Their rule, and each date on it: rounded if all wander a little, or None for a rare stray."""
    try:
        return infer_cadence(sorted(dates)), [*dates]
    except UnevenSteps as error:
        uneven = error
    gap = statistics.median_low(later - earlier for earlier, later in pairwise(sorted(dates)))
    for unit, least_gap in _ROUNDINGS:
        rounded = [_rounded(date, unit) for date in dates]
        if gap >= least_gap and len(set(rounded)) == len(dates):
            with suppress(UnevenSteps):
                cadence = infer_cadence(sorted(rounded))
                warn(f"The time stamps wander, so they are taken to {describe_length(unit)}.")
                return cadence, [*rounded]
    strays = set(uneven.strays)
    if len(strays) > _MOST_STRAYS * len(dates):
        raise uneven
    cadence = infer_cadence(sorted(set(dates) - strays))
    warn(f"Left out: {len(strays)} dates off the rhythm of {uneven.usual}, first {min(strays)}.")
    return cadence, [None if date in strays else date for date in dates]


def _rounded(date: Date, unit: timedelta) -> Date:
    midnight = date.replace(hour=0, minute=0, second=0)
    return midnight + unit * round((date - midnight) / unit) if unit.seconds else midnight


class Timeline:
    """Steps are numbered from 0. File position `selected[i]` holds step `steps[i]`.

    A date may be repeated where `same_at` its two positions, as when files overlap.
    """

    def __init__(
        self,
        time: xr.DataArray,
        period: Period | None = None,
        same_at: Callable[[int, int], bool] = lambda *positions: False,
    ) -> None:
        self._time = time
        self._dates: list[Date] = []
        given = to_dates(time)
        self.selected = np.flatnonzero(within(given, period)) if period else np.arange(len(given))
        first_at = {given[position]: position for position in self.selected[::-1]}
        repeats = (p for p in self.selected.tolist() if first_at[given[p]] != p)
        self.selected = np.setdiff1d(
            self.selected, [p for p in repeats if same_at(first_at[given[p]], p)]
        )
        given = [given[position] for position in self.selected]
        self.cadence, settled = _settled(given)
        self.selected = self.selected[[date is not None for date in settled]]
        given = [date for date in settled if date is not None]
        steps = np.array([self.cadence.step(date) for date in given])
        self._first = int(steps.min())
        self.steps = steps - self._first
        self.length = int(self.steps.max()) + 1
        if self.length > _MAX_STEPS_PER_GIVEN * len(given):
            raise UserError(
                f"Only {len(given)} of the {self.length} steps from {min(given)} to {max(given)} "
                "are present. Correct stray dates, or choose a data.period without the gap."
            )

    def dates(self, ahead: int = 0) -> list[Date]:
        unmade = range(len(self._dates), self.length + ahead)
        self._dates += [self.cadence.date(self._first + step) for step in unmade]
        return self._dates[: self.length + ahead]

    def seasons(self, ahead: int = 0) -> np.ndarray:
        """For each step, its year counted from the first, and its slot in that year."""
        dates = self.dates(ahead)
        return np.array([(date.year - dates[0].year, self.cadence.slot(date)) for date in dates])

    def steps_in(self, horizon: int | str) -> int:
        """A horizon as steps. A duration is rounded to the nearest step."""
        step_days = self.cadence.length / timedelta(days=1)
        steps = int(horizon) if str(horizon).isdecimal() else round(days_in(horizon) / step_days)
        if not 1 <= steps <= MAX_HORIZON:
            raise UserError(
                f"The horizon cannot be {horizon!r}. Give 1 to {MAX_HORIZON} steps of "
                f"{describe_length(self.cadence.length)}, or a duration such as 48h, 90D, 6M or 1Y."
            )
        return steps

    def future(self, steps: int) -> xr.Variable:
        """The time coordinate of the next steps, in the file's own calendar."""
        dates = np.array(self.dates(steps)[self.length :])
        if self._time.dtype.kind == "M":
            dates = np.array([date.isoformat() for date in dates], dtype=self._time.dtype)
        attributes = {"standard_name": "time", "long_name": "valid time", "axis": "T"}
        calendar = calendar_of(self._time)
        encoding = {"calendar": calendar, "dtype": "float64", "_FillValue": None}  # CF has no int64
        return xr.Variable("time", dates, attributes, encoding)
