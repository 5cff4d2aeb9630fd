"""From events to records. No id, file name or row number goes into one.

For n events, and the sensor numbered i, a record has:

    day                   (n,) the day of a leap year, from 0
    storm, kind           (n,) the labels: NaN for none, and the type's number or -1
    split, date, context  (n, ...) for the scores and the baselines only
    identity              (n,) likewise: a hash of time and place
    statistics            (n, sensors, 4) likewise
    present               (n, leads, sensors) which images exist
    image{i}, scale{i}    (n, leads, y, x) packed as float16, and each image's offset and factor

The first lead is the one that is trained on, and training events have no other.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from terratrain.data.random import hashed
from terratrain.errors import UserError, unknown
from terratrain.files import digest
from terratrain.task import Arrays, Plan, Record
from terratrain_tasks.storms import baselines
from terratrain_tasks.storms.catalog import SENSORS
from terratrain_tasks.storms.dates import day_of_year
from terratrain_tasks.storms.events import Events, open_events
from terratrain_tasks.storms.settings import StormData
from terratrain_tasks.storms.sevir import is_sevir
from terratrain_tasks.storms.split import (
    BETWEEN,
    SPLITS,
    TEST,
    TRAIN,
    assign,
    check_classes,
    in_period,
)

_RECORD_PIXELS = 2**20
_RECORDS_A_PIECE = 64
_MOST_TYPES = 100
_IDS_SHOWN = 3
_WITNESSES = 32


@dataclass
class Recipe:
    events: Events
    facts: dict[str, Any]

    def blocks(self, table: pd.DataFrame, leads: Sequence[int]) -> list[pd.DataFrame]:
        pixels = len(leads) * sum(height * width for height, width in self.facts["shapes"])
        size = max(_RECORD_PIXELS // pixels, 1)
        return [table.iloc[first : first + size] for first in range(0, len(table), size)]

    def records(
        self, blocks: Sequence[pd.DataFrame], leads: Sequence[int], pictured: bool = False
    ) -> Iterator[Record]:
        """`pictured` marks the first record as the one whose images are drawn."""
        for block in blocks:
            record = self._record(block, leads)
            record.arrays["pictured"] = np.array(pictured and block is blocks[0])
            yield record

    def _record(self, block: pd.DataFrame, leads: Sequence[int]) -> Record:
        arrays = {
            "day": day_of_year(block["time"]),
            "storm": block["storm"].to_numpy(np.float32),
            "kind": pd.Index(self.facts["types"]).get_indexer(block["event_type"]),
            "split": block["split"].to_numpy(),
            "date": block["time"].to_numpy("datetime64[D]").astype(np.int64),
            "identity": identities(block),
            "context": baselines.context(block),
        }
        sums, statistics, present = [], [], []
        for number, sensor in enumerate(self.facts["sensors"]):
            images = self._images(sensor, self.facts["shapes"][number], block, leads)
            with warnings.catch_warnings(action="ignore"):  # about images that are all missing
                low, high = np.nanmin(images, (2, 3)), np.nanmax(images, (2, 3))
                statistics.append(baselines.image_statistics(images[:, 0]))
            scale = np.nan_to_num(np.stack([(high + low) / 2, np.maximum(high - low, 1e-30)]))
            offset, factor = scale[..., None, None]
            arrays[f"image{number}"] = ((images - offset) / factor).astype(np.float16)
            arrays[f"scale{number}"] = scale
            present.append(np.isfinite(low))
            valid = images[:, 0][np.isfinite(images[:, 0])].astype(np.float64)
            sums.append([len(valid), valid.sum(), np.square(valid).sum()])
        arrays |= {"present": np.stack(present, -1), "statistics": np.stack(statistics, 1)}
        is_witness = np.equal.outer(self.facts["witnesses"], arrays["identity"])
        marks = is_witness @ arrays["statistics"][..., 1].astype(np.float64)  # images' spreads
        totals = {"moments": np.array(sums), "witnesses": marks}
        return Record(arrays, SPLITS[arrays["split"][0]], totals)

    def _images(
        self, sensor: str, shape: Sequence[int], block: pd.DataFrame, leads: Sequence[int]
    ) -> np.ndarray:
        if sensor not in self.events.sensors:
            return np.full((len(block), len(leads), *shape), np.nan, np.float32)
        images = self.events.images(sensor, block.index.to_numpy(), leads)
        return np.log1p(images.clip(0)) if sensor in self.facts["log_scaled"] else images


def standardized(record: Arrays, facts: dict[str, Any]) -> Arrays:
    """With its images unpacked, in standard deviations from the training split's mean."""
    record = dict(record)
    for number, (count, total, squares) in enumerate(facts["sums"]["train"]["moments"]):
        if (scale := record.pop(f"scale{number}", None)) is not None:
            mean = total / max(count, 1)
            spread = max(squares / max(count, 1) - mean**2, 0) ** 0.5 or 1
            offset, factor = scale[..., None, None]
            images = (record[f"image{number}"] * factor + (offset - mean)) / spread
            record[f"image{number}"] = images.clip(-1e4, 1e4).astype(np.float16)
    return record


