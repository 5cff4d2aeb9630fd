"""Series at sites, from rows: those of a table, or of CF's ragged arrays."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from terratrain.data.axes import POSITION_UNITS, USUAL_NAMES
from terratrain.data.dates import holds_dates
from terratrain.data.table import Table, read_table
from terratrain.errors import UserError

MOST_ROWS = 2_000_000
_MOST_VALUES = 500_000_000  # of all variables at all sites and times
_FILL = -9999  # of FLUXNET, GHCN and most loggers
_POSITION = dict(zip(("lat", "lon"), POSITION_UNITS, strict=True))
_IN_DEGREES = ("", "deg", "degrees", *POSITION_UNITS)
_SPELLINGS = {
    "time": ["date", "time", "datetime", "timestamp", "timestamp_start", "time_utc", "valid_time"],
    "clock": ["time"],  # beside a date
    "site": [
        f"{word}{ending}"
        for ending in ("_id", "", "_code", "_name")
        for word in ("site", "station", "location", "region", "plot")
    ]
    + ["id", "name"],
    "lat": [*map("".join, product(USUAL_NAMES["latitude"], _IN_DEGREES)), "y_coord"],
    "lon": [*map("".join, product(USUAL_NAMES["longitude"], _IN_DEGREES)), "x_coord"],
    **{part: [part] for part in ("year", "month", "day", "hour")},
    "doy": ["doy", "day_of_year"],
}


def open_sites(sources: Sequence[str | pd.DataFrame]) -> xr.Dataset:
    """A row for each time and site, in one table or several."""
    tables = [read_table(source, _SPELLINGS, MOST_ROWS, others=True) for source in sources]
    frames = [_rows(table) for table in tables]
    if sum(map(len, frames)) > MOST_ROWS:
        raise UserError(f"The tables have over {MOST_ROWS:,} rows, the limit. Convert to NetCDF.")
    names = [Path(table.name).stem for table in tables]
    rows = pd.concat(frames, keys=names, names=["file", "row"])
    if "site" not in rows and set(_POSITION) <= set(rows):
        rows["site"] = rows["lat"].astype(str) + " " + rows["lon"].astype(str)
    if "site" not in rows:  # files of the same dates are sites, and others are parts of one
        is_one = len(frames) == 1 or not rows["time"].duplicated().any()
        rows["site"] = names[0] if is_one else rows.index.get_level_values("file")
    for file, _ in rows.index[rows["site"].isna()][:1]:
        raise UserError(f"{file} names no site, and other tables do. Give all the same columns.")
    _check_spellings(rows["site"].astype(str), rows["time"])
    dataset, units = _by_site(_once_each(rows)), dict(_POSITION)
    for table in tables:
        for name, unit in table.units.items():
            if units.setdefault(name, unit) != unit:
                raise UserError(
                    f"{table.name} has {name!r} in {unit}, not {units[name]}. Convert it."
                )
    for name in units.keys() & dataset.variables.keys():
        dataset[name].attrs["units"] = units[name]
    return dataset.set_coords(_POSITION.keys() & dataset.keys())


def _check_spellings(sites: pd.Series, times: pd.Series) -> None:
    """A slip in one row's name would become a site, and a gap in the true one."""
    counts = sites.value_counts()
    plain = counts.index.str.normalize("NFKC").str.casefold().str.strip(". ")
    for slip in np.flatnonzero(plain.duplicated())[:20]:
        usual = counts.index[plain == plain[slip]][0]
        if not times[sites.isin([usual, counts.index[slip]]).to_numpy()].is_unique:
            continue  # two sites, since they share a date
        raise UserError(
            f"The sites {usual!r} and {counts.index[slip]!r} differ only in spelling. Write one "
            "site's name in one way, or give two sites clearly different names."
        )


def _rows(table: Table) -> pd.DataFrame:
    if table.cells.empty:
        raise UserError(f"{table.name} has no rows. Give one for each time.")
    others = [name for name in table.cells if name not in _SPELLINGS or name in _POSITION]
    numeric = [name for name in others if name in _POSITION or table.is_numeric(name)]
    numbers = table.numbers(numeric, gaps=True)
    rows = numbers.mask(numbers == _FILL).assign(time=_times(table))
    for name in (name for name in others if name not in numeric):
        rows[name] = table.text(name).replace("", None)
    # A column `id` may only number the rows.
    are_unique = len(rows) > 1 and table.text("site").is_unique and rows["time"].is_unique
    if "site" in table and not are_unique:
        table.refuse((table.cells[["site"]] == ""), "is empty. Fill it in or delete the row")
        rows["site"] = table.cells["site"].str.normalize("NFC")
    elif "site" not in table:
        table.refuse(
            rows.filter(_POSITION).isna(), "is missing. Fill it in, or add a column `site`"
        )
    return rows


