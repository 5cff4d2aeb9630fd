"""GPT-2 less its vocabulary: the task maps its features in and out."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention


class Memory:
    """One block's keys and values so far, so that a rollout computes each position once."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0

    def extend(self, new: Tensor) -> Tensor:
        if self.length == 0:
            self.stored = new.new_empty(*new.shape[:-2], self.capacity, new.shape[-1])
        first, self.length = self.length, self.length + new.shape[-2]
        self.stored[..., first : self.length, :] = new
        return self.stored[..., : self.length, :]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # Heads 64 wide, as in GPT-2, but two in a narrow model.
        self.heads = max(n for n in range(1, max(2, width // 64) + 1) if width % (2 * n) == 0)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, memory: Memory | None = None, last: bool = False) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        if memory is not None:
            key, value = memory.extend(qkv[:, :, 1:].permute(2, 0, 3, 1, 4))
        if last:
            x, query = x[:, -1:], query[:, :, -1:]
        # A single position is the newest, and attends to all.
        attended = scaled_dot_product_attention(query, key, value, is_causal=x.shape[1] > 1)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.contract(gelu(self.expand(self.mlp_norm(x))))


def _waves(context: int, width: int) -> Tensor:
    """Where learnt positions start. Any lag is then a rotation, which attention soon finds."""
    pace = torch.logspace(0, -math.log10(context), width // 2) * math.pi / 2
    angles = torch.arange(context)[:, None] * pace
    return 0.7 * torch.cat([angles.sin(), angles.cos()], dim=1)


class GPT(nn.Module):
    """(batch, time, width) to the same. Output t sees inputs up to t."""

    def __init__(self, width: int, layers: int, context: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(_waves(context, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                adds_to_stream = name.endswith(("mix", "contract"))
                spread = layer.in_features**-0.5 / ((2 * layers) ** 0.5 if adds_to_stream else 1)
                nn.init.normal_(layer.weight, std=spread / 2)
                nn.init.zeros_(layer.bias)

    def new_memory(self, capacity: int) -> list[Memory]:
        """Pass it with the history first, and then with one new position at a time."""
        return [Memory(capacity) for _ in self.blocks]

    def forward(self, x: Tensor, memory: list[Memory] | None = None, last: bool = False) -> Tensor:
        """With `last`, the output at the last position only."""
        first = memory[0].length if memory else 0
        x = x + self.positions[first : first + x.shape[1]]
        for index, block in enumerate(self.blocks):
            x = block(x, memory[index] if memory else None, last and block is self.blocks[-1])
        return self.norm(x)
