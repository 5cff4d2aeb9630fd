"""After k-means: one pass that labels every coarse cell, under the fit and under chance."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from terratrain.task import Arrays
from terratrain_tasks.biomes import koppen, noise
from terratrain_tasks.biomes.legend import Legend
from terratrain_tasks.biomes.model import nearest
from terratrain_tasks.biomes.settings import BiomeSettings


def gather(records: Iterable[Arrays], take: Callable[[Arrays], Arrays]) -> tuple[Arrays, Arrays]:
    """What `take` makes of the coarse cells' records, and the arrays of the grid's cells."""
    coarse: dict[str, list[np.ndarray]] = defaultdict(list)
    cells: dict[str, list[np.ndarray]] = defaultdict(list)
    for record in records:
        parts, arrays = (cells, record) if "parent" in record else (coarse, take(record))
        for name, array in arrays.items():
            parts[name].append(array)
    first, second = ({k: np.concatenate(v) for k, v in parts.items()} for parts in (coarse, cells))
    return first, second


def on_cells(layers: Arrays, cells: Arrays, facts: dict[str, Any]) -> Arrays:
    """The coarse cells' layers mapped back, and the Koppen classes. NaN where there is no data."""
    valid = cells["parent"] >= 0
    maps = {name: layer[cells["parent"]] for name, layer in layers.items()}
    for period, name in enumerate(("koppen", "compare_koppen")[: cells["normals"].shape[1]]):
        if facts["koppen"]:
            maps[name] = koppen.of_normals(cells["normals"][:, period], facts["kinds"])
    return {name: np.where(valid, one, np.nan).astype(np.float32) for name, one in maps.items()}


def features(facts: dict[str, Any]) -> list[slice]:
    """Where each period's coefficients lie in a series."""
    first = len(facts["year_of"][0])
    return [slice(0, first), slice(first, None)][: len(facts["periods"])]


class Survey:
    """Refits are on the sample, and their centroids then label all cells."""

    def __init__(
        self,
        centroids: list[list[np.ndarray]],
        sample: np.ndarray,
        weight: np.ndarray,
        settings: BiomeSettings,
        facts: dict[str, Any],
    ) -> None:
        """From the fit's centroids[period][variable] and sample[cell, variable, coefficient]."""
        model, seed = settings.model, settings.seed
        self._fitted, self._alpha, self._features = centroids, model.alpha, features(facts)
        ks = [len(one) for one in centroids[0]]
        self._reseeded = [
            [
                noise.reseeded(sample[:, v, own], weight, k, model.tries, seed)
                for v, k in enumerate(ks)
            ]
            for own in self._features
        ]
        self._test, self.block_years = None, 0
        if len(centroids) == 2:
            first, second = map(np.array, facts["year_of"])
            annual = [
                sample[..., own]
                @ (years[:, None] == np.unique(years))
                / np.unique(years, return_counts=True)[1]
                for own, years in zip(self._features, (first, second), strict=True)
            ]
            self.block_years = model.block_years or noise.block_years(annual, weight)
            dealt = noise.dealings(facts["years"], self.block_years, seed)
            is_first = dealt[1 : model.draws + 1, np.append(first, facts["years"][0] + second)]
            self._redealt = [
                noise.redealt(sample[:, v], weight, k, is_first, seed) for v, k in enumerate(ks)
            ]
            self._test = noise.ChangeTest(dealt, len(ks))

    def take(self, record: Arrays) -> Arrays:
        def labels(centroids: list[list[np.ndarray]]) -> np.ndarray:
            """[cell, period, variable, ...]"""
            found = [
                [nearest(series[:, v, own], one) for v, one in enumerate(row)]
                for own, row in zip(self._features, centroids, strict=True)
            ]
            return np.moveaxis(np.array(found, np.int8), 2, 0)

        series = record["series"].astype(np.float64)
        seeds = labels(self._reseeded)
        taken = {name: record[name] for name in ("weight", "climate")}
        taken |= {"classes": labels(self._fitted), "reseeded": seeds[..., 1:] != seeds[..., :1]}
        if self._test:
            sets = np.array([nearest(series[:, v], one) for v, one in enumerate(self._redealt)])
            taken["redealt"] = (sets[..., 0] != sets[..., 1]).any(axis=0)
            taken["change"] = self._test.add(record["months"])
        return taken

    def layers(self, coarse: Arrays, area: np.ndarray, legend: Legend) -> Arrays:
        """Every map, for each coarse cell."""
        classes, climate = coarse["classes"][:, 0], coarse["climate"]
        biome = legend.encode(classes)
        fixed = legend.classify(climate[:, 0], biome)["biome"]
        layers = {"biome": biome, "fixed_biome": fixed}
        layers["reseed_noise"] = coarse["reseeded"][:, 0].any(axis=1).mean(axis=1)
        if not self._test:
            return layers
        matched = legend.match(classes, coarse["classes"][:, 1], area)
        later = legend.classify(climate[:, 1], np.union1d(biome, fixed))
        p_values = self._test.p_values(coarse["change"])
        # A change counts only in a variable whose class changed, and changed with every seed.
        is_real = (p_values <= self._alpha) & ~coarse["reseeded"].any(axis=(1, 3))
        moved, moved_fixed = (
            matched != classes,
            legend.decode(later["biome"]) != legend.decode(fixed),
        )
        return layers | {
            "compare_biome": legend.encode(matched),
            "shift": moved.any(axis=1),
            "significant_shift": (moved & is_real).any(axis=1),
            "compare_fixed_biome": later["biome"],
            "fixed_shift": moved_fixed.any(axis=1),
            "significant_fixed_shift": (moved_fixed & is_real).any(axis=1),
            "novel": later["novel"],
            "significant_change": (p_values <= self._alpha).any(axis=1),
            "p_value": p_values.min(axis=1),
            "year_noise": coarse["redealt"].mean(axis=1),
        }
