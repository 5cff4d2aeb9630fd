"""Solve updates: full-batch second-order steps in float64, from sums over all workers."""

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap
from torch.nn.utils import parameters_to_vector

from terratrain.task import Batch, Solve
from terratrain.training.backend import World

_DAMPING_TRIES = 30
_HISTORY = 50


class _Residuals(nn.Module):
    """Rows scaled so that their squares sum to the weighted loss."""

    def __init__(self, update: Solve) -> None:
        super().__init__()
        self.network, self.residuals = update.network, update.residuals

    def forward(self, batch: Batch) -> Tensor:
        weights = batch["weight"].double()
        batch = {k: v.double() if v.is_floating_point() else v for k, v in batch.items()}
        return self.residuals(batch).reshape(len(weights), -1) * weights.sqrt()[:, None]


class _Solver:
    def __init__(self, update: Solve, batches: list[Batch], world: World) -> None:
        self.rows, self.world = _Residuals(update), world
        self.named = {name: p for name, p in self.rows.named_parameters() if p.requires_grad}
        total = world.sum(torch.stack([batch["weight"].double().sum() for batch in batches]).sum())
        self.batches = [batch | {"weight": batch["weight"] / total} for batch in batches]

    def loss(self, batch: Batch) -> Tensor:
        return self.rows(batch).square().sum()

    def close(self) -> None:
        pass


class LevenbergMarquardt(_Solver):
    damping = 1.0

    @torch.no_grad()
    def step(self, step: int) -> Tensor:
        start, loss = parameters_to_vector(self.named.values()), self._total_loss()
        normal, gradient = start.new_zeros(len(start), len(start)), torch.zeros_like(start)
        for batch in self.batches:
            jacobian = self._jacobian(batch)
            normal.addmm_(jacobian.T, jacobian)
            gradient += jacobian.T @ self.rows(batch).flatten()
        self.world.sum(normal), self.world.sum(gradient)
        identity = torch.eye(len(start), dtype=start.dtype, device=start.device)
        for _ in range(_DAMPING_TRIES):
            change, _ = torch.linalg.solve_ex(normal + self.damping * identity, gradient)
            self._set(start - change)
            if self._total_loss() < loss:
                self.damping /= 3
                break
            self.damping = min(self.damping * 2, 1e12)
        else:
            self._set(start)
        return loss / self.world.size

    def _total_loss(self) -> Tensor:
        return self.world.sum(torch.stack([self.loss(batch) for batch in self.batches]).sum())

    def _jacobian(self, batch: Batch) -> Tensor:
        """Sample by sample, since a sample's rows depend on no other."""

        def row(parameters: dict[str, Tensor], sample: Batch) -> Tensor:
            alone = {name: tensor[None] for name, tensor in sample.items()}
            return functional_call(self.rows, parameters, (alone,))[0]

        blocks = vmap(jacrev(row), in_dims=(None, 0))(self.named, batch).values()
        return torch.cat([block.reshape(block.shape[:2].numel(), -1) for block in blocks], dim=1)

    def _set(self, vector: Tensor) -> None:
        parameters = list(self.named.values())
        for p, part in zip(parameters, vector.split([p.numel() for p in parameters]), strict=True):
            p.copy_(part.view_as(p))

    def state(self) -> dict[str, Tensor]:
        return {"damping": torch.tensor(self.damping, dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.damping = state["damping"].item()


class LBFGS(_Solver):
    """Torch's, with the loss shared as well as the gradient, so that line searches agree."""

    _LISTS = ("old_dirs", "old_stps", "ro")
    _COUNTS = ("n_iter", "func_evals")

    def __init__(self, update: Solve, batches: list[Batch], world: World) -> None:
        super().__init__(update, batches, world)
        self.optimizer = torch.optim.LBFGS(
            self.named.values(),
            max_iter=1,
            max_eval=25,
            history_size=_HISTORY,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )
        self.memory = self.optimizer.state[next(iter(self.named.values()))]

    def step(self, step: int) -> Tensor:
        return self.optimizer.step(self._loss_and_gradient) / self.world.size

    def _loss_and_gradient(self) -> Tensor:
        parameters = list(self.named.values())
        loss = torch.stack([self.loss(batch) for batch in self.batches]).sum()
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = self.world.sum(gradient.contiguous())
        return self.world.sum(loss.detach())

    def state(self) -> dict[str, Tensor]:
        state = {}
        for key, value in self.memory.items():
            if key in self._LISTS:
                value = torch.stack(value) if value else []
            if key != "al":  # scratch space
                state[key] = torch.as_tensor(value, dtype=torch.float64).to("cpu", copy=True)
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        for key, stored in state.items():
            value = stored.to(self.world.device, copy=True)
            self.memory[key] = (
                list(value) if key in self._LISTS else int(value) if key in self._COUNTS else value
            )
