"""Maps of one grid, in their true proportions and in one piece across the date line."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator
from scipy.ndimage import distance_transform_cdt

from terratrain.data.axes import wrap_longitude

_MOST_DRAWN = 640  # cells along a side

Key = Mapping[int, tuple[Any, str]]  # each value's colour and meaning


class Canvas:
    def __init__(self, lat: np.ndarray, lon: np.ndarray, valid: np.ndarray) -> None:
        """Positions are [row, column], and stations make one row."""
        valid = valid.reshape(lat.shape)
        used = np.unique(wrap_longitude(lon[valid]))
        gaps = np.diff(used, prepend=used[-1] - 360)
        widest = gaps.argmax() if gaps.max() > 2 * gaps[0] else 0
        edge = used[widest] - gaps[widest] / 2
        lon = (lon - edge) % 360 + edge
        cells = np.arange(lat.size).reshape(lat.shape)
        if (lon == lon[0]).all():
            cells = cells[:, lon[0].argsort()]
        if min(cells.shape) > 1:
            stride = -(-max(cells.shape) // _MOST_DRAWN)
            cells = cells[::stride, ::stride]
        self._cells, self._x, self._y = cells, lon.ravel()[cells], lat.ravel()[cells]
        jumps = [np.abs(np.diff(self._x, axis=axis)).max(initial=0) for axis in (0, 1)]
        self._is_regular = (self._x == self._x[0]).all()
        self._is_mesh = min(cells.shape) > 1 and (self._is_regular or np.max(jumps) < 180)
        self._limits = []
        for values, count in ((lon[valid], lat.shape[1]), (lat[valid], lat.shape[0])):
            margin = (np.ptp(values) or 1) * max(0.02, 0.7 / count if self._is_mesh else 0.1)
            self._limits.append((values.min() - margin, values.max() + margin))
        self._stretch = 1 / np.cos(np.radians(np.clip(np.mean(self._limits[1]), -75, 75)))
        width, height = np.ptp(self._limits, axis=1)
        self.aspect = float(np.clip(self._stretch * height / width, 0.3, 1.2))  # of its panel

    def field(self, axes: Axes, values: np.ndarray, title: str, **style: Any) -> ScalarMappable:
        shown = values.ravel()[self._cells]
        if not self._is_mesh:
            size = float(np.clip(20_000 / shown.size, 1, 80))
            drawn: ScalarMappable = axes.scatter(self._x, self._y, size, shown.ravel(), **style)
        elif self._is_regular:
            drawn = axes.pcolorfast(_edges(self._x[0]), _edges(self._y[:, 0]), shown, **style)
        else:
            drawn = axes.pcolormesh(self._x, self._y, shown, **style)
        axes.set(xlim=self._limits[0], ylim=self._limits[1], aspect=self._stretch)
        axes.set_title(title, fontsize=10, y=1)
        axes.tick_params(labelsize=8)
        for axis, sides in ((axes.xaxis, "WE"), (axes.yaxis, "SN")):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 3, 5, 6, 10]))
            axis.set_major_formatter(FuncFormatter(lambda at, _, sides=sides: _degrees(at, sides)))
        return drawn

    def classes(self, axes: Axes, values: np.ndarray, title: str, key: Key) -> list[Patch]:
        """Gives the entries for a legend."""
        numbers = sorted(key)
        ranks = np.where(np.isnan(values), np.nan, np.searchsorted(numbers, values))
        colours = ListedColormap([key[number][0] for number in numbers])
        self.field(axes, ranks, title, cmap=colours, vmin=-0.5, vmax=len(numbers) - 0.5)
        return [Patch(color=key[number][0], label=key[number][1]) for number in numbers]

    def number(self, axes: Axes, values: np.ndarray, numbers: list[int]) -> None:
        """Write each class's number where it is widest."""
        shown = values.ravel()[self._cells]
        box = {"boxstyle": "round,pad=0.12", "fc": "white", "ec": "none", "alpha": 0.75}
        centred: dict[str, Any] = {"ha": "center", "va": "center", "textcoords": "offset points"}
        beside = (0, 0 if self._is_mesh else 9)  # a station's number would hide it
        for number in numbers:
            depth = distance_transform_cdt(np.pad(shown == number, 1))[1:-1, 1:-1]
            if depth.any():
                deepest = np.flatnonzero(depth == depth.max())
                x, y = (axis.flat[deepest[len(deepest) // 2]] for axis in (self._x, self._y))
                axes.annotate(str(number), (x, y), beside, fontsize=7, bbox=box, **centred)


def _edges(centres: np.ndarray) -> np.ndarray:
    beyond = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (beyond[1:] + beyond[:-1]) / 2


def _degrees(at: float, sides: str) -> str:
    at = float(wrap_longitude(np.array(at)))
    return f"{abs(at):g}°{sides[at > 0] * (abs(at) % 180 > 0)}"
