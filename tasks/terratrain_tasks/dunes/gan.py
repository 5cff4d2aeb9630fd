"""The multi-scale video GAN of Mathieu et al. (2016): four frames to the next, on 32 x 32 tiles."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from terratrain.task import Arrays, Batch, Descend, Stage
from terratrain_tasks.dunes.data import TILE, Clip
from terratrain_tasks.dunes.model import Stepper
from terratrain_tasks.dunes.scene import Scene, padded
from terratrain_tasks.dunes.settings import DuneModel
from terratrain_tasks.dunes.unet import doubled

PUBLISHED_WIDTH = 128
# From 4 x 4 to 32 x 32, at the published width: hidden channels, then kernels, then dense layers.
_GENERATORS = (
    ((128, 256, 128), (3, 3, 3, 3)),
    ((128, 256, 128), (5, 3, 3, 5)),
    ((128, 256, 512, 256, 128), (5, 3, 3, 3, 3, 5)),
    ((128, 256, 512, 256, 128), (7, 5, 5, 5, 5, 7)),
)
_DISCRIMINATORS = (
    ((64,), (3,), (512, 256)),
    ((64, 128, 128), (3, 3, 3), (1024, 512)),
    ((128, 256, 256), (5, 5, 5), (1024, 512)),
    ((128, 256, 512, 128), (7, 7, 5, 5), (1024, 512)),
)
_MARGIN = 24  # cells around a whole field


def _scaled(channels: Sequence[int], width: int) -> list[int]:
    return [max(count * width // PUBLISHED_WIDTH, 1) for count in channels]


def _stack(layers: Sequence[nn.Module]) -> nn.Sequential:
    """With a ReLU between each and the next."""
    for layer in layers[:-1]:
        nn.init.kaiming_uniform_(layer.weight)  # type: ignore[arg-type]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])


def pyramid(frames: Tensor) -> list[Tensor]:
    """The coarsest first."""
    return [functional.avg_pool2d(frames, factor) for factor in (8, 4, 2)] + [frames]


class Generator(nn.Module):
    def __init__(self, history: int, width: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList()
        for index, (hidden, kernels) in enumerate(_GENERATORS):
            channels = pairwise([history + (index > 0), *_scaled(hidden, width), 1])
            sizes = zip(channels, kernels, strict=True)
            self.scales.append(_stack([nn.Conv2d(i, o, k, padding=k // 2) for (i, o), k in sizes]))

    def forward(self, history: Tensor) -> list[Tensor]:
        """The next frame at each scale. Each corrects the one before."""
        guesses: list[Tensor] = []
        for network, frames in zip(self.scales, pyramid(history), strict=True):
            coarser = [doubled(guess) for guess in guesses[-1:]]
            inputs = torch.cat([frames, *coarser], 1).contiguous(memory_format=torch.channels_last)
            guesses.append(sum(coarser, network(inputs).float().tanh()))
        return guesses


class Discriminator(nn.Module):
    def __init__(self, history: int, width: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList()
        for index, (hidden, kernels, dense) in enumerate(_DISCRIMINATORS):
            channels, pooling = [history + 1, *_scaled(hidden, width)], 1 + (index == 3)
            sizes = zip(pairwise(channels), kernels, strict=True)
            side = ((TILE >> (3 - index)) - sum(k - 1 for k in kernels)) // pooling
            features = pairwise([channels[-1] * side**2, *_scaled(dense, width), 1])
            self.scales.append(
                nn.Sequential(
                    _stack([nn.Conv2d(i, o, k) for (i, o), k in sizes]),
                    nn.ReLU(),
                    nn.MaxPool2d(pooling),
                    nn.Flatten(),
                    _stack([nn.Linear(i, o) for i, o in features]),
                )
            )

    def forward(self, history: Tensor, frames: Sequence[Tensor]) -> Tensor:
        """(samples, scales): the logit that the frame which follows the history is real."""
        logits = [
            network(torch.cat(pair, 1).contiguous(memory_format=torch.channels_last))
            for network, *pair in zip(self.scales, pyramid(history), frames, strict=True)
        ]
        return torch.cat(logits, dim=1).float()


class GAN(Stepper):
    cells_a_step = 112
    draws = 1

    def __init__(self, settings: DuneModel, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts, settings.history)
        self.width = settings.width = settings.width or (64 if torch.cuda.is_available() else 8)
        self.generator = Generator(self.history, self.width)
        self.discriminator = Discriminator(self.history, self.width)

    def cut(self, clip: Clip, draws: np.ndarray, training: bool) -> Arrays:
        sand, scored = self.tile(clip)
        frames = (2 * sand / self.tallest - 1).astype(np.float32)
        return {"history": frames[:-1], "truth": frames[-1:], "weight": scored.mean()}

    def adversarial_loss(self, batch: Batch, guesses: Sequence[Tensor]) -> Tensor:
        return functional.softplus(-self.discriminator(batch["history"], guesses)).sum(1)

    def generator_loss(self, batch: Batch) -> Tensor:
        settings, guesses = self.settings, self.generator(batch["history"])
        loss = settings.adversarial * self.adversarial_loss(batch, guesses)
        for guess, truth in zip(guesses, pyramid(batch["truth"]), strict=True):
            loss = loss + (guess - truth).abs().pow(settings.power).sum((1, 2, 3))
            for dim in (2, 3):
                slopes = guess.diff(dim=dim).abs() - truth.diff(dim=dim).abs()
                loss = loss + settings.gradient_difference * slopes.abs().sum((1, 2, 3))
        return loss

    def discriminator_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            guesses = self.generator(batch["history"])
        frames = [torch.cat(pair) for pair in zip(pyramid(batch["truth"]), guesses, strict=True)]
        real, generated = self.discriminator(batch["history"].repeat(2, 1, 1, 1), frames).chunk(2)
        return (functional.softplus(-real) + functional.softplus(generated)).sum(1)

    def stages(self) -> list[Stage]:
        lr = 4e-5 * (PUBLISHED_WIDTH / self.width) ** 1.5  # the usual rate at the published width
        updates = [
            Descend(self.generator, self.generator_loss, lr, weight_decay=0),
            Descend(self.discriminator, self.discriminator_loss, 0.02, "sgd", "discriminator", 0),
        ]
        return [Stage(updates, 1500, 8)]

    def states(self, scene: Scene) -> Iterator[Tensor]:
        history, (rows, columns) = scene.sand, scene.sand.shape[1:]
        around = [(_MARGIN, _MARGIN + -length % 8) for length in (rows, columns)]
        while True:
            frames = 2 * padded(history, around, scene.wraps) / self.tallest - 1
            guess = self.generator(frames[None])[-1][0, :, _MARGIN:, _MARGIN:][:, :rows, :columns]
            history = torch.cat([history[1:], (guess + 1).clamp(0, 4) * self.tallest / 2])
            yield history[-1]
