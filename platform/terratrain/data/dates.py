"""Dates as files hold them, and the dimension that they run along."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

import cftime
import numpy as np
import xarray as xr

from terratrain.data.axes import is_position, time_dimension
from terratrain.errors import UserError

_CALENDARS = {
    "gregorian": "standard",
    "none": "standard",
    "": "standard",
    "360": "360_day",
    "365": "noleap",
    "365_day": "noleap",
    "no_leap": "noleap",
    "366": "all_leap",
    "366_day": "all_leap",
}
_SINCE = re.compile(r"\s*(\w+)\s+(?:since|after|from)\s+(-?\d.*)", re.IGNORECASE)
_MONTHS_IN = {"month": 1, "year": 12, "yr": 12}
_TIME_NAME = re.compile(r"t|.*times?|time_.*|dates?|datetime|days?|months?|years?", re.IGNORECASE)
_YEAR = r"(?<!\d)(?P<Y>1[89]\d\d|2[0-2]\d\d)"
_DAY = rf"{_YEAR}(?P<_>[-_./]?)(?P<m>\d\d)(?P=_)(?P<d>\d\d)"
_MONTH = r"(?i:(?P<b>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))"
_DATES_IN_TEXT = (
    rf"{_DAY}[T_ -]?(?P<H>\d\d)[:_-]?(?P<M>\d\d)(?:[:_-]?(?P<S>\d\d))?Z?(?![\dm])",
    rf"{_DAY}T?(?P<H>\d\d)Z?(?![\dm])",
    rf"{_DAY}(?!\d)",
    rf"{_YEAR}(?P<_>[-./])(?P<m>\d\d?)(?P=_)(?P<d>\d\d?)(?!\d)",
    rf"(?<![^\W_X])(?:(?P<d>\d\d?)[-_. ]?)?{_MONTH}[-_. ]?{_YEAR}(?!\d)",
    rf"{_YEAR}[-_. ]?{_MONTH}(?:[-_. ]?(?P<d>\d\d?))?(?![^\W_])",
    rf"{_YEAR}[-_.]?(?:doy)?(?P<j>\d\d\d)(?!\d)",
    rf"{_YEAR}[-_.M]?(?P<m>\d\d)(?![-_./]?\d)",
    rf"{_YEAR}(?![-_./]?\d)",
)


def calendar_of(time: xr.DataArray | xr.Variable) -> str:
    """CF's first name for it."""
    own = getattr(time.values.flat[0], "calendar", "standard") if time.size else "standard"
    name = str(time.attrs.get("calendar", time.encoding.get("calendar", own))).strip().lower()
    return _CALENDARS.get(name, name)


def date_in(text: str) -> tuple[datetime | None, str]:
    """The date in such as ndvi_2020-06-15, X2020.06.15, A2020167 or 202006, and the other text."""
    for pattern in _DATES_IN_TEXT:
        for match in re.finditer(pattern, text):
            fields = {
                key: value for key, value in match.groupdict().items() if value and key != "_"
            }
            with suppress(ValueError):
                date = datetime.strptime(" ".join(fields.values()), "%" + " %".join(fields))
                before = re.sub(r"(?<![a-zA-Z])(X|A|doy|time=)$", "", text[: match.start()])
                return date, f"{before} {text[match.end() :]}"
    return None, text


def decode_dates(dataset: xr.Dataset) -> xr.Dataset:
    """Only an axis must decode: a variable in "days since sowing" stays as it is."""
    decoded = dataset.copy()
    for name, variable in dataset.variables.items():
        since = _SINCE.fullmatch(str(variable.attrs.get("units")))
        if not since or variable.ndim > 2 or variable.dtype.kind not in "fiu":
            continue
        try:
            decoded[name] = _decoded(variable.to_base_variable().compute(), *since.groups())
        except (ValueError, OverflowError, TypeError):
            if name in dataset.dims:
                raise UserError(
                    f"{name!r} in {since[0]!r} and the calendar {calendar_of(variable)!r} gives no "
                    "dates. Use units such as 'days since 2000-01-01', and one of CF's calendars."
                ) from None
    return decoded


