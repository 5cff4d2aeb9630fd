"""How ZeRO spreads an optimizer's group of parameters over the workers.

Checkpoints and Muon both need whole tensors, where the optimizer sees only this worker's pieces.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from terratrain.training.backend import World


@dataclass
class Layout:
    """Stage 0 keeps each tensor whole. Stages 1 and 2 join the tensors and then split the
    result. Stage 3 splits each tensor and then joins a worker's parts."""

    names: list[str]
    shapes: list[torch.Size]
    zero: int
    world: World

    def gather(self, pieces: Sequence[Tensor]) -> list[Tensor]:
        """The whole tensors. Every worker must call it."""
        if self.zero == 0:
            return list(pieces)
        by_rank = self.world.stack(pieces[0])
        sizes = [math.prod(shape) for shape in self.shapes]
        if self.zero == 3:
            parts = by_rank.split([self._share(size) for size in sizes], dim=1)
            flats = [part.flatten()[:size] for part, size in zip(parts, sizes, strict=True)]
        else:
            flats = list(by_rank.flatten()[: sum(sizes)].split(sizes))
        return [flat.view(shape) for flat, shape in zip(flats, self.shapes, strict=True)]

    def scatter(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """This worker's pieces."""
        if self.zero == 0:
            return list(tensors)
        flats = [tensor.flatten() for tensor in tensors]
        if self.zero == 3:
            return [torch.cat([self._mine(flat, self._share(len(flat))) for flat in flats])]
        joined = torch.cat(flats)
        share = self._share(len(joined))
        return [self._mine(joined, share + share % 2)]  # DeepSpeed aligns pieces to two elements

    def _share(self, size: int) -> int:
        return math.ceil(size / self.world.size)

    def _mine(self, flat: Tensor, share: int) -> Tensor:
        piece = flat[self.world.rank * share :][:share]
        return pad(piece, (0, share - len(piece)))
