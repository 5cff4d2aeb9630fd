"""A figure as files: PNG, PDF, and the numbers that it shows as CSV."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.collections import Collection, PathCollection, QuadMesh
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.quiver import Quiver
from matplotlib.ticker import FixedLocator

from terratrain.data.write import csv_text
from terratrain.environment import folder_in_home
from terratrain.errors import UserError
from terratrain.files import atomic

Columns = dict[str, Any]


def output_folder(wanted: str | Path | None, name: str) -> Path:
    folder = Path(wanted).expanduser().absolute() if wanted else folder_in_home("reports") / name
    if any(place.is_file() for place in (folder, *folder.parents)):
        raise UserError(f"The output is a folder, and {folder} cannot be one. Name another.")
    return folder


def save_figure(figure: Figure, folder: Path, name: str) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    pictures = [folder / f"{name}.{kind}" for kind in ("png", "pdf")]
    for mesh in figure.findobj(QuadMesh):
        mesh.set_rasterized(True)  # or a PDF holds a shape for each cell
    for path in pictures:
        with atomic(path) as draft, rc_context({"pdf.fonttype": 42}):  # as journals ask
            figure.savefig(draft, format=path.suffix[1:], dpi=200)
    return [*pictures, save_table(numbers(figure), folder / f"{name}.csv")]


def save_table(table: pd.DataFrame, path: Path) -> Path:
    return save_bytes(csv_text(table).encode(), path)


def save_bytes(content: bytes, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft:
        draft.write_bytes(content)
    return path


def numbers(figure: Figure) -> pd.DataFrame:
    """A row for each point, bar, cell or corner that is drawn. So any task's figures have them."""
    parts = []
    panels = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    for panel, axes in enumerate(panels, 1):
        title = axes.get_title() or axes.get_title("left") or axes.get_ylabel() or axes.get_xlabel()
        numbered: dict[int, int] = {}
        for artist, columns in _drawn(axes):
            number = numbered.setdefault(id(artist), len(numbered) + 1)
            label = artist.get_label() or "_"
            series = str(number) if label.startswith("_") else label
            part = pd.DataFrame({"panel": panel, "title": title, "series": series} | columns)
            names = {f"{at}_name": _names(getattr(axes, f"{at}axis"), part[at]) for at in "xy"}
            parts.append(part.assign(**names))
    if not parts:
        return pd.DataFrame(columns=["panel", "title", "series", "mark", "x", "y"])
    return pd.concat(parts).dropna(subset=["x", "y"], how="all").dropna(axis=1, how="all")


def _drawn(axes: Axes) -> Iterator[tuple[Any, Columns]]:
    for bars in axes.containers:
        if isinstance(bars, BarContainer):
            x, y = np.reshape([bar.get_center() for bar in bars], (-1, 2)).T
            ends = (
                {"x": bars.datavalues}
                if bars.orientation == "horizontal"
                else {"y": bars.datavalues}
            )
            yield bars, {"mark": "bar", "x": x, "y": y} | ends
    for artist in (*axes.lines, *axes.collections, *axes.images):
        yield from ((artist, columns) for columns in _columns(artist, axes))


def _columns(artist: Artist, axes: Axes) -> Iterator[Columns]:
    if isinstance(artist, Line2D):
        points = _floats(artist.get_xydata())
        # A rule across the whole panel has only one coordinate in the data's units.
        points[:, ~np.array(artist.get_transform().contains_branch_separately(axes.transData))] = (
            np.nan
        )
        yield _placed("line", points)
    elif isinstance(artist, Quiver):
        yield _placed("arrow", artist.XY) | {"dx": artist.U, "dy": artist.V}
    elif isinstance(artist, PathCollection):
        values = artist.get_array()
        yield _placed("point", artist.get_offsets()) | (
            {} if values is None else {"value": _floats(values)}
        )
    elif isinstance(artist, QuadMesh):
        corners = _floats(artist.get_coordinates())
        if _floats(artist.get_array()).size != corners.size // 2:  # values of cells, not of corners
            corners = (corners[1:, 1:] + corners[:-1, :-1]) / 2
        yield _cells(corners, artist.get_array())
    elif isinstance(artist, AxesImage):
        left, right, bottom, top = artist.get_extent()
        rows, columns = artist.get_size()
        up = np.linspace(bottom, top, 2 * rows + 1)[1::2][:: 1 if artist.origin == "lower" else -1]
        across = np.linspace(left, right, 2 * columns + 1)[1::2]
        yield _cells(np.stack(np.meshgrid(across, up), -1), artist.get_array())
    elif isinstance(artist, Collection):  # bands, error bars, contours and polygons
        for number, path in enumerate(artist.get_paths(), 1):
            yield _placed("outline", path.vertices) | {"part": number}


def _floats(values: Any) -> np.ndarray:
    return np.ma.masked_array(values, dtype=float, copy=True).filled(np.nan)


def _placed(mark: str, points: Any) -> Columns:
    x, y = _floats(points).reshape(-1, 2).T
    return {"mark": mark, "x": x, "y": y}


def _cells(centres: np.ndarray, values: Any) -> Columns:
    bands = _floats(values).reshape(centres.size // 2, -1).T
    names = ["value"] if len(bands) == 1 else ["red", "green", "blue", "alpha"]
    return _placed("cell", centres) | dict(zip(names, bands, strict=False))


def _names(axis: Axis, places: pd.Series) -> pd.Series | None:
    """The nearest tick's label, along an axis of categories."""
    labels = {
        tick: text.get_text()
        for tick, text in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
    }
    is_named = isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator)
    if not is_named or list(labels) != list(range(len(labels))):
        return None
    return places.round().map(labels)
