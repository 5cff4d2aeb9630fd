"""AdamW, SGD and Muon, from torch's fused kernels: DeepSpeed's own would be compiled."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from terratrain.config.settings import TrainerSettings
from terratrain.task import Descend
from terratrain.training.backend import World
from terratrain.training.layout import Layout


def build_optimizer(
    update: Descend, trainer: TrainerSettings, zero: int, world: World, dtype: torch.dtype
) -> torch.optim.Optimizer:
    """Each group carries its `layout`. The engine sets the learning rate at every step."""
    kind, network = trainer.optimizer or update.optimizer, update.network
    decay = update.weight_decay if trainer.weight_decay is None else trainer.weight_decay
    hidden = _hidden_matrices(network) if kind == "muon" else set()
    members: dict[tuple[bool, bool], dict[str, nn.Parameter]] = defaultdict(dict)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            members[parameter.ndim > 1, name in hidden][name] = parameter
    groups = [
        {
            "params": list(named.values()),
            "weight_decay": decay if is_matrix else 0.0,
            "muon": is_hidden,
            "layout": Layout(list(named), [p.shape for p in named.values()], zero, world),
        }
        for (is_matrix, is_hidden), named in members.items()
    ]
    if kind == "sgd":
        return torch.optim.SGD(groups, momentum=trainer.betas[0], foreach=True)
    if kind == "muon":
        return Muon(groups, update.momentum, dtype == torch.bfloat16, trainer.betas)
    return torch.optim.AdamW(groups, betas=trainer.betas, fused=True)


def _hidden_matrices(network: nn.Module) -> set[str]:
    """The weights of linear and convolution layers, less the first layer and the last."""
    layers = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    names = [name for name, module in network.named_modules() if isinstance(module, layers)]
    return {f"{name}.weight" for name in names[1:-1]}


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al. 2024) for hidden matrices, and AdamW for the rest.

    The momentum is elementwise, so ZeRO splits it like Adam's and checkpoints stay portable.
    Steps are scaled to the size of AdamW's, so that one learning rate serves both.
    """

    def __init__(
        self, groups: list[dict], momentum: float, in_bf16: bool, betas: tuple[float, float]
    ) -> None:
        super().__init__(groups, betas=betas, fused=True)
        self.momentum, self.in_bf16 = momentum, in_bf16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        for group in groups:
            if group["muon"] and group["params"]:
                self._muon_step(group)
        self.param_groups = [group for group in groups if not group["muon"]]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _muon_step(self, group: dict[str, Any]) -> None:
        pieces, layout = group["params"], group["layout"]
        for piece in pieces:
            if not self.state[piece]:
                self.state[piece]["momentum"] = torch.zeros_like(piece)
        momenta = [self.state[piece]["momentum"] for piece in pieces]
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in pieces]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        directions = layout.gather(torch._foreach_lerp(gradients, momenta, self.momentum))
        for shape in dict.fromkeys(layout.shapes):
            alike = [index for index, other in enumerate(layout.shapes) if other == shape]
            matrices = torch.stack([directions[index] for index in alike]).flatten(2)
            steps = orthogonalize(matrices.bfloat16() if self.in_bf16 else matrices)
            steps = steps.to(matrices.dtype) * (0.2 * max(matrices.shape[1:]) ** 0.5)
            for index, step in zip(alike, steps.reshape(-1, *shape), strict=True):
                directions[index] = step
        torch._foreach_mul_(pieces, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(pieces, layout.scatter(directions), alpha=-group["lr"])


def orthogonalize(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring each matrix's singular values near 1."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445
        )
    return x.mT if tall else x
