"""A stand-in for SEVIR, in its layout.

Every event has drifting clouds. It is a storm when three cues meet, each seen by other sensors:
water vapour warmer than the window channel at the cloud's top, a strong core on the radar, and a
rough top in visible light. The cues grow over the two hours before the event, and the core's
shape sets the type.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import h5py
import numpy as np
import pandas as pd
from pydantic import Field

from terratrain.errors import UserError
from terratrain.files import atomic
from terratrain_tasks.storms.sevir import CATALOG, SCALES, VIL_MISSING

_RATIOS = {"ir069": 1, "ir107": 1, "vil": 2, "vis": 4}
_MONTHS_A_FILE = {"ir069": 4, "ir107": 4, "vil": 6, "vis": 3}
_MARKER = "SYNTHETIC.txt"
_MOST_BYTES = 10**12
_FIRST_DAY, _DAYS = pd.Timestamp("2017-01-01"), 3 * 365
_SEASON = (4, 9)  # months
# Dealt to each 20 events in a row, so that every period has these shares: a fifth has all cues.
# One cue then allows an F1 of 0.47, and two of 0.67.
_DECK = 4 * ["111", "011", "101", "110"] + ["100", "010", "001", "000"]
# Each type's count among 851 of SEVIR's storms, and its core's strength, radius and elongation.
_TYPES = {
    "Thunderstorm Wind": (368, 45, 0.06, 2.5),
    "Hail": (281, 45, 0.06, 1),
    "Tornado": (56, 45, 0.11, 1),
    "Flash Flood": (50, 45, 0.11, 2.5),
    "Flood": (48, 12, 0.11, 2.5),
    "Funnel Cloud": (28, 12, 0.06, 1),
    "Heavy Rain": (13, 12, 0.11, 1),
    "Lightning": (7, 12, 0.06, 2.5),
}
_FEW_EVENTS = 200
_RIPPLES = 8  # across the image, on a rough top
_CORE_SCATTER = 0.15  # of each logarithm, so that the types overlap


@dataclass
class SyntheticSevir:
    events: Annotated[int, Field(ge=1, le=100_000)] = 2000
    size: Annotated[int, Field(ge=8, le=192)] = 8  # of the infrared images; SEVIR's is 192
    frames: Literal[9, 49] = 49  # over four hours
    seasonal: bool = False  # a fourth cue: storms occur from April to September only
    telling_names: bool = False  # as in SEVIR, where ids and file names give the label away
    flaws: bool = True  # repeated ids, events that lack a sensor, and gaps in the radar
    seed: Annotated[int, Field(ge=0)] = 0


def _events(settings: SyntheticSevir, random: np.random.Generator) -> pd.DataFrame:
    count = settings.events
    minutes = np.sort(random.choice(_DAYS * 24 * 60, count, replace=False))
    times = _FIRST_DAY + pd.to_timedelta(minutes, "min")
    deck = _DECK + 10 * ["111"] if settings.seasonal else _DECK
    cues = np.concatenate([random.permutation(deck) for _ in range(0, count, len(deck))])[:count]
    if count < _FEW_EVENTS:  # every fifth is a storm, so that a split of five has both classes
        others = np.resize(random.permutation([one for one in deck if one != "111"]), count)
        cues = np.where(np.arange(count) % 5 == 4, "111", others)
    in_season = (times.month >= _SEASON[0]) & (times.month <= _SEASON[1])
    storm = (cues == "111") & (in_season | (not settings.seasonal))
    shares = np.array([about[0] for about in _TYPES.values()])
    # A core has its shape whether or not a storm comes of it.
    core = random.choice(list(_TYPES), count, p=shares / shares.sum())
    named_storm = storm if settings.telling_names else random.permutation(storm)
    numbers = 700_000 + random.permutation(count)
    ids = np.where(named_storm, [f"S{n}" for n in numbers], [f"R{n:014d}" for n in numbers])
    lat, lon = random.uniform(26, 45, count).round(4), random.uniform(-120, -75, count).round(4)
    events = {
        "id": ids,
        "time_utc": times,
        "episode_id": pd.Series(100_000 + minutes // (36 * 60), dtype="Int64").where(storm),
        "event_id": pd.Series(numbers, dtype="Int64").where(storm),
        "event_type": np.where(storm, core, ""),
        "llcrnrlat": lat,
        "llcrnrlon": lon,
        "urcrnrlat": (lat + 3.4).round(4),
        "urcrnrlon": (lon + 4.2).round(4),
        "cues": cues,
        "core": core,
        "files": np.where(named_storm, "STORMEVENTS", "RANDOMEVENTS"),
    }
    return pd.DataFrame(events)


class _Scene:
    """One event's weather, on the unit square. Images are (y, x, frame)."""

    def __init__(self, event: Any, offsets: np.ndarray, random: np.random.Generator) -> None:
        self.random = random
        growth = np.clip(1 + offsets / 120, 0, 1).astype(np.float32)
        self.vapour, self.core, self.rough = (growth * int(cue) for cue in event.cues)
        starts = np.vstack([random.uniform(0.3, 0.7, 2), random.uniform(0, 1, (3, 2))])
        drift = random.normal(0, 0.06, (2, 1)) * offsets / 120
        self.centres = (starts[..., None] + drift).astype(np.float32)  # the first is the cell's
        self.radii = random.uniform([0.17, 0.08, 0.08, 0.08], [0.22, 0.15, 0.15, 0.15])
        self.depths = np.array([1, *random.uniform(0.1, 0.4, 3)], np.float32)
        self.warmth = random.normal(0, 2)
        self.shape = _TYPES[event.core][1:] * random.lognormal(0, _CORE_SCATTER, 3)

    def _noise(self, like: np.ndarray, spread: float) -> np.ndarray:
        return (self.random.random(like.shape, np.float32) - 0.5) * (spread * 12**0.5)

    def image(self, sensor: str, side: int) -> np.ndarray:
        pixels = (np.arange(side, dtype=np.float32)[:, None] + 0.5) / side
        distances = pixels - self.centres[:, :, None]  # (cloud, axis, pixel, frame)
        bells = np.exp(-0.5 * (distances / self.radii.astype(np.float32)[:, None, None, None]) ** 2)
        cell, *others = (
            depth * y[:, None] * x for depth, (y, x) in zip(self.depths, bells, strict=True)
        )
        cloud = np.minimum(sum(others, cell), 1)
        y, x = distances[0, 0][:, None], distances[0, 1]
        if sensor == "vil":
            strength, radius, elongation = self.shape.tolist()
            core = np.exp(-0.5 * (x**2 / elongation + y**2 * elongation) / radius**2)
            vil = (cloud**2 + strength * self.core * core) * (1 + self._noise(cloud, 0.1))
            counts = np.where(vil > 0.18, 83.9 + 38.9 * np.log(vil + 1e-6), 2 + 90.66 * vil)
            return counts.round().clip(0, VIL_MISSING - 1).astype(np.uint8)
        if sensor == "vis":
            ripple = np.sin(2 * np.pi * _RIPPLES * pixels)
            waves = 0.35 * self.rough * ripple[:, None] * ripple
            values = 0.1 + 0.6 * cloud + waves * cell + self._noise(cloud, 0.02)
        elif sensor == "ir107":
            values = 15 + self.warmth - 65 * cloud + self._noise(cloud, 1.5)
        else:
            values = -30 + self.warmth - 26 * cloud + 18 * self.vapour * cell
            values += self._noise(cloud, 1)
        return (values / SCALES[sensor]).round().astype(np.int16)


