"""Pictures of the biomes, of their shift and of its noise."""

import calendar
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from terratrain.style import BLUE, INK, labelled
from terratrain.task import Arrays
from terratrain_tasks.biomes import koppen, wording
from terratrain_tasks.biomes.canvas import Canvas, Key
from terratrain_tasks.biomes.legend import Legend
from terratrain_tasks.biomes.maps import NOVELTY, biomes_in
from terratrain_tasks.biomes.units import MILLIMETRES, PRECIPITATION

PALE, ORANGE, RED = "#e3e5e9", "#f0b254", "#b5222e"
_MOST_IN_A_LEGEND, _CLIMOGRAPHS_A_PAGE, _MOST_CLIMOGRAPHS = 72, 48, 480
_GAP_INCHES = 1.0
_KOPPEN_COLOURS = {"A": "Blues_r", "B": "YlOrRd_r", "C": "YlGn", "D": "BuPu", "E": "Greys"}
_SHIFTS = {
    -1: (BLUE, "climate changed, biome kept"),
    0: (PALE, "the same"),
    1: (ORANGE, "within noise"),
    2: (RED, "significant"),
}
_NOVELTY = {n: (c, NOVELTY[n].replace("_", " ")) for n, c in enumerate((PALE, BLUE, RED))}


class Plots:
    def __init__(self, canvas: Canvas, maps: Arrays, legend: Legend, facts: dict[str, Any]) -> None:
        self.canvas, self.maps, self.legend, self.facts = canvas, maps, legend, facts

    def _panels(
        self, title: str, grid: tuple[int, int], size: tuple[float, float], below: float = 0
    ) -> tuple[Figure, np.ndarray]:
        """Panels of a size in inches. An automatic layout would take longer than the clustering."""
        (rows, columns), gap = grid, _GAP_INCHES
        width, height = columns * (size[0] + gap) + 0.5, rows * (size[1] + gap) + 0.5 + below
        figure = Figure(figsize=(width, height))
        title = labelled(title, self.facts["synthetic"])
        figure.suptitle(title, y=1 - 0.12 / height, parse_math=False)
        margins = 0.75 / width, (0.55 + below) / height, 1 - 0.75 / width, 1 - 0.8 / height
        figure.subplots_adjust(*margins, wspace=gap / size[0], hspace=gap / size[1])
        return figure, figure.subplots(rows, columns, squeeze=False)

    def _map_size(self, width: float) -> tuple[float, float]:
        width /= max(1, self.canvas.aspect / 0.7)
        return max(width, 4.2), width * self.canvas.aspect

    def colour(self, biome: int) -> np.ndarray:
        """From its number alone. Wetter is darker, and the other variables run from blue to red."""
        classes, ks, kinds = self.legend.decode(biome).tolist(), self.legend.k, self.facts["kinds"]
        depth = 0.5
        if len(ks) > 1:
            shading = kinds.index(PRECIPITATION) if PRECIPITATION in kinds else 0
            depth = (classes.pop(shading) + 0.5) / ks.pop(shading)
        place = sum(classes) + (np.ravel_multi_index(classes, ks) + 0.5) / math.prod(ks)
        hue = np.array(colormaps["turbo"](0.03 + 0.94 * place / (sum(ks) - len(ks) + 1))[:3])
        return hue + (1 - 2 * depth) * 0.8 * (1 - hue if depth < 0.5 else 0.75 * hue)

    def _biome_key(self, *names: str) -> Key:
        return {
            biome: (self.colour(biome), f"{biome}  {wording.name(self.legend, self.facts, biome)}")
            for biome in biomes_in(*(self.maps[name] for name in names))
        }

    def _biome_map(self, axes: Axes, name: str, title: str, key: Key) -> list[Patch]:
        entries = self.canvas.classes(axes, self.maps[name], title, key)
        self.canvas.number(axes, self.maps[name], list(key)[:_MOST_IN_A_LEGEND])
        return entries

    def _with_legend(
        self, title: str, grid: tuple[int, int], size: tuple[float, float], key: Key
    ) -> tuple[Figure, np.ndarray]:
        """With the biomes' legend below the panels."""
        entries = [Patch(color=colour, label=_plain(label)) for colour, label in key.values()]
        if len(entries) > _MOST_IN_A_LEGEND:
            entries[_MOST_IN_A_LEGEND - 1 :] = [Patch(color="none", label="and others")]
        widest = 0.6 + 0.062 * max(len(label) for _, label in key.values())
        columns = max(1, int(grid[1] * (size[0] + _GAP_INCHES) / widest))
        figure, panels = self._panels(title, grid, size, 0.17 * -(-len(entries) // columns))
        figure.legend(handles=entries, loc="lower center", ncols=columns, fontsize=8, frameon=False)
        return figure, panels

    def _flags(self, axes: Axes, values: np.ndarray, title: str, key: Key) -> None:
        entries = self.canvas.classes(axes, values, title, key)
        style: dict[str, Any] = {"fontsize": 8, "frameon": False, "ncols": 10, "handlelength": 1}
        style |= {"columnspacing": 0.8, "borderaxespad": 1.8}
        axes.legend(handles=entries, loc="upper center", bbox_to_anchor=(0.5, 0), **style)

    def _shares(self, axes: Axes, values: np.ndarray, title: str, **style: Any) -> None:
        drawn = self.canvas.field(axes, values, title, **style or {"cmap": "OrRd", "clim": (0, 1)})
        bar = axes.figure.colorbar(drawn, axes.inset_axes((1.015, 0, 0.025, 1)), format="%g")
        bar.ax.tick_params(labelsize=8)
        bar.minorticks_off()

    def biomes(self, title: str, beside: str = "") -> Figure:
        """`beside` may be the map "novel", or one of shares."""
        key, size = self._biome_key("biome"), self._map_size(6 if beside else 10)
        figure, panels = self._with_legend(title, (1, 1 + bool(beside)), size, key)
        self._biome_map(panels[0, 0], "biome", "", key)
        if beside == "novel":
            self._flags(panels[0, 1], self.maps[beside], "Novel climates", _NOVELTY)
        elif beside:
            self._shares(panels[0, 1], self.maps[beside], beside.capitalize())
        return figure

    def classes(self) -> Figure:
        names = [name for name in ("biome", "compare_biome") if name in self.maps]
        grid = len(self.legend.k), len(names)
        title = f"The classes, with their means in {self.facts['periods'][0]}"
        figure, panels = self._panels(title, grid, self._map_size(5))
        for column, name in enumerate(names):
            gaps = np.isnan(self.maps[name])
            classes = self.legend.decode(np.where(gaps, 1, self.maps[name]))
            for row, k in enumerate(self.legend.k):
                means = self.legend.class_normals[row, :k].mean(1).tolist()
                scale = colormaps["YlGnBu" if self.facts["units"][row] == MILLIMETRES else "plasma"]
                key = {n: (scale((n + 0.5) / k), f"{n + 1}: {means[n]:.3g}") for n in range(k)}
                title = f"{self._with_units(row)}, {self.facts['periods'][column]}"
                self._flags(
                    panels[row, column], np.where(gaps, np.nan, classes[:, row]), title, key
                )
        return figure

    def _with_units(self, variable: int) -> str:
        name, units = self.facts["variables"][variable], self.facts["units"][variable]
        return _plain(f"{name} ({units})" if units else name)

    def scan(self, table: pd.DataFrame) -> Figure:
        figure, panels = self._panels(
            "The scan over k. Rings mark the k in use", (1, 3), (3.3, 2.6)
        )
        scores = ("silhouette", "calinski_harabasz", "variance_explained")
        for axes, score in zip(panels[0], scores, strict=True):
            for name, rows in table.groupby("variable", sort=False):
                (line,) = axes.plot(rows["k"], rows[score], ".-", label=_plain(str(name)))
                chosen = rows[rows["chosen"]]
                axes.plot(chosen["k"], chosen[score], "o", ms=11, mfc="none", c=line.get_color())
            axes.set(title=score.replace("_", " "), xlabel="k")
            axes.xaxis.get_major_locator().set_params(integer=True)
        panels[0, -1].legend(frameon=False)
        return figure

    def climographs(self, biomes: list[int]) -> dict[str, Figure]:
        """Variables in the same units share a scale, and a page has two scales."""
        units = self.facts["units"]
        pages: dict[str, Figure] = {}
        scales = [[v for v, own in enumerate(units) if own == u] for u in dict.fromkeys(units)]
        for first in range(0, min(len(biomes), _MOST_CLIMOGRAPHS), _CLIMOGRAPHS_A_PAGE):
            for pair in range(0, len(scales), 2):
                name = f"climographs_{len(pages) + 1}" if pages else "climographs"
                some = biomes[first : first + _CLIMOGRAPHS_A_PAGE]
                pages[name] = self._climographs(some, scales[pair : pair + 2])
        return pages

    def _climographs(self, biomes: list[int], scales: list[list[int]]) -> Figure:
        """A row of biomes shares its axes, which draws many times faster than axes for each."""
        normals = np.array([self.legend.normals(biome) for biome in biomes])
        across, months = min(len(biomes), 6), np.array(self.facts["seasons"])
        rows, width = -(-len(biomes) // across), 14
        title = "Climographs"
        title += ", with southern years turned by half" * self.facts["has_turned"]
        figure, panels = self._panels(title, (rows, 1), (max(2.1 * across, 6), 1.3), 0.2)
        entries = {}
        for row, left in enumerate(panels[:, 0]):
            own = slice(row * across, (row + 1) * across)
            at = width * np.arange(len(biomes[own]))[:, None] + months
            for side, scale in enumerate(scales):
                axes = left.twinx() if side else left
                for variable in scale:
                    values, colour = normals[own, variable], f"C{variable % 10}"
                    if self.facts["units"][variable] == MILLIMETRES:
                        axes.vlines(at.ravel(), 0, values.ravel(), colour, lw=6, alpha=0.5)
                    else:
                        axes.plot(at.T, values.T, ".-", color=colour, ms=3)
                    label = f"{self._with_units(variable)}, {('left', 'right')[side]}"
                    entries[variable] = Patch(color=colour, label=label)
                low, high = normals[:, scale].min(), normals[:, scale].max()
                margin = 0.05 * (high - low) or 1
                is_rain = self.facts["units"][scale[0]] == MILLIMETRES
                axes.set_ylim(0 if is_rain else low - margin, high + margin)
                axes.tick_params(labelsize=8)
            ticks = at[:, :: max(1, len(months) // 2)].ravel()
            left.set_xticks(ticks, [calendar.month_abbr[tick % width + 1] for tick in ticks])
            left.set_xlim(-1.5, width * across - 1.5)
            for start, biome in zip(at[:, 0] - months[0], biomes[own], strict=True):
                words = wording.name(self.legend, self.facts, biome).split(", ")
                text = _plain(f"{biome}  {words[0]}\n{', '.join(words[1:3])}".strip())
                where = left.get_xaxis_transform()
                left.text(start + 0.8, 1.05, text, transform=where, fontsize=8)
                left.plot(
                    start - 0.3, 1.12, "s", c=self.colour(biome), transform=where, clip_on=False
                )
                left.axvline(start + width - 1.5, color=INK, lw=0.6)
        figure.legend(handles=entries.values(), loc="lower center", ncols=4, frameon=False)
        return figure

    def koppen(self, shared: pd.DataFrame, comparison: pd.DataFrame) -> Figure:
        width, height = self._map_size(6)
        title = f"The biomes beside the Koppen-Geiger classes, {self.facts['periods'][0]}"
        figure, panels = self._panels(title, (2, 2), (width, max(height, 3.3)))
        self._biome_map(panels[0, 0], "biome", "Biomes", self._biome_key("biome"))
        key = {}
        for code in biomes_in(self.maps["koppen"]):
            name = koppen.CLASSES[code - 1]
            family = [other for other in koppen.CLASSES if other[0] == name[0]]
            shade = 0.15 + 0.75 * (family.index(name) + 0.5) / len(family)
            key[code] = colormaps[_KOPPEN_COLOURS[name[0]]](shade), name
        self._flags(panels[0, 1], self.maps["koppen"], "Koppen-Geiger", key)
        table = 100 * shared.set_index("biome").T
        title = "Shared area (%)"
        _matrix(panels[1, 0], table.where(table > 0), title, cmap="YlGnBu", vmin=0)
        panels[1, 0].set_xlabel("biome")
        scores = comparison.set_index("scheme")[["variance_explained", "ami_koppen"]]
        scores.index = [
            f"{row.scheme.replace('_', ' ')}\n{row.classes} classes"
            for row in comparison.itertuples()
        ]
        scores.columns = ["variance explained", "adjusted mutual information with Koppen"]
        scores.plot.bar(ax=panels[1, 1], color=[BLUE, ORANGE], rot=0, ylim=(0, 1.25), fontsize=8)
        panels[1, 1].legend(frameon=False, fontsize=8, loc="upper left")
        return figure

    def shift(self, metrics: dict[str, float]) -> Figure:
        first, second = self.facts["periods"]
        key = self._biome_key("biome", "compare_biome", "compare_fixed_biome")
        title = f"The shift from {first} to {second}"
        figure, panels = self._with_legend(title, (3, 2), self._map_size(5.6), key)
        self._biome_map(panels[0, 0], "biome", first, key)
        self._flags(panels[0, 1], self.maps["novel"], f"Novel climates in {second}", _NOVELTY)
        for row, kind, how in (
            (1, "", "clustered anew and matched"),
            (2, "fixed_", "fixed centroids"),
        ):
            self._biome_map(panels[row, 0], f"compare_{kind}biome", f"{second}, {how}", key)
            names = f"{kind}shift", f"significant_{kind}shift"
            shifted, significant = (metrics[f"{name}_fraction"] for name in names)
            title = f"{shifted:.1%} shifted, and {significant:.1%} by more than noise"
            shift = self.maps[names[0]] + self.maps[names[1]]
            shift = np.where(shift == 0, -self.maps["significant_change"], shift)
            self._flags(panels[row, 1], shift, title, _SHIFTS)
        return figure

    def matching(self, correlations: dict[str, tuple[pd.DataFrame, pd.DataFrame]]) -> Figure:
        first, second = self.facts["periods"]
        title = f"Correlation of the classes of {first} (rows) and {second} (columns)"
        figure, panels = self._panels(title, (2, len(correlations)), (3, 3))
        for (name, (clustered, matched)), (above, below) in zip(
            correlations.items(), panels.T, strict=True
        ):
            style = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}
            _matrix(above, clustered, f"{_plain(name)}, as clustered", **style)
            _matrix(below, matched, f"{_plain(name)}, matched and sorted", **style)
        return figure

    def noise(self, null: np.ndarray, metrics: dict[str, float]) -> Figure:
        figure, panels = self._panels("The shift against noise", (2, 2), self._map_size(5.4))
        axes, p_value = panels[0, 0], metrics["shift_p_value"]
        axes.hist(100 * null, 15, color=ORANGE, label=f"{len(null)} random dealings of the years")
        axes.axvline(
            100 * metrics["shift_fraction"], c=RED, label=f"the periods (p = {p_value:.2g})"
        )
        axes.axvline(100 * metrics["reseed_shift_fraction"], c=BLUE, label="another seed")
        axes.set(xlabel="area shifted (%)", ylabel="dealings")
        axes.margins(y=0.4)
        axes.legend(fontsize=8, loc="upper right")
        title = "p-value of the change in climate, allowing for all cells"
        self._shares(panels[0, 1], self.maps["p_value"], title, cmap="magma", norm=LogNorm(1e-3, 1))
        self._shares(panels[1, 0], self.maps["year_noise"], "Share of dealings that shift the cell")
        self._shares(panels[1, 1], self.maps["reseed_noise"], "Share of seeds that shift the cell")
        return figure


def _matrix(axes: Axes, table: pd.DataFrame, title: str, **style: Any) -> None:
    drawn = axes.imshow(table.to_numpy(float), aspect="auto", interpolation="none", **style)
    for axis, labels in ((axes.xaxis, table.columns), (axes.yaxis, table.index)):
        stride = -(-len(labels) // 32)
        size = 8 if len(labels) < 16 else 5.5
        axis.set_ticks(range(0, len(labels), stride), labels[::stride], fontsize=size)
    axes.tick_params(axis="x", labelrotation=90 * (len(table.columns) > 22))
    axes.set_title(title, fontsize=10, y=1)
    if table.size <= 64:
        for (row, column), value in np.ndenumerate(table.to_numpy(float)):
            colour = "white" if sum(drawn.to_rgba(value)[:3]) < 1.4 else INK
            text = "" if np.isnan(value) else f"{value:.2f}"
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    else:
        bar = axes.figure.colorbar(drawn, axes.inset_axes((1.015, 0, 0.025, 1)))
        bar.ax.tick_params(labelsize=8)


def _plain(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")
