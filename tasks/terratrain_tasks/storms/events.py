"""A dataset as a table of events and a way to their images. SEVIR and other imagery meet here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from terratrain.data.source import open_source
from terratrain.data.table import read_table, without_blanks
from terratrain.errors import UserError, unknown
from terratrain_tasks.storms.catalog import MOST_ROWS, event_types
from terratrain_tasks.storms.sevir import is_sevir, open_sevir

_SPELLINGS = {
    "id": ["id", "event"],
    "time": ["time", "time_utc", "date"],
    "storm": ["storm", "label", "is_storm"],
    "event_type": ["event_type", "storm_type", "type"],
    "episode": ["episode", "episode_id"],
}
_TRUTH = dict.fromkeys(["1", "true", "yes", "storm"], 1.0)
_TRUTH |= dict.fromkeys(["0", "false", "no", "normal"], 0.0) | {"": np.nan}
_SAME_FRAME = pd.Timedelta(minutes=3)


def open_events(
    source: Any,
    sensors: Sequence[str] | None = None,
    period: tuple[int | str, int | str] | None = None,
) -> xr.Dataset:
    return (
        open_sevir(source, sensors, period)
        if is_sevir(source)
        else open_source(source, along_time=False)
    )


class Events:
    """Images are (event, y, x) or (event, lead, y, x). Where the events are the steps of a
    sequence in time, the image at a lead is an earlier step's.

    `table` is indexed by position in the dataset. Its `storm` is NaN where there is no label.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        sensors: Sequence[str] | None = None,
        labels: str | None = None,
        target: str | None = None,
    ) -> None:
        images = [str(name) for name, values in dataset.items() if values.ndim >= 3]
        for name in sensors or ():
            if name not in images:
                raise unknown("sensor", name, images)
        self.dataset, self.sensors = dataset, list(sensors or images)
        if not self.sensors:
            raise UserError("The source has no images. Give variables of (event, y, x).")
        dims = dataset[self.sensors[0]].dims
        self.dim = next((name for name in ("id", "event", "time") if name in dims), str(dims[0]))
        if not dataset.sizes[self.dim]:
            raise UserError("The source has no events. Give at least one.")
        self.shapes = {name: self._array(name).shape[-2:] for name in self.sensors}
        self.table = self._table(labels, target)

    def _array(self, sensor: str) -> xr.DataArray:
        array = self.dataset[sensor]
        plane = [dim for dim in array.dims if dim not in (self.dim, "lead")]
        if self.dim.startswith("phony_dim"):  # what NetCDF calls a bare HDF5 array's axes
            raise UserError(
                f"{sensor!r} is a bare HDF5 array, with no times. If the file is SEVIR's, give "
                "the folder with its CATALOG.csv."
            )
        if self.dim not in array.dims or len(plane) != 2:
            raise UserError(
                f"{sensor!r} is of {array.dims}. Make it ({self.dim}, y, x), or ({self.dim}, "
                "lead, y, x) with `lead` in minutes before the event."
            )
        if str(plane[0]).lower().startswith(("x", "lon")):
            plane.reverse()
        array = array.reset_coords(drop=True).transpose(self.dim, ..., *plane)
        rows = array[plane[0]].to_numpy()
        return array.isel({plane[0]: slice(None, None, -1)}) if rows[0] > rows[-1] else array

    def _column(self, names: Sequence[str]) -> pd.Series | None:
        for name in names:
            if name in self.dataset.variables and self.dataset[name].dims == (self.dim,):
                values = self.dataset[name].to_numpy()
                return pd.Series(values.astype(str) if values.dtype.kind == "S" else values)
        return None

    def _table(self, labels: str | None, target: str | None) -> pd.DataFrame:
        spellings = _SPELLINGS | ({"storm": [target]} if target else {})
        extras = {name: [name] for name in ("lat", "lon", "problem")}
        found = {ours: self._column(names) for ours, names in (spellings | extras).items()}
        table = pd.DataFrame(
            {name: column for name, column in found.items() if column is not None},
            pd.RangeIndex(self.dataset.sizes[self.dim]),
        )
        if "id" not in table:
            names = self.dataset[self.dim].to_numpy()
            table["id"] = np.datetime_as_string(names, "s") if names.dtype.kind == "M" else names
        table["id"] = table["id"].astype(str)
        for event in table["id"][table["id"].duplicated()][:1]:
            raise UserError(f"Event {event} is in the source twice. Keep one.")
        if labels:
            table = _joined(table, labels, spellings)
        if target and "storm" not in table:
            raise UserError(f"There is no label named {target!r}. Check data.target.")
        if "time" not in table or table["time"].dtype.kind != "M":
            raise UserError(f"The events have no dates. Add a `time` along {self.dim!r}.")
        for event in table["id"][table["time"].isna() & (table.get("problem", "") == "")][:1]:
            raise UserError(f"Event {event} has no time. Give it one, or leave it out.")
        return _completed(table)

    def has_lead(self, lead: int) -> bool:
        if "lead" in self.dataset.dims:
            return lead in self._minutes()
        return bool((self._earlier(np.arange(len(self.table)), lead) >= 0).any())

    def _minutes(self) -> pd.Index:
        leads = self.dataset["lead"].to_numpy()
        return pd.Index(leads / np.timedelta64(1, "m") if leads.dtype.kind == "m" else leads)

    def _earlier(self, rows: np.ndarray, lead: int) -> np.ndarray:
        """The rows that hold these rows' images at a lead, or -1."""
        if lead == 0 or self.dim != "time":
            return rows if lead == 0 else np.full(len(rows), -1)
        times = self.table["time"].sort_values()
        wanted = self.table["time"].iloc[rows] - pd.Timedelta(minutes=lead)
        found = pd.DatetimeIndex(times).get_indexer(wanted, "nearest", tolerance=_SAME_FRAME)
        return np.where(found >= 0, times.index[found], -1)

    def images(self, sensor: str, rows: np.ndarray, leads: Sequence[int]) -> np.ndarray:
        """(rows, leads, y, x), with row 0 in the south and NaN for what is missing."""
        array = self._array(sensor)
        images = np.full((len(rows), len(leads), *self.shapes[sensor]), np.nan, np.float32)
        if "lead" in array.dims:
            places = self._minutes().get_indexer(pd.Index(leads))
            images[:, places >= 0] = array[rows, places[places >= 0]].to_numpy()
        else:
            for place, lead in enumerate(leads):
                if (found := (earlier := self._earlier(rows, lead)) >= 0).any():
                    images[found, place] = array[earlier[found]].to_numpy()
        return np.where(np.isfinite(images), images, np.float32(np.nan))


