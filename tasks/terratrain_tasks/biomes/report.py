"""A run's maps as metrics, tables and pictures."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from terratrain.task import Arrays, Report
from terratrain_tasks.biomes import baselines, koppen, plots, wording
from terratrain_tasks.biomes.canvas import Canvas
from terratrain_tasks.biomes.legend import KNOWN, Legend
from terratrain_tasks.biomes.maps import biomes_in
from terratrain_tasks.biomes.matching import correlation

_MOST_LISTED_CELLS = 100_000


def biome_table(legend: Legend, facts: dict[str, Any], biomes: Sequence[int]) -> pd.DataFrame:
    classes = 1 + legend.decode(biomes)
    return pd.DataFrame(
        {
            "biome": biomes,
            **{f"{name}_class": classes[:, v] for v, name in enumerate(facts["variables"])},
            "description": [wording.description(legend, facts, biome) for biome in biomes],
        }
    )


class Reporter:
    """Maps and cells cover the whole grid. Shares are of the valid cells' area."""

    def __init__(self, maps: Arrays, cells: Arrays, legend: Legend, facts: dict[str, Any]) -> None:
        self.legend, self.facts, valid = legend, facts, cells["parent"] >= 0
        self.all_maps, self.all_cells = maps, cells
        self.maps, self.cells = ({k: v[valid] for k, v in one.items()} for one in (maps, cells))
        self.area = self.cells["area"]

    def _share(self, where: np.ndarray) -> float:
        return float(np.average(where, weights=self.area))

    def _shares(self, name: str, biomes: Sequence[int]) -> np.ndarray:
        members = np.searchsorted(biomes, self.maps[name])
        return np.bincount(members, self.area, len(biomes)) / self.area.sum()

    def of_any_data(self) -> Report:
        maps = self.maps
        comparison = baselines.comparison(maps, self.cells, self.facts)
        metrics = {"biomes": float(len(biomes_in(maps["biome"])))}
        for row in comparison.to_dict("records"):
            prefix = "" if row["scheme"] == "biomes" else f"{row['scheme']}_"
            names = ["variance_explained", "ami_koppen"][: 1 + (row["scheme"] != "koppen")]
            metrics |= {prefix + name: row[name] for name in names if name in row}
        if "novel" in maps:
            metrics["novel_fraction"] = self._share(maps["novel"] != KNOWN)
        names = [name for name in ("biome", "compare_biome") if name in maps]
        numbers = biomes_in(*(maps[name] for name in maps if name.endswith("biome")))
        biomes = biome_table(self.legend, self.facts, numbers)
        for place, name in enumerate(names, 1):
            biomes.insert(place, name.replace("biome", "share"), self._shares(name, numbers))
        tables = {"biomes": biomes, "comparison": comparison}
        if self.facts["koppen"]:
            shared = baselines.contingency(maps["biome"].astype(int), maps["koppen"], self.area)
            shared.columns = [koppen.CLASSES[int(code) - 1] for code in shared.columns]
            tables["contingency"] = (shared / self.area.sum()).rename_axis("biome").reset_index()
        return Report(metrics, tables=tables)

    def of_a_run(self, scan: pd.DataFrame, null: np.ndarray) -> Report:
        """`null` has the shift under each dealing of years, if there are two periods."""
        report, maps, legend, facts = self.of_any_data(), self.maps, self.legend, self.facts
        metrics, tables = report.metrics, report.tables
        metrics["reseed_shift_fraction"] = self._share(maps["reseed_noise"])
        metrics["climatology_agreement"] = self._share(maps["biome"] == maps["fixed_biome"])
        names = (re.sub(r"\W", "_", name) for name in facts["variables"])  # as MLflow needs them
        metrics |= {f"k_{name}": k for name, k in zip(names, legend.k, strict=True)}
        tables["scan"] = scan
        if len(self.area) <= _MOST_LISTED_CELLS:
            places = {name: self.cells[name] for name in ("lat", "lon", "area")}
            tables["cells"] = pd.DataFrame(places | maps)

        lat, lon = (self.all_cells[name].reshape(facts["shape"]) for name in ("lat", "lon"))
        canvas = Canvas(lat, lon, self.all_cells["parent"] >= 0)
        draw = plots.Plots(canvas, self.all_maps, legend, facts)
        report.figures = {
            "biomes": draw.biomes(f"Biomes of {facts['periods'][0]}"),
            "classes": draw.classes(),
            "scan": draw.scan(scan),
            **draw.climographs(tables["biomes"]["biome"].tolist()),
        }
        if facts["koppen"]:
            report.figures["koppen"] = draw.koppen(tables["contingency"], tables["comparison"])
        if len(null):
            metrics |= self._shift_metrics(null)
            correlations = self._correlations()
            tables |= self._shift_tables() | {"correlations": _listed(correlations)}
            report.figures |= {
                "shift": draw.shift(metrics),
                "matching": draw.matching(correlations),
                "noise": draw.noise(null, metrics),
            }
        return report

    def _shift_metrics(self, null: np.ndarray) -> dict[str, float]:
        maps = self.maps
        flags = (name for name in maps if name.endswith(("shift", "change")))
        metrics = {f"{name}_fraction": self._share(maps[name]) for name in flags}
        as_large = (null >= metrics["shift_fraction"] - 1e-9).sum()
        metrics["null_shift_fraction"] = float(null.mean())
        metrics["shift_p_value"] = float(1 + as_large) / (1 + len(null))
        if self.facts["koppen"]:
            metrics["koppen_shift_fraction"] = self._share(maps["koppen"] != maps["compare_koppen"])
        return metrics

    def _shift_tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for kind in ("", "fixed_"):
            ends = {"from": self.maps[f"{kind}biome"], "to": self.maps[f"compare_{kind}biome"]}
            significant = self.area * self.maps[f"significant_{kind}shift"]
            moved = pd.DataFrame(ends | {"area": self.area, "significant_area": significant})
            moves = moved[ends["from"] != ends["to"]].groupby(["from", "to"], as_index=False).sum()
            moves["share"] = moves["area"] / self.area.sum()
            tables[f"{kind}moves"] = moves.sort_values("area", ascending=False)
        return tables

    def _correlations(self) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """Of old classes with new ones, as clustered and as matched. Last come the biomes'."""
        legend = self.legend
        old, matched = (legend.decode(self.maps[name]) for name in ("biome", "compare_biome"))
        inverses = [legend.matches[v, :k].argsort().cpu().numpy() for v, k in enumerate(legend.k)]
        new = np.column_stack([back[one] for back, one in zip(inverses, matched.T, strict=True)])

        def of(first: np.ndarray, second: np.ndarray) -> pd.DataFrame:
            shared = baselines.contingency(first, second, self.area)
            return pd.DataFrame(correlation(shared.to_numpy()), shared.index, shared.columns)

        old, new, matched = (
            np.column_stack([1 + classes, legend.encode(classes)]).T
            for classes in (old, new, matched)
        )
        return {
            name: (of(old[row], new[row]), _sorted(of(old[row], matched[row])))
            for row, name in enumerate([*self.facts["variables"], "biomes"])
        }


def _sorted(matrix: pd.DataFrame) -> pd.DataFrame:
    """Classes that both periods have come first, and so meet on the diagonal."""
    rows, columns = matrix.index, matrix.columns
    return matrix.loc[
        sorted(rows, key=lambda n: n not in columns), sorted(columns, key=lambda n: n not in rows)
    ]


def _listed(correlations: dict[str, tuple[pd.DataFrame, pd.DataFrame]]) -> pd.DataFrame:
    matched = {name: pair[1].stack() for name, pair in correlations.items()}
    return pd.concat(matched, names=["of", "old", "new"]).reset_index(name="correlation")