def _catalog(settings: SyntheticSevir, random: np.random.Generator) -> pd.DataFrame:
    """Each sensor has its own file boundaries, and its own order within a file."""
    events = _events(settings, random)
    rows = events.merge(pd.Series(list(_RATIOS), name="img_type"), "cross")
    if settings.flaws:
        luck = random.random(len(rows))
        rows = pd.concat([rows[luck > 0.005], rows[luck > 0.998]])
    rows = rows.iloc[random.permutation(len(rows))].reset_index(drop=True)
    rows["file_name"] = list(_file_names(rows))
    rows["file_index"] = rows.groupby("file_name").cumcount()
    offsets = np.linspace(-120, 120, settings.frames).astype(int)
    shifted = [":".join(map(str, offsets + shift)) for shift in range(-2, 3)]
    side = settings.size * rows["img_type"].map(_RATIOS)
    return rows.assign(
        minute_offsets=random.choice(shifted, len(rows)),
        proj="+proj=laea +lat_0=38 +lon_0=-98 +units=m +a=6370997.0 +ellps=sphere",
        **dict.fromkeys(("size_x", "size_y"), side),
        **dict.fromkeys(("height_m", "width_m"), 384_000.0),
    )


def _file_names(rows: pd.DataFrame) -> Iterator[str]:
    for sensor, time, kind in zip(rows["img_type"], rows["time_utc"], rows["files"], strict=True):
        months = _MONTHS_A_FILE[sensor]
        first = (time.month - 1) // months * months + 1
        last = first + months - 1
        days = f"{first:02d}01_{last:02d}{pd.Timestamp(time.year, last, 1).days_in_month}"
        yield f"{sensor}/{time.year}/SEVIR_{sensor.upper()}_{kind}_{time.year}_{days}.h5"