def usable(table: pd.DataFrame, keep_incomplete: bool) -> pd.DataFrame:
    """In an order that ids and rows have no say in, with `problem` saying which to skip."""
    problem = table["problem"].replace("lacking a sensor" if keep_incomplete else "", "")
    if table["storm"].notna().any():
        problem = problem.mask(table["storm"].isna() & (problem == ""), "without a label")
    return table.assign(problem=problem).sort_values(["time", "lat", "lon"], kind="stable")


def skipped(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """By cause, how many events are left out, and the first few."""
    ids = table[table["problem"] != ""].groupby("problem")["id"]
    return {str(why): {"count": len(own), "ids": list(own[:_IDS_SHOWN])} for why, own in ids}


def describe_skipped(by_cause: dict[str, dict[str, Any]]) -> str:
    parts = [
        f"{about['count']:,} {why} ({', '.join(about['ids'])}"
        + (", ...)" if about["count"] > len(about["ids"]) else ")")
        for why, about in by_cause.items()
    ]
    return f"Skipped: {'; '.join(parts)}." if parts else "No event is skipped."


def identities(table: pd.DataFrame) -> np.ndarray:
    """A number for each event's time and place, by which `evaluate` knows a training event."""
    degrees = (table[name].fillna(0).mul(100).round().astype(np.int64) for name in ("lat", "lon"))
    return (hashed(table["time"].to_numpy().astype(np.int64), *degrees) >> 24).astype(np.int64)


def plan(data: StormData) -> Plan:
    if data.source is None:
        raise UserError("No data was named. Add data.source=FOLDER (SEVIR), or a NetCDF file.")
    if data.labels and is_sevir(data.source):
        raise UserError("SEVIR's labels are in its catalog. Leave out data.labels.")
    sensors = list(dict.fromkeys(data.sensors or data.variables or ())) or None
    dataset = open_events(data.source, sensors, data.period)
    events = Events(dataset, sensors, data.labels, data.target)
    for name in set(data.log_scaled) - {*SENSORS, *map(str, dataset)}:
        raise unknown("sensor in data.log_scaled", name, events.sensors)
    if not events.has_lead(data.lead):
        raise UserError(f"The source has no images {data.lead} minutes ahead. Change data.lead.")
    everything = usable(events.table, data.keep_incomplete)
    everything = everything[in_period(everything["time"], data.period)]
    table = everything[everything["problem"] == ""]
    if table.empty:
        raise UserError(f"No event is left. {describe_skipped(skipped(everything))}")
    table = table.assign(split=assign(table, data))
    if data.shuffle_labels:
        order = hashed(np.arange(len(table))).argsort()
        table = table.assign(**{c: table[c].to_numpy()[order] for c in ("storm", "event_type")})
    is_labelled = bool(table["storm"].notna().any())
    check_classes(table, is_labelled)
    everything.loc[table.index[table["split"] == BETWEEN], "problem"] = "between splits"

    train = table[table["split"] == TRAIN]
    types = train["event_type"][train["event_type"] != ""].value_counts().sort_index()
    if len(types) > _MOST_TYPES:
        raise UserError(f"There are {len(types)} storm types. Merge them to {_MOST_TYPES} at most.")
    others = {lead for lead in data.scored_leads if is_labelled and events.has_lead(lead)}
    facts = {
        "synthetic": "synthetic" in dataset.attrs,
        "sensors": events.sensors,
        "shapes": [list(events.shapes[name]) for name in events.sensors],
        "units": [dataset[name].attrs.get("units") for name in events.sensors],
        "log_scaled": [name for name in events.sensors if name in data.log_scaled],
        "leads": [data.lead, *sorted(others - {data.lead})],
        "types": list(types.index),
        "type_counts": types.tolist(),
        "storms": table.groupby("split")["storm"].sum().loc[TRAIN:].astype(int).tolist(),
        "test_from": f"{table['time'][table['split'] == TEST].min():%F %R}",
        "skipped": skipped(everything),
        "not_for_testing": identities(table[table["split"] != TEST]).tolist(),
        # A few training events, by whose images `evaluate` tells this source from another.
        "witnesses": identities(train[:: -(-len(train) // _WITNESSES)]).tolist(),
        "baselines": baselines.fit_to_catalog(train) if is_labelled else {},
        # So that the shards are made anew when a table of labels or a remote file changes.
        "state": digest([dataset.encoding.get("state"), table.drop(columns="id").values.tolist()]),
    }
    recipe, pieces = Recipe(events, facts), []
    for split in range(len(SPLITS)):
        leads = facts["leads"][: 1 if split == TRAIN else None]
        blocks = recipe.blocks(table[table["split"] == split], leads)
        pieces += [
            partial(recipe.records, blocks[n : n + _RECORDS_A_PIECE], leads, (split, n) == (1, 0))
            for n in range(0, len(blocks), _RECORDS_A_PIECE)
        ]
    return Plan(pieces, facts, lambda rows: ({name: [name] for name in SPLITS}, {}))
