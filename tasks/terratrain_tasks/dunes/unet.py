"""A small residual U-Net that works at a half of its input's resolution, and below."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

MULTIPLE = 8  # of its input's sides


class Block(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x.relu())


class UNet(nn.Module):
    """It starts by giving zeros."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        widths: Sequence[int] = (width, width * 3 // 2, 2 * width)
        self.stem = nn.Conv2d(inputs, width, 4, stride=2, padding=1)
        self.before = nn.ModuleList(map(Block, widths[:-1]))
        self.down = nn.ModuleList(nn.Conv2d(i, o, 2, stride=2) for i, o in pairwise(widths))
        self.middle = nn.Sequential(Block(widths[-1]), Block(widths[-1]))
        self.up = nn.ModuleList(nn.Conv2d(o, i, 1) for i, o in pairwise(widths))
        self.after = nn.ModuleList(map(Block, widths[:-1]))
        self.head = nn.Conv2d(width, 4 * outputs, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x.contiguous(memory_format=torch.channels_last)), []
        for block, down in zip(self.before, self.down, strict=True):
            skips.append(block(x))
            x = down(skips[-1])
        x = self.middle(x)
        for up, block in zip(reversed(self.up), reversed(self.after), strict=True):
            x = block(skips.pop() + doubled(up(x)))
        return functional.pixel_shuffle(self.head(x.relu()), 2)


def doubled(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2, mode="bilinear")
