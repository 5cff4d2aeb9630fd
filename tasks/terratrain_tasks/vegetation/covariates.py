"""Static maps as drivers that never change. A map of classes gives one driver for each class."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr

from terratrain.data.cube import Cube
from terratrain.data.static import meanings, static_map
from terratrain.data.units import conversion
from terratrain.errors import UserError

MOST_CLASSES = 12
_OF_CLASSES = re.compile(
    r"cover|land.?use|lulc|lccs|class|type|biome|igbp|(^|_)(lc|pft)(_|$)", re.I
)


def chosen(cube: Cube, references: Sequence[str]) -> tuple[dict[str, dict], dict[str, str]]:
    """Each driver's map, units and the class that it marks; and the files of the maps."""
    drivers: dict[str, dict] = {}
    paths = {}
    for reference in references:
        found = static_map(cube, reference)
        about = {"name": found.name, "units": found.attrs.get("units")}
        if reference != found.name:
            paths[str(found.name)] = reference
        by_class = {f"{found.name}={label}": about | {"class": label} for label in _classes(found)}
        drivers |= by_class or {str(found.name): about}
    return drivers, paths


def _classes(found: xr.DataArray) -> list[str]:
    """The commonest, or none for a quantity."""
    codes, counts = np.unique(found.values[np.isfinite(found.values)], return_counts=True)
    is_share = str(found.attrs.get("units")).lower() in ("%", "percent")
    is_named_so = _OF_CLASSES.search(str(found.name)) and not is_share and not (codes % 1).any()
    if not (is_named_so or "flag_values" in found.attrs):
        return []
    labels = {value: word for word, value in meanings(found).items()}
    commonest = np.sort(codes[np.argsort(-counts, kind="stable")[:MOST_CLASSES]])
    return [labels.get(code, f"{code:g}") for code in commonest.tolist()]


def maps(cube: Cube, drivers: dict[str, dict], paths: dict[str, str]) -> list[np.ndarray]:
    """Each driver on the cube's cells. The cube's own variable comes before a file's."""
    opened: dict[str, xr.DataArray] = {}
    found = []
    for about in drivers.values():
        name = about["name"]
        if name not in opened:
            opened[name] = _needed(cube, name, paths.get(name))
        found.append(_driver(opened[name], about))
    return found


def _needed(cube: Cube, name: str, path: str | None) -> xr.DataArray:
    if name in cube.dataset.variables:
        return static_map(cube, name)
    lacking = f"The input lacks {name}, a static map that the model needs. Add it."
    if path is None:
        raise UserError(lacking)
    try:
        return static_map(cube, path)
    except UserError as error:
        raise UserError(f"{lacking} The file that it trained on cannot stand in: {error}") from None


def _driver(found: xr.DataArray, about: dict) -> np.ndarray:
    if "class" not in about:
        return conversion(found.attrs.get("units"), about["units"], found.name)(found.values)
    label, known = about["class"], meanings(found)
    if not known and not re.fullmatch(r"-?\d+", label):
        raise UserError(
            f"The model knows the classes of {found.name!r} by name, such as {label!r}. Give it "
            "flag_values and flag_meanings."
        )
    code = known.get(label, float(label) if re.fullmatch(r"-?\d+", label) else np.nan)
    return np.where(np.isnan(found.values), np.nan, found.values == code).astype("f4")
