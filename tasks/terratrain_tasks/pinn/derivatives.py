"""Derivatives point by point: along the coordinates, and with respect to the weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call

Fields = dict[str, Tensor]  # a value for each point, by name
Solution = Callable[[Fields], Fields]  # from points to the fields there


def d(value: Tensor, *coordinates: Tensor) -> Tensor:
    """The derivative of any expression along each coordinate in turn: d(u, x, x) is u_xx."""
    for coordinate in coordinates:
        if not value.requires_grad:
            return torch.zeros_like(value)
        (value,) = torch.autograd.grad(
            value.sum(), coordinate, create_graph=True, materialize_grads=True
        )
    return value


def variables(coordinates: Fields) -> Fields:
    """Copies along which `d` works. They are not leaves, which torch's FLOP counter refuses."""
    return {name: values.detach().requires_grad_().clone() for name, values in coordinates.items()}


def weight_jacobian(
    network: nn.Module, rows_of: Callable[[Solution], Tensor], count: int
) -> Tensor:
    """Of `count` points' rows, as (points, a row's length, trainable weights).

    Each point gets a view of the weights to itself, so one backward pass gives the gradients of
    a whole column of residuals.
    """
    views = {
        name: weight.detach().expand(count, *weight.shape).requires_grad_()
        for name, weight in network.named_parameters()
        if weight.requires_grad
    }

    def at_one_point(weights: Fields, point: Fields) -> Fields:
        fields = functional_call(network, weights, ({k: v[None] for k, v in point.items()},))
        return {name: field[0] for name, field in fields.items()}

    return own_gradients(
        rows_of(lambda points: torch.vmap(at_one_point)(views, points)), *views.values()
    )


def own_gradients(rows: Tensor, *weights: Tensor) -> Tensor:
    """Of rows (points, length), where each point depends only on its own part of the weights."""
    columns = (
        torch.autograd.grad(column.sum(), weights, retain_graph=True, materialize_grads=True)
        for column in rows.T
    )
    flat = ([part[..., None].flatten(1) for part in parts] for parts in columns)
    return torch.stack([torch.cat(parts, 1) for parts in flat], 1)
