"""The two halves of Lin et al. (2023): images to short sequences, and a ViT over them all."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d

from terratrain.data.random import hashed
from terratrain.errors import UserError
from terratrain_tasks.storms.autoencoder import Autoencoder
from terratrain_tasks.storms.grid import STATISTICS, Grid
from terratrain_tasks.storms.settings import StormModel
from terratrain_tasks.storms.transformer import Transformer, learned

_PATCHES_A_SIDE, _MOST_PIXELS_A_SIDE = 8, 64  # by default
_FEWEST_HEADS = 4  # so that the class token can look at each of four sensors
_LEAST_SPREAD = 0.003  # features are stored as float16
_EMBEDDING_SPREAD = 0.5  # about that of the projected tokens


def seed_part(seed: int, *part: int) -> None:
    """Each network starts from its own seed, so that an ablation leaves the others as they are."""
    torch.default_generator.manual_seed(int(hashed(seed, *part)[0] >> 1))


class Representation(nn.Module):
    """An autoencoder for each image size, and pooling. Sensors go by their number in the data."""

    def __init__(self, shapes: dict[int, Sequence[int]], model: StormModel, seed: int) -> None:
        super().__init__()
        largest = max(map(max, shapes.values()))
        coarsen = model.coarsen or (1 if model.patch else -(-largest // _MOST_PIXELS_A_SIDE))
        patch = model.patch or -(-largest // (coarsen * _PATCHES_A_SIDE))
        self.grids = {sensor: Grid(shape, patch, coarsen) for sensor, shape in shapes.items()}
        self.sensors, self.coarsen = list(shapes), coarsen
        self.pool, self.has_statistics = model.pool, model.statistics
        # What the features depend on, besides the weights.
        self.key = [self.sensors, patch, coarsen, model.pool, model.statistics, model.mask_share]
        # How much each channel of a token counts: the few statistics as much as all the others.
        channels = model.encoder_width if model.autoencoders else patch**2
        statistics = [(channels / STATISTICS) ** 0.5] * STATISTICS if model.statistics else []
        self.emphasis = 2 * ([1.0] * channels + statistics)
        self.groups: dict[str, list[int]] = {}  # sensors by size, the smallest first
        for sensor in sorted(shapes, key=lambda sensor: self.grids[sensor].count):
            name = "x".join(map(str, dict.fromkeys(shapes[sensor])))
            self.groups.setdefault(name, []).append(sensor)
        self.autoencoders = nn.ModuleDict()
        for name, sensors in self.groups.items() if model.autoencoders else ():
            grid = self.grids[sensors[0]]
            if grid.count < 2:
                raise UserError(
                    f"An image of {grid.width} x {grid.height} is a single patch of {patch}, so "
                    "none can be hidden. Lower model.patch, or use model=tiny."
                )
            seed_part(seed, grid.height, grid.width)
            self.autoencoders[name] = Autoencoder(grid, len(sensors), model)

    def autoencoder_of(self, sensor: int) -> tuple[Autoencoder, int]:
        """With the sensor's number among those that share it."""
        name = next(name for name, sensors in self.groups.items() if sensor in sensors)
        return self.autoencoders[name], self.groups[name].index(sensor)  # type: ignore[return-value]

    @property
    def lengths(self) -> list[int]:
        """Of each sensor's sequence."""
        return [-(-g.rows // self.pool) * -(-g.columns // self.pool) for g in self.grids.values()]

    def forward(self, sensor: int, images: Tensor) -> Tensor:
        """(batch, y, x) to (batch, length, width): the mean and the peak of each window."""
        grid = self.grids[sensor]
        tokens = grid.patches(images).nan_to_num()
        if self.autoencoders:
            autoencoder, own = self.autoencoder_of(sensor)
            tokens = autoencoder.encoder(tokens, own)
        if self.has_statistics:
            tokens = torch.cat([tokens, grid.statistics(images)], dim=2)
        planes = tokens.mT.unflatten(2, (grid.rows, grid.columns))
        window = min(self.pool, grid.rows), min(self.pool, grid.columns)
        pooled = [pool(planes, window, ceil_mode=True) for pool in (avg_pool2d, max_pool2d)]
        return torch.cat(pooled, dim=1).flatten(2).mT


class Standardizer(nn.Module):
    """Centres and scales one sensor's features. An encoder's outputs hold much that is the same
    for every event, and the classifier would spend its first thousand steps on that."""

    mean: Tensor
    scale: Tensor

    def __init__(self, length: int, emphasis: Sequence[float]) -> None:
        """`emphasis` is the spread that each channel gets."""
        super().__init__()
        self.emphasis = emphasis
        self.register_buffer("mean", torch.zeros(length, len(emphasis)))
        self.register_buffer("scale", torch.ones(len(emphasis)))

    @staticmethod
    def moments(features: Tensor, weight: Tensor) -> Tensor:
        x = features.double()
        powers = torch.stack([torch.ones_like(x), x, x.square()])
        return torch.einsum("pblw,b->plw", powers, weight.double())

    def fit(self, moments: Tensor) -> None:
        mean, mean_square = moments[1:] / moments[0].clamp(min=1)
        self.mean.copy_(mean)
        spread = (mean_square - mean.square()).mean(0).clamp(min=0).sqrt() + _LEAST_SPREAD
        self.scale.copy_(spread.new_tensor(self.emphasis) / spread)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


class Heads(nn.Module):
    """From an event's summary to the storm's logit, and then one for each type."""

    def __init__(self, width: int, types: int) -> None:
        super().__init__()
        self.storm, self.kind = (
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs))
            for outputs in (1, max(types, 1))
        )

    def forward(self, summary: Tensor) -> Tensor:
        return torch.cat([self.storm(summary), self.kind(summary)], dim=1).float()


