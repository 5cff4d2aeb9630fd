"""The plain network: one MLP from coordinates to fields."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from terratrain.models.network import build_network
from terratrain_tasks.pinn.derivatives import Fields
from terratrain_tasks.pinn.domain import Bounds
from terratrain_tasks.pinn.settings import PINNModel

_ACTIVATIONS = {"tanh": torch.tanh, "sine": torch.sin}


class MLP(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int, layers: int, activation: str) -> None:
        super().__init__()
        sizes = pairwise([inputs, *[width] * layers, outputs])
        linears = [nn.Linear(*size, dtype=torch.float64) for size in sizes]
        for linear in linears:
            nn.init.xavier_normal_(linear.weight)
        self.hidden, self.last = nn.ModuleList(linears[:-1]), linears[-1]
        self.activation = _ACTIVATIONS[activation]

    def forward(self, values: Tensor) -> Tensor:
        for linear in self.hidden:
            values = self.activation(linear(values))
        return self.last(values)


class Plain(nn.Module):
    """Coordinates go in scaled to [-1, 1]. The network may be a user's."""

    def __init__(self, model: PINNModel, bounds: Bounds, fields: Sequence[str]) -> None:
        super().__init__()
        self.bounds, self.fields = bounds, fields
        sizes = {"width": model.width or 16, "layers": model.layers or 3}
        mlp = partial(MLP, activation=model.activation)
        self.network = build_network(model, mlp, inputs=len(bounds), outputs=len(fields), **sizes)
        self.double()

    def forward(self, points: Fields) -> Fields:
        scaled = [2 * (points[name] - a) / (b - a) - 1 for name, (a, b) in self.bounds.items()]
        return dict(zip(self.fields, self.network(torch.stack(scaled, -1)).unbind(-1), strict=True))
