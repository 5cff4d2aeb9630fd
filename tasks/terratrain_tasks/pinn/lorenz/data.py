"""Observations: times, and whichever of x, y and z are known at each."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from terratrain.data.source import open_source
from terratrain.data.table import read_table
from terratrain.errors import UserError, unknown
from terratrain.task import Arrays, Plan, Record
from terratrain_tasks.pinn import queries
from terratrain_tasks.pinn.core import all_for_training
from terratrain_tasks.pinn.lorenz.settings import MOST_ROWS, STATES, LorenzData, SyntheticOrbit
from terratrain_tasks.pinn.lorenz.synthetic import observe

SEEN = tuple(f"seen_{name}" for name in STATES)  # the observed values, in a record
_COLUMNS = ("t", *STATES)
_FEWEST_VALUES = 12  # twice the unknowns: three parameters, and the state at the start
_LEAST_MOTION = 1e-6  # of the states' size


def plan(data: LorenzData) -> Plan:
    if data.source and data.synthetic != SyntheticOrbit():
        raise UserError("data.synthetic is for generated data. Drop it, or drop data.source.")
    if data.target:
        raise UserError(
            "This task fits the equations' parameters, and has no data.target. Choose the observed "
            "states with data.variables=[x,z]."
        )
    table = read_series(data.source or observe(data.synthetic))
    used = [name.lower() for name in data.variables or STATES]
    for name in set(used) - set(_COLUMNS):
        raise unknown("variable", name, STATES)
    table[[name for name in STATES if name not in used]] = np.nan
    record = observations(table, data.period)
    seen = pd.DataFrame(record)[list(SEEN)]
    facts = {
        "synthetic": table.attrs["synthetic"],
        "times": len(seen),
        "counts": seen.count().tolist(),
        "first": record["t"][0],
        "last": record["t"][-1],
        "lowest": seen.min().fillna(0).tolist(),
        "highest": seen.max().fillna(0).tolist(),
    }
    return Plan([partial(_records, record)], facts, all_for_training)


def _records(record: Arrays) -> Iterator[Record]:
    yield Record(record)


def read_series(source: Any) -> pd.DataFrame:
    """t, x, y and z from a table or a dataset, with NaN for what is missing."""
    table, is_synthetic = (_from_table if queries.is_table(source) else _from_dataset)(source)
    table = table.reindex(columns=_COLUMNS).astype(float)
    table.attrs["synthetic"] = is_synthetic
    return table


def _from_table(source: Any) -> tuple[pd.DataFrame, bool]:
    spellings = {name: queries.spellings(name) for name in (*_COLUMNS, "origin")}
    table = read_table(source, spellings, MOST_ROWS)
    if "t" not in table:
        raise UserError(f"{table.name} has no column t. Give it a header such as t,x,y,z.")
    names = [name for name in _COLUMNS if name in table]
    numbers = table.numbers(names, gaps=True)
    table.refuse(numbers[["t"]].isna(), "is not a time. Fill it in or delete the row")
    return numbers, "origin" in table and bool((table.cells["origin"] == "synthetic").any())


def _from_dataset(source: Any) -> tuple[pd.DataFrame, bool]:
    dataset = open_source(source, along_time=False)
    found = {name: v for name in _COLUMNS if (v := queries.variable(dataset, name)) is not None}
    if "t" not in found or any(v.ndim != 1 or v.dims != found["t"].dims for v in found.values()):
        raise UserError("Give t, and x, y and z along it, as series of one dimension.")
    if found["t"].size > MOST_ROWS:
        raise UserError(f"There are over {MOST_ROWS:,} times, which is the limit. Keep fewer.")
    table = pd.DataFrame({name: series.values for name, series in found.items()})
    return table, str(dataset.attrs.get("synthetic")).lower() in ("true", "1")


def observations(table: pd.DataFrame, period: tuple[float, float] | None = None) -> Arrays:
    """In order of time, if they can identify the parameters."""
    table = table.dropna(how="all", subset=STATES).drop_duplicates()
    if table["t"].isna().any() or np.isinf(table).any(axis=None):
        raise UserError("Some times are missing, or some values are infinite. Drop them.")
    table = table[table["t"].between(*period or (-np.inf, np.inf))].sort_values(list(_COLUMNS))
    states = table[list(STATES)]
    values = table.groupby("t").count().gt(0).sum(axis=None)
    if values < _FEWEST_VALUES:
        within = f" from t = {period[0]:g} to {period[1]:g}" if period else ""
        raise UserError(
            f"Too few observations to identify the parameters: {values} values of x, y and z"
            f"{within}. Give at least {_FEWEST_VALUES}."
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