def _times(table: Table) -> pd.Series:
    if "clock" in table:
        day, clock = table.cells["time"], table.cells["clock"]
        table.cells["time"] = clock.mask(clock.str.match(r"\d\d?:"), day + " " + clock)
    if "time" in table:
        return table.times("time")
    if "year" not in table:
        raise UserError(
            f"{table.name} has no column of dates. Name it `time` or `date`, or give `year` with "
            "`month` and `day`, or with `doy`."
        )
    parts = table.numbers([p for p in ("year", "month", "day", "doy", "hour") if p in table])
    days = {"month": 1, "day": parts.get("day", 1) if "month" in parts else 1}
    fields = parts.filter(["year", "month", "hour"])
    times = pd.to_datetime(pd.DataFrame(days | dict(fields.items())), errors="coerce")
    doy = parts.get("doy", parts.get("day"))
    if doy is not None and not {"month", "day"} <= set(parts):
        times += pd.to_timedelta(doy - 1, "D") - pd.to_timedelta(times.dt.dayofyear - 1, "D")
    table.refuse(times.isna().to_frame("year"), "starts no date. Correct the row")
    return times.astype("datetime64[s]")


def _once_each(rows: pd.DataFrame) -> pd.DataFrame:
    """Tables may add columns to a site's time, or repeat it, but not contradict it."""
    key = ["site", "time"]
    repeats = rows[rows.duplicated(key, keep=False)].groupby(key)
    for site, time in repeats.nunique().gt(1).any(axis=1).loc[lambda differ: differ].index[:1]:
        file, row = repeats.get_group((site, time)).index[-1]
        raise UserError(
            f"{file}, row {row}: {time} appears twice, with other values. Keep one row, or tell "
            "the sites apart in a column `site`."
        )
    return rows.groupby(key).first()


def _by_site(rows: pd.DataFrame) -> xr.Dataset:
    """Columns that never change at a site become static, with text as CF flags."""
    index, sites = rows.index, rows.groupby("site")
    is_static = (sites.nunique() <= 1).all() & (sites.count().max() > 1)
    is_static[rows.columns.intersection(list(_POSITION))] = True
    series = rows.loc[:, ~is_static].select_dtypes("number")
    _check_size(len(series.columns), *index.levshape)
    dataset = xr.Dataset.from_dataframe(series).transpose("time", "site")
    for name, column in sites.last().loc[:, is_static].items():
        dataset[name] = xr.Variable("site", *_as_numbers(column))
    return dataset.assign_coords(site=dataset["site"].values.astype(str))


def _as_numbers(column: pd.Series) -> tuple[np.ndarray, dict]:
    if column.dtype.kind == "f":
        return column.to_numpy(), {}
    codes, words = pd.factorize(column, sort=True)
    meanings = " ".join(re.sub(r"\s+", "_", str(word)) for word in words)
    flags = {"flag_values": np.arange(len(words), dtype=float), "flag_meanings": meanings}
    return np.where(codes < 0, np.nan, codes), flags


def _check_size(variables: int, sites: int, times: int) -> None:
    if variables * sites * times > _MOST_VALUES:
        raise UserError(
            f"{sites:,} sites at {times:,} different times make over {_MOST_VALUES:,} values, "
            "the limit. Give all sites the same time stamps, or keep fewer."
        )


def unragged(dataset: xr.Dataset) -> xr.Dataset:
    """Stations that each have their own times, put on the times of all."""
    found = _stations_of_samples(dataset)
    if found is None:
        return dataset
    station, site_dim, dataset = found
    dates = (v for v in dataset.variables.values() if set(v.dims) == set(station.dims))
    time = next(filter(holds_dates, dates), None)
    if time is None:
        return dataset
    stamps = time.transpose(*station.dims).values
    dated = pd.notna(stamps)
    times, step = np.unique(stamps[dated], return_inverse=True)
    sites, place = dataset.sizes[site_dim], station.values[dated]
    if len(np.unique(step * sites + place)) < len(step):
        raise UserError("A station has the same time twice. Remove one of the two.")
    samples = {n: v for n, v in dataset.items() if set(v.dims) == set(station.dims)}
    samples = {name: v for name, v in samples.items() if v.dtype.kind in "fiu"}
    _check_size(len(samples), sites, len(times))
    result = dataset.drop_dims(set(station.dims) - {site_dim})
    for name, variable in samples.items():
        values = np.full((len(times), sites), np.nan)
        values[step, place] = variable.transpose(*station.dims).values[dated]
        result[name] = xr.Variable(("time", site_dim), values, variable.attrs, variable.encoding)
    return result.assign_coords(time=xr.Variable("time", times, time.attrs, time.encoding))


def _stations_of_samples(dataset: xr.Dataset) -> tuple[xr.Variable, str, xr.Dataset] | None:
    """Each sample's station, the stations' dimension, and the dataset less its bookkeeping."""
    for name, variable in dataset.variables.items():
        if site_dim := variable.attrs.get("instance_dimension"):
            return variable.astype(int), site_dim, dataset.drop_vars([name])
        if sample_dim := variable.attrs.get("sample_dimension"):
            each = np.repeat(np.arange(variable.size), variable.values.astype(int))
            return xr.Variable(sample_dim, each), str(variable.dims[0]), dataset.drop_vars([name])
    time = dataset.variables.get("time")
    if time is not None and time.ndim == 2 and holds_dates(time):
        stations = xr.Variable(time.dims, np.indices(time.shape)[0])
        return stations, str(time.dims[0]), dataset
    return None
