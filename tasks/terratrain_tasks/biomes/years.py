"""A period as whole years, each of the same calendar months."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import xarray as xr

from terratrain.data.cadence import describe_length
from terratrain.data.cube import Cube
from terratrain.data.timeline import Period, fields_of, to_dates
from terratrain.errors import UserError


class Years:
    """A year starts with the period's first whole month, and a last partial year is left out.

    `month_of[step]` is year * len(seasons) + season, or -1 for a step that is left out.
    """

    def __init__(
        self, dataset: xr.Dataset, variables: Sequence[str], period: Period | None
    ) -> None:
        self.cube = Cube(dataset, variables, period)
        if period:
            _check_inside(dataset[self.cube.time], period)
        dates, step = self.cube.timeline.dates(), self.cube.timeline.cadence.length
        self.step_days = step / timedelta(days=1)
        months = np.array([12 * date.year + date.month - 1 for date in dates])
        apart = max(1, round(self.step_days / 30.44))
        self.seasons = sorted(set((months % 12).tolist())) if apart > 1 else list(range(12))
        if apart * len(self.seasons) != 12:
            raise UserError(
                f"The steps are {describe_length(step)}, which do not make up a year. Resample "
                "the data to days, months, seasons or years."
            )
        fewest_steps = int(25 / self.step_days)
        first = months[0] + ((months == months[0]).sum() < fewest_steps)
        last = months[-1] - ((months == months[-1]).sum() < fewest_steps)
        self.count = max(0, int(last - first + apart) // 12)
        year = (months - first) // 12
        month = year * len(self.seasons) + np.searchsorted(self.seasons, months % 12)
        self.month_of = np.where((year >= 0) & (year < self.count), month, -1)
        self.steps = np.flatnonzero(self.month_of >= 0)
        self.year_of = year[self.steps]
        self.given = len(set(year[self.cube.timeline.steps]) & set(range(self.count)))
        self.days_in = {m: date.daysinmonth for m, date in zip(self.month_of, dates, strict=True)}
        ends = self.steps[[0, -1]] if self.count else [0, -1]
        self.label = "-".join(dict.fromkeys(str(dates[end].year) for end in ends))

    def require(self, fewest: int, purpose: str) -> None:
        if self.given < fewest:
            raise UserError(
                f"There are too few years: {self.label} holds {self.given} whole, and {purpose} "
                f"needs at least {fewest}. Give a longer period."
            )

    def half_a_year_on(self) -> np.ndarray:
        """Where each kept step goes when its year is turned by half. Years stay apart."""
        lengths = np.bincount(self.year_of)[self.year_of]
        starts = np.searchsorted(self.year_of, self.year_of)
        return starts + (np.arange(len(starts)) - starts + lengths // 2) % lengths


def _check_inside(time: xr.DataArray, period: Period) -> None:
    first, last = (
        date.year for date in to_dates(time[[time.values.argmin(), time.values.argmax()]])
    )
    if fields_of(period[0])[0] < first or fields_of(period[1])[0] > last:
        raise UserError(
            f"The period {period[0]} to {period[1]} reaches outside the data, which runs from "
            f"{first} to {last}. Choose one inside it."
        )
