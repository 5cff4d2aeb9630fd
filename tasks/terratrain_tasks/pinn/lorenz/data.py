"""Observations: times, and whichever of x, y and z are known at each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from terratrain.data.table import read_table
from terratrain.errors import UserError
from terratrain.task import Arrays, Plan, Record
from terratrain_tasks.pinn import queries
from terratrain_tasks.pinn.core import all_for_training
from terratrain_tasks.pinn.lorenz.settings import MOST_ROWS, STATES, LorenzData, SyntheticOrbit

SEEN = tuple(f"seen_{name}" for name in STATES)  # the observed values, in a record
_COLUMNS = ("t", *STATES)
_MISSING = r"|na|n/a|#n/a|nan|none|null|-|--|\?|\.|<na>"
_FEWEST_VALUES = 12  # twice the unknowns: three parameters, and the state at the start
_LEAST_MOTION = 1e-6  # of the states' size


def plan(data: LorenzData) -> Plan:
    if data.source and data.synthetic != SyntheticOrbit():
        raise UserError("data.synthetic is for generated data. Drop it, or drop data.source.")
    if data.source:
        dataset = open_observations(data.source)
    else:
        from terratrain_tasks.pinn.lorenz.synthetic import observe

        dataset = open_observations(observe(data.synthetic))
    record = observations(dataset, data.period)
    table = pd.DataFrame(record)[list(SEEN)]
    facts = {
        "synthetic": bool(dataset.attrs.get("synthetic")),
        "times": len(table),
        "counts": table.count().tolist(),
        "first": record["t"][0],
        "last": record["t"][-1],
        "lowest": table.min().fillna(0).tolist(),
        "highest": table.max().fillna(0).tolist(),
        "checksum": float(
            np.nansum(table.mul(np.cos(record["t"]), axis=0))
        ),  # for the shards' cache
    }
    return Plan([partial(_records, record)], facts, all_for_training)


def _records(record: Arrays) -> Iterator[Record]:
    yield Record(record)


def open_observations(source: Any) -> xr.Dataset:
    """A table becomes a dataset along t. An empty cell is a missing value."""
    if not queries.is_table(source):
        return queries.open_dataset(source)
    table = read_table(
        source, {name: queries.spellings(name) for name in (*_COLUMNS, "origin")}, MOST_ROWS
    )
    if "t" not in table:
        raise UserError(f"{table.name} has no column t. Give it a header such as t,x,y,z.")
    names = [name for name in _COLUMNS if name in table]
    cells = table.cells[names]
    is_missing = cells.apply(lambda column: column.str.fullmatch(_MISSING, case=False)).astype(bool)
    numbers = replace(table, cells=cells.mask(is_missing, "0")).numbers(names).mask(is_missing)
    table.refuse(is_missing[["t"]], "is not a time. Fill it in or delete the row")
    is_synthetic = "origin" in table and (table.cells["origin"] == "synthetic").any()
    dataset = xr.Dataset({name: ("t", numbers[name].to_numpy()) for name in names})
    return dataset.assign_attrs({"synthetic": "true"} if is_synthetic else {})


def columns(dataset: xr.Dataset) -> pd.DataFrame:
    """t, x, y and z, with NaN for a state that the dataset lacks."""
    found = {name: v for name in _COLUMNS if (v := queries.variable(dataset, name)) is not None}
    if "t" not in found or any(v.ndim != 1 or v.dims != found["t"].dims for v in found.values()):
        raise UserError("Give t, and x, y and z along it, as series of one dimension.")
    if found["t"].size > MOST_ROWS:
        raise UserError(f"There are over {MOST_ROWS:,} times, which is the limit. Keep fewer.")
    return pd.DataFrame({name: v.values for name, v in found.items()}, dtype=float).reindex(
        columns=_COLUMNS
    )


def observations(dataset: xr.Dataset, period: tuple[float, float] | None = None) -> Arrays:
    """In order of time, if they can identify the parameters."""
    table = columns(dataset).dropna(how="all", subset=STATES).drop_duplicates()
    if table["t"].isna().any() or np.isinf(table).any(axis=None):
        raise UserError("Some times are missing, or some values are infinite. Drop them.")
    table = table[table["t"].between(*period or (-np.inf, np.inf))].sort_values(list(_COLUMNS))
    states = table[list(STATES)]
    values = table.groupby("t").count().gt(0).sum(axis=None)
    if values < _FEWEST_VALUES:
        raise UserError(
            f"Too few observations to identify the parameters: {values} values of x, y and z"
            f"{f' from t = {period[0]:g} to {period[1]:g}' if period else ''}. Give at least {_FEWEST_VALUES}."
        )
    if not states[["x", "y"]].count().any():
        raise UserError(
            "z alone cannot identify the orbit, since it is the same for (x, y) and (-x, -y). "
            "Add a column x or y."
        )
    size, motion = states.abs().max(), states.max() - states.min()
    if not motion.max() > _LEAST_MOTION * size.max():
        raise UserError(
            "The observations do not change, and a state at rest cannot identify the parameters. "
            "Give a stretch in which x, y and z move."
        )
    return dict(zip(("t", *SEEN), table.to_numpy().T.copy(), strict=True))
