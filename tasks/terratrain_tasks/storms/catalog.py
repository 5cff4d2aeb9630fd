"""SEVIR's catalog: a row for each event and sensor, saying where its images are."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from terratrain.data.table import Table, read_table, without_blanks
from terratrain.errors import UserError

SENSORS = ("ir069", "ir107", "vil", "vis")
MOST_ROWS = 1_000_000
_NEEDED = ("id", "file_name", "file_index", "img_type", "time_utc")
_CORNERS = {"lat": ["llcrnrlat", "urcrnrlat"], "lon": ["llcrnrlon", "urcrnrlon"]}
_OPTIONAL = ("minute_offsets", "episode_id", "event_type", "size_x", "size_y")


def read_catalog(path: Path, sensors: Sequence[str] = SENSORS) -> pd.DataFrame:
    """The rows of these sensors, by their number in the file."""
    columns = (*_NEEDED, *_OPTIONAL, *_CORNERS["lat"], *_CORNERS["lon"])
    table = read_table(path, {name: [name] for name in columns}, MOST_ROWS)
    if absent := [name for name in _NEEDED if name not in table]:
        raise UserError(f"{table.name} has no column {absent[0]!r}. Give SEVIR's CATALOG.csv.")
    kinds = table.cells["img_type"].str.normalize("NFKC").str.lower()
    kinds = kinds.str.replace(r"[\W_]", "", regex=True)
    if not kinds.isin(sensors).any():
        raise UserError(
            f"{table.name} has no rows of {' or '.join(sensors)}. Its img_type is: "
            f"{', '.join(sorted(set(kinds))[:8]) or 'empty'}."
        )
    table = replace(table, cells=table.cells[kinds.isin(sensors)])
    cells = table.cells
    table.refuse(cells[["id", "file_name"]] == "", "is empty. Fill it in or delete the row")
    names = cells["file_name"].str.replace("\\", "/")
    outside = names.str.contains(r"^/|:|(?:^|/)\.\.(?:/|$)").to_frame()
    table.refuse(outside, "leads outside the data's folder. Give a path within it")
    counts = table.numbers([name for name in ("file_index", "size_x", "size_y") if name in table])
    table.refuse((counts % 1 != 0) | (counts.abs() > 1e9), "is not a whole number. Correct it")
    rows = counts.astype(int).assign(
        id=cells["id"],
        sensor=kinds,
        file_name=names,
        time=table.times("time_utc"),
        offsets=_offsets(table),
        episode=table.text("episode_id").str.replace(r"[.,]0+$", "", regex=True),
        **{name: _centre(table, corners) for name, corners in _CORNERS.items()},
    )
    if "event_type" in table:
        rows["event_type"] = event_types(table.text("event_type"))
    return rows.drop_duplicates(["id", "sensor", "file_name", "file_index"])


def event_types(cells: pd.Series) -> pd.Series:
    """One spelling for each type, whatever its letter case."""
    return without_blanks(cells).str.normalize("NFKC").str.strip(" .").str.title()


def _offsets(table: Table) -> pd.Series | None:
    """Each frame's minutes after time_utc."""
    if "minute_offsets" not in table:
        return None
    cells = table.cells["minute_offsets"].str.lstrip("'").str.replace("\N{MINUS SIGN}", "-")
    wrong = ~cells.str.fullmatch(r"[+-]?\d{1,9}(:[+-]?\d{1,9})*").astype(bool)
    table.refuse(wrong.to_frame(), "is not a list of minutes. Write it as -120:-115:-110")
    parsed = {text: np.array(text.split(":"), int) for text in set(cells)}
    return cells.map(parsed.get)


def _centre(table: Table, corners: list[str]) -> pd.Series:
    """NaN where a corner is not given."""
    cells = pd.DataFrame({corner: table.text(corner) for corner in corners})
    plain = cells.replace({",": ".", "\N{MINUS SIGN}": "-"}, regex=True)
    degrees = plain.apply(pd.to_numeric, errors="coerce").astype(float)
    table.refuse((cells != "") & ~(degrees.abs() <= 360), "is not in degrees. Write it as -97.25")
    return degrees.mean(axis=1, skipna=False)