def _decoded(variable: xr.Variable, unit: str, origin: str) -> xr.Variable:
    calendar, unit = calendar_of(variable), unit.lower()
    if re.fullmatch(r"\d{1,4}(-\d\d?)?", origin):
        origin += "-01" * (2 - origin.count("-"))
    # The standard calendar has no year 0.
    counted_in = (
        "proleptic_gregorian" if (calendar, origin[:4]) == ("standard", "0000") else calendar
    )
    counts = variable.values
    # Calendar months, as their writers mean, and not UDUNITS' twelfths of a year.
    if months := _MONTHS_IN.get(unit.removesuffix("s")):
        start = cftime.num2date(0, f"days since {origin}", counted_in)
        counts = np.vectorize(_days_in_months)(start, counts.astype(float) * months)
        unit = "days"
    elif unit.startswith("week"):
        counts, unit = 7.0 * counts, "days"
    about = {"units": f"{unit} since {origin}", "calendar": counted_in}
    stored = xr.Variable(variable.dims, counts, variable.attrs | about)
    dates = xr.coders.CFDatetimeCoder().decode(stored).compute()
    dates.encoding = about | {"calendar": calendar if dates.dtype.kind == "M" else counted_in}
    return dates


def _days_in_months(start: cftime.datetime, months: float) -> float:
    halves = round(2 * months) / 2  # as float32 or a year with three decimals mean them
    whole, part = divmod(halves if abs(months - halves) < 0.02 else months, 1)
    year, month = divmod(12 * start.year + start.month - 1 + int(whole), 12)
    first = start.replace(year=year, month=month + 1, day=1)
    into_month = min(start.day, first.daysinmonth) - 1 + part * first.daysinmonth
    return (first - start) / timedelta(days=1) + into_month


def holds_dates(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O" or variable.ndim > 2 or not variable.size:
        return variable.dtype.kind == "M"
    return isinstance(variable.values.flat[0], cftime.datetime)


def with_time_axis(dataset: xr.Dataset) -> xr.Dataset:
    """With its dates as the index of a dimension, wherever the file keeps them."""
    if time_dimension(dataset):
        return dataset
    found = {
        str(name): dates
        for name, variable in dataset.variables.items()
        if variable.ndim <= 1 and (dates := _as_dates(str(name), variable)) is not None
    }
    if not found:
        return dataset

    def likelihood(name: str) -> tuple[bool, int, bool]:
        dates = found[name]
        is_valid_time = dates.attrs.get("standard_name") == "time"
        return is_valid_time or bool(_TIME_NAME.fullmatch(name)), dates.size, is_valid_time

    name = max(found, key=likelihood)
    dataset, dates = dataset.drop_vars(name), found[name]
    return dataset.assign_coords({dates.dims[0]: dates}) if dates.ndim else at_date(dataset, dates)


def at_date(dataset: xr.Dataset, date: xr.Variable) -> xr.Dataset:
    """Maps of one date as a series of one step."""
    maps = [name for name in dataset if dataset[name].ndim and not is_position(dataset[name])]
    series = {
        name: dataset[name].variable.chunk().set_dims(("time", *dataset[name].dims))
        for name in maps
    }
    return dataset.assign(series).assign_coords(time=date.set_dims("time"))


def _as_dates(name: str, variable: xr.Variable) -> xr.Variable | None:
    """Also from text, as WRF writes them, and from numbers such as 20200615 or 2020."""
    if holds_dates(variable):
        return variable.to_base_variable()
    units = str(variable.attrs.get("units", "")).lower()
    if not _TIME_NAME.fullmatch(name) or not re.fullmatch(
        r"|years?( a\.?d\.?)?|y+m*d*|.* as %y.*", units
    ):
        return None
    values, share = variable.values.ravel(), np.zeros(variable.size)
    if values.dtype.kind == "f" and np.isfinite(values).all():
        share, values = values % 1, values.astype(int)
    if units.startswith("year") and variable.ndim and values.dtype.kind in "iu" and values.all():
        years = variable.to_base_variable().copy(data=variable.values - 2000.0)
        return _decoded(years, "year", "2000")
    if units.startswith("day as"):  # CDO's, in any calendar
        calendar = calendar_of(variable)
        days = [
            cftime.datetime(n // 10000, n // 100 % 100, n % 100, calendar=calendar) for n in values
        ]
        minutes = cftime.date2num(days, "minutes since 2000-01-01") + (share * 1440).round()
        return _decoded(
            variable.to_base_variable().copy(data=minutes.reshape(variable.shape)),
            "minutes",
            "2000",
        )
    dates = [date_in(text)[0] for text in values.astype(str)]
    if not dates or None in dates or share.any():
        return None
    return xr.Variable(variable.dims, np.array(dates, "M8[s]").reshape(variable.shape))
