"""Which places validate. A record's group is its hexagon, and the part of it that its cells are.

Only a hexagon's core is ever scored as a new place. Its rim lies within the buffer of other
hexagons, so it trains when the hexagon does, and otherwise goes unused.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import xarray as xr

from terratrain.data.random import hashed
from terratrain.data.records import Facts, Splits
from terratrain.data.split import edge_km, hold_out, near_edge, near_others
from terratrain.data.static import meanings
from terratrain.errors import UserError
from terratrain_tasks.vegetation.settings import VegetationData

# DRAWN cells are held out one by one, at random or by a user's mask, which may leave some UNUSED.
# ENDED ones stop too soon to be scored.
CORE, RIM, DRAWN, ENDED, UNUSED = range(5)


def _is_by_cell(data: VegetationData) -> bool:
    return data.split == "random" or bool(data.split_mask)


def sides(mask: xr.DataArray) -> np.ndarray:
    """Each cell's part by a user's mask of 0 and 1, or of flags such as train and validation."""
    named = {word.lower()[:3]: value for word, value in meanings(mask).items()}
    train, held_out = named.get("tra", 0), named.get("val", named.get("tes", 1))
    if not ((mask == train).any() and (mask == held_out).any()):
        raise UserError(
            f"The split mask {mask.name!r} needs cells of {train:g}, which train, and of "
            f"{held_out:g}, which validate. Correct it, or drop data.split_mask."
        )
    return np.select([mask == train, mask == held_out], [CORE, DRAWN], UNUSED).astype("i1")


def buffer_km(data: VegetationData, level: int) -> float:
    if _is_by_cell(data):
        return 0.0
    return edge_km(level) / 3 if data.buffer_km is None else data.buffer_km


def parts(
    lat: np.ndarray,
    lon: np.ndarray,
    hexagon: np.ndarray,
    level: int,
    data: VegetationData,
    is_every_cell: bool,
) -> np.ndarray:
    """Each cell's part of its hexagon."""
    if data.split == "random":
        draws = hashed(*(np.round(degrees * 1e6).astype(np.int64) for degrees in (lat, lon)))
        return np.where(draws / 2**64 < data.validation_share, DRAWN, CORE)
    # Where only a tile is known, any place beyond the edge may have data.
    near = near_others if is_every_cell else near_edge
    return np.where(near(lat, lon, hexagon, buffer_km(data, level)), RIM, CORE)


def group(hexagon: int, part: int) -> str:
    return f"{hexagon:x}-{part}"


def split(data: VegetationData, target: str, rows: Mapping[str, int]) -> tuple[Splits, Facts]:
    if not rows:
        raise UserError(f"Every value of {target!r} is missing. Check data.target and data.period.")
    by_hexagon: Counter[str] = Counter()
    for name, count in rows.items():
        by_hexagon[name[:-2]] += count
    held_out = _held_out_hexagons(data, rows, by_hexagon)
    left_out = {name for name in rows if name[-1] == str(UNUSED)}
    if _is_by_cell(data):
        validation = [name for name in rows if name[-1] == str(DRAWN)]
        if data.split_mask and not 0 < len(validation) < len(rows) - len(left_out):
            raise UserError(f"One side of the split mask has no {target!r}. Correct the mask.")
        validation = validation if len(validation) < len(rows) else []
    else:
        validation = [f"{hexagon}-{CORE}" for hexagon in held_out]
    unused = {*validation, *(f"{hexagon}-{part}" for hexagon in held_out for part in (RIM, ENDED))}
    train = [name for name in rows if name not in unused and name not in left_out]
    level = int(next(iter(rows))[1], 16)
    facts = {
        "hexagons": list(by_hexagon),
        "held_out": validation,
        "buffer_km": buffer_km(data, level),
        "buffer_share": 1
        - sum(rows[n] for n in (*train, *validation, *left_out)) / by_hexagon.total(),
    }
    if not validation:  # a single place validates on its last years
        return {"train": train, "validation": train}, facts
    return {"train": train, "validation": validation, "evaluation": train}, facts


def _held_out_hexagons(
    data: VegetationData, rows: Mapping[str, int], by_hexagon: Counter[str]
) -> list[str]:
    has_ended = all(name.endswith(f"-{ENDED}") for name in rows)
    if _is_by_cell(data) or len(by_hexagon) == 1 or has_ended:
        return []
    with_core = {name: count for name, count in by_hexagon.items() if f"{name}-{CORE}" in rows}
    if not with_core:
        raise UserError(
            "Every cell lies within the buffer of another hexagon. Lower data.buffer_km, or "
            "lower data.hexagon_level for larger hexagons."
        )
    share = data.validation_share * by_hexagon.total() / sum(with_core.values())
    return hold_out(with_core, share).get("validation", list(with_core))
