"""The rule behind a time axis: which step a date is, and which date a step has."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import pairwise

from cftime import datetime as Date

from terratrain.errors import UserError

_DAY = timedelta(days=1)
_YEAR = timedelta(days=365.25)


def _new_year(date: Date, year: int | None = None) -> Date:
    year = date.year if year is None else year
    return date.replace(year=year, month=1, day=1, hour=0, minute=0, second=0)


@dataclass(frozen=True)
class Even:
    """Steps of one length."""

    origin: Date
    length: timedelta

    @property
    def per_year(self) -> int:
        return math.ceil(366 * _DAY / self.length)

    @property
    def steps_a_year(self) -> float:
        days = {"360_day": 360, "noleap": 365, "all_leap": 366}.get(self.origin.calendar, 365.25)
        return days * _DAY / self.length

    def step(self, date: Date) -> int:
        return (date - self.origin) // self.length

    def date(self, step: int) -> Date:
        return self.origin + step * self.length

    def slot(self, date: Date) -> int:
        """The date's place in its year, below `per_year`."""
        return (date - _new_year(date)) // self.length


@dataclass(frozen=True)
class Composite(Even):
    """Steps of some days that start again each 1 January, as satellite composites do."""

    @cached_property
    def _offset(self) -> timedelta:
        return (self.origin - _new_year(self.origin)) % self.length

    @cached_property
    def per_year(self) -> int:
        days = 360 if self.origin.calendar == "360_day" else 365
        return math.ceil((days * _DAY - self._offset) / self.length)

    @property
    def steps_a_year(self) -> float:
        return self.per_year

    def step(self, date: Date) -> int:
        return date.year * self.per_year + self.slot(date)

    def date(self, step: int) -> Date:
        year, slot = divmod(step, self.per_year)
        return _new_year(self.origin, year) + self._offset + slot * self.length


@dataclass(frozen=True)
class Monthly:
    """Steps tied to months: one every `months`, or several a month (dekads, half-months)."""

    origin: Date
    months: int
    days: tuple[int, ...]  # of the month; 31 stands for its last

    @property
    def length(self) -> timedelta:
        return _YEAR / 12 * self.months / len(self.days)

    @property
    def per_year(self) -> int:
        return math.ceil(12 / self.months) * len(self.days)

    @property
    def steps_a_year(self) -> float:
        return 12 / self.months * len(self.days)

    def _part(self, date: Date) -> int:
        return min(range(len(self.days)), key=lambda part: abs(self.days[part] - date.day))

    def step(self, date: Date) -> int:
        months = _month(date) - _month(self.origin)
        return months // self.months * len(self.days) + self._part(date)

    def date(self, step: int) -> Date:
        periods, part = divmod(step, len(self.days))
        year, month = divmod(_month(self.origin) + periods * self.months, 12)
        first = self.origin.replace(year=year, month=month + 1, day=1)
        return first.replace(day=min(self.days[part], first.daysinmonth))

    def slot(self, date: Date) -> int:
        return (date.month - 1) // self.months * len(self.days) + self._part(date)


Cadence = Even | Monthly


def _month(date: Date) -> int:
    return date.year * 12 + date.month - 1


class UnevenSteps(UserError):
    def __init__(self, usual: str, strays: Sequence[Date]) -> None:
        super().__init__(usual, strays)
        self.usual, self.strays = usual, strays

    def __str__(self) -> str:
        return (
            f"The time steps are uneven: most are {self.usual} apart, but {self.strays[0]} is off "
            "that rhythm. Resample to regular steps."
        )


def infer_cadence(dates: Sequence[Date]) -> Cadence:
    """The rule that sorted dates follow. Steps may be missing, but none repeated or off it."""
    if len(dates) < 2:
        raise UserError("The data has at most a single time step. Give a longer series.")
    for earlier, later in pairwise(dates):
        if earlier == later:
            raise UserError(f"The time step {later} appears twice, with other values. Keep one.")
    gap = Counter(later - earlier for earlier, later in pairwise(dates)).most_common(1)[0][0]
    if gap >= 28 * _DAY and (monthly := _once_a_month(dates)):
        return monthly

    # The first date may itself be a stray.
    origin = next(earlier for earlier, later in pairwise(dates) if later - earlier == gap)
    even, composite = Even(origin, gap), Composite(origin, gap)
    rules: list[Cadence] = [even]
    if _DAY < gap < 183 * _DAY:
        # Within one year both fit, and 8 or 16 days then means a satellite product.
        rules.insert(0 if gap in (8 * _DAY, 16 * _DAY) else 1, composite)
    days = tuple(sorted({31 if date.day == date.daysinmonth else date.day for date in dates}))
    if len(days) in (2, 3) and 8 * _DAY <= gap <= 17 * _DAY:
        rules.append(Monthly(dates[0], 1, days))
    strays = []
    for rule in rules:
        strays.append([date for date in dates if rule.date(rule.step(date)) != date])
        if not strays[-1]:
            return rule
    raise UnevenSteps(describe_length(gap), min(strays, key=len))


def _once_a_month(dates: Sequence[Date]) -> Monthly | None:
    """Stamps wander by up to three days when they mark the middle or the end of a month."""
    days = Counter(date.day for date in dates)
    gaps = [_month(later) - _month(earlier) for earlier, later in pairwise(dates)]
    if max(days) - min(days) > 3 or min(gaps) < 1:
        return None
    at_month_end = all(date.day == date.daysinmonth for date in dates)
    usual = Counter(gaps).most_common(1)[0][0]
    phases = [_month(date) % usual for date in dates]
    phase, count = Counter(phases).most_common(1)[0]
    if 0.8 * len(dates) < count < len(dates):
        strays = [date for date, own in zip(dates, phases, strict=True) if own != phase]
        raise UnevenSteps(f"{usual} months", strays)
    return Monthly(dates[0], math.gcd(*gaps), (31 if at_month_end else days.most_common(1)[0][0],))


def describe_length(length: timedelta) -> str:
    count, unit = (length / _DAY, "day") if length >= _DAY else (length.seconds / 3600, "hour")
    return f"{count:.3g} {unit}{'s' * (count != 1)}"
