"""The transformer encoder that the autoencoders and the classifier are made of."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention


def learned(*shape: int, spread: float = 0.02) -> nn.Parameter:
    return nn.Parameter(spread * torch.randn(shape))


def sine_cosine(rows: int, columns: int, width: int) -> Tensor:
    """Fixed positions for a grid of patches: (rows x columns, width)."""
    # The slowest wave spans the grid a few times, so that a narrow model wastes no channel.
    rates = (4.0 * max(rows, columns)) ** -torch.linspace(0, 1, width // 4) * 2
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
    angles = (places[..., None] * rates).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Block(nn.Module):
    def __init__(self, width: int, fewest_heads: int) -> None:
        super().__init__()
        self.heads = max(n for n in range(1, max(fewest_heads, width // 64) + 1) if width % n == 0)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width, False)
        self.mix = nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, bias: Tensor | None, wanted: slice) -> Tensor:
        normed = self.attention_norm(x)
        query = self.query(normed[:, wanted]).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        pairs = self.key_value(normed).unflatten(-1, (2, self.heads, -1))
        key, value = (part.transpose(1, 2) for part in pairs.unbind(2))
        mask = None if bias is None else bias[:, None, None].to(query.dtype)
        attended = scaled_dot_product_attention(query, key, value, mask)
        x = x[:, wanted] + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.contract(gelu(self.expand(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, fewest_heads: int = 2) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, fewest_heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, bias: Tensor | None = None, wanted: slice = slice(None)) -> Tensor:
        """`bias` adds to the attention that each token gets. Only the `wanted` come out."""
        for block in self.blocks:
            x = block(x, bias, wanted if block is self.blocks[-1] else slice(None))
        return self.norm(x)
