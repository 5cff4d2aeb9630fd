"""An image as patches. Missing pixels are NaN, and so is the edge where patches do not fit."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from terratrain.task import SampleRandom

STATISTICS = 4  # of a patch
_LARGEST_SHIFT = 0.25  # of a side


class Grid:
    def __init__(self, shape: Sequence[int], patch: int, coarsen: int = 1) -> None:
        """Sizes are in the pixels of the coarsened image."""
        self.height, self.width = (-(-side // coarsen) for side in shape)
        self.rows, self.columns = -(-self.height // patch), -(-self.width // patch)
        self.patch, self.coarsen, self.count = patch, coarsen, self.rows * self.columns

    def shuffled(self, random: SampleRandom) -> np.ndarray:
        """An order of the patches for each sample."""
        return random.uniform(self.count).argsort(axis=1)

    def coarsened(self, images: Tensor) -> Tensor:
        """Images that are coarse already pass through."""
        if images.shape[1:] == (self.height, self.width):
            return images
        return _tiles(images, self.coarsen).nanmean(2).view(-1, self.height, self.width)

    def patches(self, images: Tensor) -> Tensor:
        """(batch, y, x) to (batch, patches, pixels)."""
        return _tiles(self.coarsened(images), self.patch)

    def images(self, patches: Tensor) -> Tensor:
        tiles = patches.view(-1, self.rows, self.columns, self.patch, self.patch).transpose(2, 3)
        whole = tiles.reshape(len(patches), self.rows * self.patch, -1)
        return whole[:, : self.height, : self.width]

    def statistics(self, images: Tensor) -> Tensor:
        """Each patch's mean, maximum, minimum and roughness, from every pixel of the image.

        An autoencoder keeps what tells of the neighbouring patches. Peaks and fine texture tell
        little of those, and much of a storm.
        """
        images, side = images.float(), self.patch * self.coarsen
        smooth = avg_pool2d(images[:, None], 3, 1, 1, count_include_pad=False)[:, 0]
        tiles, roughness = _tiles(images, side), _tiles((images - smooth).abs(), side)
        highest, lowest = (tiles.mul(sign).nan_to_num(-torch.inf).amax(2) for sign in (1, -1))
        parts = [tiles.nanmean(2), highest, lowest, roughness.nanmean(2)]
        return torch.stack(parts, dim=2).nan_to_num(0, 0, 0)


def random_moves(random: SampleRandom) -> np.ndarray:
    """For each sample, how far to move y and x, in sides. A whole side mirrors the image."""
    return random.integers(2, 2) + _LARGEST_SHIFT * (2 * random.uniform(2) - 1)


def moved(images: Tensor, moves: Tensor) -> Tensor:
    """A window on the plane that is tiled with the image and its mirror images. Without this, an
    autoencoder learns by heart where the training storms were."""
    for axis, side in enumerate(images.shape[1:], 1):
        shifts = (moves[:, axis - 1, None] * side).round().long()
        places = (torch.arange(side, device=images.device) + shifts) % (2 * side)
        places = torch.minimum(places, 2 * side - 1 - places)
        images = images.take_along_dim(places.unsqueeze(3 - axis), dim=axis)
    return images


def _tiles(images: Tensor, side: int) -> Tensor:
    height, width = images.shape[1:]
    padded = pad(images.float(), (0, -width % side, 0, -height % side), value=torch.nan)
    tiles = padded.unflatten(2, (-1, side)).unflatten(1, (-1, side))
    return tiles.transpose(2, 3).reshape(len(images), -1, side**2)