def _new_file(stack: ExitStack, path: Path, rows: pd.DataFrame, frames: int) -> h5py.Dataset:
    path.parent.mkdir(parents=True, exist_ok=True)
    file = stack.enter_context(h5py.File(path, "w"))
    file.attrs["synthetic"] = "true"
    file["id"] = rows["id"].to_numpy("S")
    sensor, side = rows["img_type"].iloc[0], rows["size_x"].iloc[0]
    stored_as = np.uint8 if sensor == "vil" else np.int16
    return file.create_dataset(sensor, (len(rows), side, side, frames), stored_as)


def write_synthetic(folder: Path, settings: SyntheticSevir) -> None:
    is_ours = (folder / _MARKER).exists() or (folder.is_dir() and not any(folder.iterdir()))
    if folder.exists() and not is_ours:
        raise UserError(f"{folder} exists, and is not synthetic data. Name a new folder.")
    if (size := 40 * settings.size**2 * settings.frames * settings.events) > _MOST_BYTES:
        raise UserError(f"That would take {size / 1e9:,.0f} GB. Lower events or size.")
    random = np.random.default_rng(settings.seed)
    rows = _catalog(settings, random)
    offsets, ranges = np.linspace(-120, 120, settings.frames), np.zeros((len(rows), 3))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with atomic(folder) as draft, ExitStack() as stack:
        arrays = {
            name: _new_file(stack, draft / str(name), own, settings.frames)
            for name, own in rows.groupby("file_name")
        }
        event = None
        for row in rows.sort_values("time_utc", kind="stable").itertuples():
            if row.id != event:
                event, scene = row.id, _Scene(row, offsets, random)
            image, missing = scene.image(row.img_type, row.size_x), 0.0
            ranges[row.Index, :2] = image.min(), image.max()
            if row.img_type == "vil" and settings.flaws and random.random() < 0.1:
                image[: row.size_x // 4, : row.size_x // 4], missing = VIL_MISSING, 1 / 16
            arrays[row.file_name][row.file_index], ranges[row.Index, 2] = image, missing
        rows[["data_min", "data_max", "pct_missing"]] = ranges
        first = ["id", "file_name", "file_index", "img_type", "time_utc", "minute_offsets"]
        others = rows.columns.drop([*first, "cues", "core", "files"])
        rows[[*first, *others]].to_csv(draft / CATALOG, index=False)
        (draft / _MARKER).write_text(f"Synthetic data from terratrain: {settings}\n")
