"""The normal equations of a least-squares step, from each worker's rows of the Jacobian J."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from terratrain.training.backend import World

Solver = Callable[[Tensor], Tensor]


class Normal(Protocol):
    """Built from blocks of shape (samples, a row's length, parameters), and a scale a sample."""

    def times_jacobian(self, change: Tensor) -> Tensor: ...

    def damped(self, damping: float) -> Solver | None:
        """From this worker's rows r to (J'J + damping)^-1 J'r, or None if that is singular."""


class DenseNormal:
    def __init__(self, blocks: list[Tensor], scales: list[Tensor], world: World) -> None:
        self.world = world
        self.jacobian = torch.cat(blocks).mul_(torch.cat(scales)[:, None, None]).flatten(0, 1)
        self.matrix = world.sum(self.jacobian.T @ self.jacobian)

    def times_jacobian(self, change: Tensor) -> Tensor:
        return self.jacobian @ change

    def damped(self, damping: float) -> Solver | None:
        matrix = self.matrix.clone()
        matrix.diagonal().add_(damping)
        factor, failed = torch.linalg.cholesky_ex(matrix)

        def solve(rows: Tensor) -> Tensor:
            return torch.cholesky_solve(self.world.sum(rows @ self.jacobian)[:, None], factor)[:, 0]

        return None if failed else solve


class SparseNormal:
    """On the host, and in the parameters' own order, so put those that all rows share last."""

    def __init__(self, blocks: list[Tensor], scales: list[Tensor], world: World) -> None:
        from scipy import sparse

        def scaled(block: Tensor, scale: Tensor) -> sparse.csr_array:
            (sample, row, column), (count, length, size) = block.indices().numpy(), block.shape
            values = block.values().numpy() * scale.numpy()[sample]
            return sparse.csr_array(
                (values, (sample * length + row, column)), (count * length, size)
            )

        self.world = world
        pairs = zip(blocks, scales, strict=True)
        self.jacobian = sparse.vstack([scaled(b.coalesce().cpu(), s.cpu()) for b, s in pairs])
        self.matrix = (self.jacobian.T @ self.jacobian).tocsc()
        if world.size > 1:
            mine = self.matrix.tocoo()
            values, rows, columns = self._everyones(np.stack([mine.data, *mine.coords]))
            self.matrix = sparse.csc_array(
                (values, (rows.astype(int), columns.astype(int))), mine.shape
            )

    def _everyones(self, entries: np.ndarray) -> np.ndarray:
        """Side by side, with zeros where a worker has fewer."""
        most = int(self.world.stack(torch.tensor([entries.shape[1]])).max())
        padded = np.pad(entries, ((0, 0), (0, most - entries.shape[1])))
        return np.hstack(list(self.world.stack(torch.from_numpy(padded)).numpy()))

    def times_jacobian(self, change: Tensor) -> Tensor:
        return change.new_tensor(self.jacobian @ change.cpu().numpy())

    def damped(self, damping: float) -> Solver | None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        matrix = self.matrix + damping * sparse.eye_array(self.matrix.shape[0], format="csc")
        try:
            factor = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0)
        except RuntimeError:
            return None

        def solve(rows: Tensor) -> Tensor:
            gradient = self.world.sum(rows.new_tensor(rows.cpu().numpy() @ self.jacobian))
            return rows.new_tensor(factor.solve(gradient.cpu().numpy()))

        return solve if (factor.U.diagonal() > 0).all() else None
