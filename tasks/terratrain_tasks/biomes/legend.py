"""What the biomes are: their numbers, their climatologies, and how other data is classified."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from terratrain.task import Arrays
from terratrain_tasks.biomes.matching import renumbering
from terratrain_tasks.biomes.model import nearest
from terratrain_tasks.biomes.starts import class_means

KNOWN, NEW_COMBINATION, BEYOND = range(3)
_MOST_DESCRIBED = 1024


class Legend(nn.Module):
    """A biome's number counts through all combinations of classes, the last variable fastest,
    so it means the same in any period. Classes count from 0 here, and biomes from 1."""

    def __init__(self, most: Sequence[int], facts: dict[str, Any]) -> None:
        """`most` is each variable's highest possible k."""
        super().__init__()
        variables, seasons = len(most), len(facts["seasons"])
        biomes = min(math.prod(most), _MOST_DESCRIBED)
        self.chosen = nn.Buffer(torch.tensor(most))
        # For each class of the compared period as it was clustered, the class that it matches.
        self.matches = nn.Buffer(torch.zeros(variables, max(most), dtype=torch.int64))
        self.climates = nn.Buffer(torch.zeros(variables, max(most), seasons, dtype=torch.float64))
        self.reach = nn.Buffer(torch.zeros(variables, max(most), dtype=torch.float64))
        # In the variables' own units: of each class, and of the largest biomes.
        self.class_normals = nn.Buffer(torch.zeros_like(self.climates))
        self.described = nn.Buffer(torch.zeros(biomes, dtype=torch.int64))
        self.biome_normals = nn.Buffer(torch.zeros(biomes, variables, seasons))

    @property
    def k(self) -> list[int]:
        return self.chosen.tolist()

    def encode(self, classes: np.ndarray) -> np.ndarray:
        return 1 + np.ravel_multi_index(tuple(classes.T), self.k)

    def decode(self, biomes: Any) -> np.ndarray:
        return np.stack(np.unravel_index(np.asarray(biomes, int) - 1, self.k), axis=-1)

    def fit(self, classes: np.ndarray, climate: np.ndarray, weight: np.ndarray) -> None:
        """From the coarse cells' classes[cell, variable] and climate[cell, variable, season]."""
        for variable, k in enumerate(self.k):
            points = climate[:, variable]
            means = class_means(points, classes[:, variable], weight, k)
            own, reach = nearest(points, means), np.zeros(k)
            np.maximum.at(reach, own, np.linalg.norm(points - means[own], axis=1))
            self.climates[variable, :k] = torch.as_tensor(means)
            self.reach[variable, :k] = torch.as_tensor(reach + 1e-5 * np.abs(points).max())

    def match(self, old: np.ndarray, new: np.ndarray, area: np.ndarray) -> np.ndarray:
        """The new classes[cell, variable] under the numbers of the old ones that they match."""
        for variable, k in enumerate(self.k):
            numbers = renumbering(old[:, variable], new[:, variable], area, k)
            self.matches[variable, :k] = torch.as_tensor(numbers)
        return self.matches.cpu().numpy()[range(len(self.k)), new]

    def remember(self, maps: Arrays, normals: np.ndarray, area: np.ndarray) -> None:
        """What the descriptions and climographs need, from normals[cell, period, ...].

        A biome that only the compared period has is described by that period's climate.
        """
        biomes, later, normals = maps["biome"], normals[:, -1], normals[:, 0]
        for variable, (classes, k) in enumerate(zip(self.decode(biomes).T, self.k, strict=True)):
            means = class_means(normals[:, variable], classes, area, k)
            self.class_normals[variable, :k] = torch.as_tensor(means)
        if (is_new := ~np.isin(maps.get("compare_biome", biomes), biomes)).any():
            biomes = np.append(biomes, maps["compare_biome"][is_new])
            normals, area = np.concatenate([normals, later[is_new]]), np.append(area, area[is_new])
        numbers, members = np.unique(biomes, return_inverse=True)
        largest = np.argsort(-np.bincount(members, area), kind="stable")[:_MOST_DESCRIBED]
        means = class_means(normals.reshape(len(area), -1), members, area, len(numbers))[largest]
        self.described.zero_()[: len(largest)] = torch.as_tensor(numbers[largest])
        self.biome_normals[: len(largest)] = torch.as_tensor(means).view(-1, *normals.shape[1:])

    def normals(self, biome: int) -> np.ndarray:
        """[variable, season]: the biome's own or, if training never met it, its classes'."""
        if (own := self.described == biome).any():
            return self.biome_normals[own][0].cpu().numpy()
        return self.class_normals.cpu().numpy()[range(len(self.k)), self.decode(biome)]

    def classify(self, climate: np.ndarray, known: np.ndarray) -> Arrays:
        """Each variable takes the class whose climatology is nearest. Where that is farther than
        for any cell in training, or the biome is not among the `known`, the climate is novel."""
        classes, is_beyond = np.zeros(climate.shape[:2], int), np.zeros(len(climate), bool)
        for variable, k in enumerate(self.k):
            means, reach = (b[variable, :k].cpu().numpy() for b in (self.climates, self.reach))
            own = classes[:, variable] = nearest(climate[:, variable], means)
            is_beyond |= np.linalg.norm(climate[:, variable] - means[own], axis=1) > reach[own]
        biomes = self.encode(classes)
        novel = np.select([is_beyond, ~np.isin(biomes, known)], [BEYOND, NEW_COMBINATION], KNOWN)
        return {"biome": biomes, "novel": novel}