class Classifier(nn.Module):
    """A ViT over the sensors' sequences and the dates'."""

    def __init__(self, sizes: Sequence[tuple[int, int]], types: int, model: StormModel) -> None:
        """`sizes` are each sequence's length and width."""
        super().__init__()
        width, (lengths, widths) = model.width, zip(*sizes, strict=True)
        self.transformer = Transformer(width, model.layers, _FEWEST_HEADS)
        self.class_token, self.heads = learned(1, 1, width), Heads(width, types)
        self.description_width = width * (1 + len(lengths))
        # Sequences of one width share a projection with no bias, so that saying where a token is
        # from is left to the content embeddings.
        self.projections = nn.ModuleDict(
            {str(n): nn.Linear(n, width, bias=False) for n in dict.fromkeys(widths)}
        )
        content = learned(len(lengths), width, spread=_EMBEDDING_SPREAD)
        positions = learned(sum(lengths), width, spread=_EMBEDDING_SPREAD)
        self.content = content if model.content else None
        self.positions = positions if model.positions else None

    def forward(self, sequences: Sequence[Tensor], present: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and a description: the class token with each sequence's mean token.

        `present` is (batch, sequences). A sequence that is not has no effect.
        """
        parts = [self.projections[str(one.shape[-1])](one) for one in sequences]
        means = torch.stack([part.mean(1) for part in parts], dim=1) * present[..., None]
        # Each sequence starts with the same share of attention, or 29 dates drown a short one.
        shares = [
            (present[:, n, None] / part.shape[1]).expand(-1, part.shape[1])
            for n, part in enumerate(parts)
        ]
        if self.content is not None:
            parts = [part + content for part, content in zip(parts, self.content, strict=True)]
        x = torch.cat(parts, dim=1)
        x = x if self.positions is None else x + self.positions
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x], dim=1)
        bias = torch.cat([torch.ones_like(shares[0][:, :1]), *shares], dim=1).log()
        summary = self.transformer(x, bias, slice(1))[:, 0]
        return self.heads(summary), torch.cat([summary, means.flatten(1)], dim=1)