def _joined(table: pd.DataFrame, path: str, spellings: dict[str, list[str]]) -> pd.DataFrame:
    """With the columns of a table of labels, matched by id or else by time."""
    labels = read_table(path, spellings, MOST_ROWS)
    columns = pd.DataFrame({name: labels.text(str(name)) for name in labels.cells})
    if "time" in labels:
        columns["time"] = labels.times("time")
    by_id = "id" in labels and (columns["id"].isin(table["id"]).any() or "time" not in labels)
    key = "id" if by_id else "time"
    if key not in labels or key not in table or not {"storm", "event_type"} & set(columns):
        raise UserError(
            f"{labels.name} needs a column `id` or `time` that matches the images, and a column "
            "`storm` (0 or 1) or `event_type`."
        )
    labels.refuse(columns[[key]].duplicated().to_frame(key), "is listed twice. Keep one row")
    unmatched = ~columns[[key]].apply(lambda column: column.isin(table[key]))
    labels.refuse(unmatched, "matches no image. Correct it or delete the row")
    columns = columns.set_index(key).drop(columns="id", errors="ignore")
    joined = table.drop(columns=columns.columns, errors="ignore").join(columns, key)
    return joined.assign(problem=np.where(table[key].isin(columns.index), "", "without a label"))


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    """With every column, in one form."""
    is_typed = "event_type" in table
    absent = {"event_type": "", "episode": "", "problem": "", "lat": np.nan, "lon": np.nan}
    table = table.assign(**{name: value for name, value in absent.items() if name not in table})
    types = event_types(table["event_type"]).replace("Normal", "")
    if "storm" in table:
        words = without_blanks(table["storm"].astype(object)).str.lower()
        words = words.str.replace(r"^([01])([.,]0*)?(e\+?0+)?$", r"\1", regex=True)
        for row in table[~words.isin(_TRUTH)][:1].itertuples():
            raise UserError(f"Event {row.id}: its label is {row.storm!r}. Write 0 or 1.")
        storm = words.map(_TRUTH)
    else:
        storm = (types != "").astype(float) if is_typed else pd.Series(np.nan, table.index)
    return table.assign(
        time=table["time"].astype("datetime64[s]"),
        storm=storm,
        event_type=types.where(storm == 1, ""),
        episode=without_blanks(table["episode"].astype(object)),
    )
