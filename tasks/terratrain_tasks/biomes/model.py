"""Lloyd's k-means on one variable and period: all starts of all k in one product a batch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from terratrain_tasks.biomes.starts import class_means, gram_matrix, search

_PASSES_TO_CATCH_UP = 100  # a start that would need more, at its present pace, is dropped


class KMeans(nn.Module):
    """A run is one start of one k, and owns k rows of `centroids`. Sums are in float64, so that
    the order in which workers add them changes no label."""

    def __init__(self, starts: Mapping[int, int], features: int, tolerance: float) -> None:
        """`starts` says how many runs each k may have."""
        super().__init__()
        self.ks = np.repeat(list(starts), list(starts.values()))
        self._k_index = np.unique(self.ks, return_inverse=True)[1]
        self.firsts = np.cumsum(self.ks) - self.ks
        self.tolerance = tolerance
        self.starts = nn.Buffer(torch.zeros(self.ks.sum(), features, dtype=torch.float64))
        self.centroids = nn.Buffer(torch.zeros_like(self.starts))
        self.inertia = nn.Buffer(torch.zeros(len(self.ks), dtype=torch.float64))  # a unit weight's
        self.is_used = nn.Buffer(torch.zeros(len(self.ks), dtype=torch.bool))
        self.is_moving = nn.Buffer(torch.zeros_like(self.is_used))

    def rows(self, run: int) -> slice:
        return slice(self.firsts[run], self.firsts[run] + self.ks[run])

    def start(
        self, sample: np.ndarray, weight: np.ndarray, tries: Mapping[int, int], seed: int
    ) -> None:
        gram = gram_matrix(sample)
        for k, count in tries.items():
            runs = np.flatnonzero(self.ks == k).tolist()
            found = search(gram, weight, k, count, seed, len(runs))
            for run, labels in zip(runs, found, strict=False):
                means = class_means(sample, labels, weight, k)
                squares = np.square(sample - means[labels]).sum(axis=1)
                self.starts[self.rows(run)] = torch.as_tensor(means)
                self.inertia[run] = np.average(squares, weights=weight)
                self.is_used[run] = self.is_moving[run] = True
        self.centroids.copy_(self.starts)

    def _moving(self) -> tuple[np.ndarray, np.ndarray]:
        """The runs that have not converged, and their rows."""
        is_moving = self.is_moving.cpu().numpy()
        return np.flatnonzero(is_moving), np.flatnonzero(np.repeat(is_moving, self.ks))

    def statistics(self, points: Tensor, weight: Tensor) -> dict[str, Tensor]:
        runs, rows = self._moving()
        if not len(runs):
            return {}
        points, weight, centroids = points.double(), weight.double(), self.centroids[rows]
        scores = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2)
        ks = self.ks[runs].tolist()
        nearest = torch.stack([part.min(1).indices for part in scores.split(ks, 1)], 1)
        nearest += torch.as_tensor(np.cumsum(ks) - ks, device=points.device)
        members = scores.zero_().scatter_(1, nearest, weight[:, None].expand_as(nearest))
        squares = torch.linalg.vector_norm(points, dim=1).square() @ weight
        return {"sums": members.T @ points, "mass": members.sum(0), "squares": squares}

    def move(self, totals: Mapping[str, Tensor], sample: Tensor) -> None:
        runs, _ = self._moving()
        if not len(runs):
            return
        sample, ks = sample.double(), self.ks[runs].tolist()
        still = max(self.tolerance, 1e-18) * sample.var(0, correction=0).mean()
        gains = torch.zeros_like(self.inertia)
        for run, sums, mass in zip(
            runs, totals["sums"].split(ks), totals["mass"].split(ks), strict=True
        ):
            means = sums / mass.clamp(min=1e-300)[:, None]
            self.inertia[run] = (totals["squares"] - (sums * means).sum()).clamp(min=0) / mass.sum()
            if empty := int((mass == 0).sum()):  # these take the sample's worst-served cells
                distance = torch.cdist(sample, means[mass > 0]).amin(1).float()
                means[mass == 0] = sample[distance.argsort(descending=True, stable=True)[:empty]]
            moves = (means - self.centroids[self.rows(run)]).square().sum(1)
            self.is_moving[run], gains[run] = moves.sum() > still, moves @ mass / mass.sum()
            self.centroids[self.rows(run)] = means
        behind = self.inertia - self.inertia.new_tensor(self._least()[self._k_index])
        self.is_moving.logical_and_(behind <= _PASSES_TO_CATCH_UP * gains)

    def _least(self) -> np.ndarray:
        """The least inertia of each k."""
        inertia = self.inertia.where(self.is_used, np.inf).cpu().numpy()
        return np.minimum.reduceat(inertia, np.unique(self.ks, return_index=True)[1])

    def best(self, k: int) -> tuple[np.ndarray, float]:
        """The centroids with the least inertia, in the order of their means, and that inertia."""
        runs = np.flatnonzero((self.ks == k) & self.is_used.cpu().numpy())
        run = runs[int(self.inertia[runs].float().argmin())]
        centroids = self.centroids[self.rows(run)].cpu().numpy()
        order = centroids.mean(axis=1).astype(np.float32).argsort(kind="stable")
        return centroids[order], float(self.inertia[run])

    def loss(self) -> Tensor:
        """The share of the variance that is left, averaged over k. The first run has k = 1."""
        total, *left = self._least()
        return self.inertia.new_tensor(np.mean(left or total) / (total or 1))


def nearest(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """For centroids[..., class, feature], each point's class, as [point, ...]."""
    flat = centroids.reshape(-1, centroids.shape[-1])
    scores = np.square(flat).sum(axis=1) - 2 * (points @ flat.T)
    return scores.reshape(len(points), *centroids.shape[:-1]).argmin(axis=-1)
