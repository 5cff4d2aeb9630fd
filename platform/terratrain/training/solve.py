"""Solve updates: full-batch second-order steps in float64, from sums over all workers.

Batches also hold the stage's `step`, so that a weight in the residuals can follow a schedule.
"""

import math

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap
from torch.nn.utils import parameters_to_vector

from terratrain.task import Batch, Solve
from terratrain.training.backend import World
from terratrain.training.normal import DenseNormal, Normal, SparseNormal

_DAMPING_TRIES, _LEAST_DAMPING = 36, 1e-18
_LEAST_GAIN = 1e-7  # of the loss: a step that promises less is not worth taking
_PROBE = 0.1  # the share of a step at which its curvature is measured
_HISTORY = 50


def solve_batch(batch: Batch, step: int) -> Batch:
    """A batch as a Solve's functions get it."""
    batch = {k: v.double() if v.is_floating_point() else v for k, v in batch.items()}
    return batch | {"step": torch.full_like(batch["weight"], step)}


class _Residuals(nn.Module):
    """Rows scaled so that their squares sum to the weighted loss."""

    def __init__(self, update: Solve) -> None:
        super().__init__()
        self.network, self.residuals = update.network, update.residuals

    def forward(self, batch: Batch) -> Tensor:
        weights = batch["weight"]
        return self.residuals(batch).reshape(len(weights), -1) * weights.sqrt()[:, None]


def automatic_jacobian(update: Solve, batch: Batch) -> Tensor:
    """Sample by sample, since a sample's rows depend on no other."""
    rows = _Residuals(update)

    def row(parameters: dict[str, Tensor], sample: Batch) -> Tensor:
        alone = {name: tensor[None] for name, tensor in sample.items()}
        return functional_call(rows, parameters, (alone,))[0]

    named = {name: p for name, p in rows.named_parameters() if p.requires_grad}
    unweighted = batch | {"weight": torch.ones_like(batch["weight"])}
    blocks = vmap(jacrev(row), in_dims=(None, 0))(named, unweighted).values()
    return torch.cat([block.reshape(*block.shape[:2], -1) for block in blocks], dim=2)


class _Solver:
    def __init__(self, update: Solve, batches: list[Batch], world: World) -> None:
        self.update, self.rows, self.world = update, _Residuals(update), world
        self.named = {name: p for name, p in self.rows.named_parameters() if p.requires_grad}
        total = world.sum(torch.stack([batch["weight"].double().sum() for batch in batches]).sum())
        self.batches = [batch | {"weight": batch["weight"].double() / total} for batch in batches]
        self._turn_to(0)

    def _turn_to(self, step: int) -> None:
        self.at, self.batches = step, [solve_batch(batch, step) for batch in self.batches]

    def loss(self, batch: Batch) -> Tensor:
        return self.rows(solve_batch(batch, self.at)).square().sum()

    def close(self) -> None:
        pass


class LevenbergMarquardt(_Solver):
    """With geodesic acceleration (Transtrum and Sethna 2012), which follows curved valleys."""

    damping = 1.0
    stuck_at = math.nan  # the loss from which no step was found: another search would fail too

    @torch.no_grad()
    def step(self, step: int) -> Tensor:
        self._turn_to(step)
        start = parameters_to_vector(self.named.values())
        rows = self._rows_at(start)
        loss = self._total(rows)
        if loss.isfinite() and loss != self.stuck_at:
            normal = self._linearise()
            # Heavy damping can hide a way down, so a second search starts from next to none.
            dampings = dict.fromkeys((self.damping, _LEAST_DAMPING))
            if not any(self._search(normal, one, start, rows, loss) for one in dampings):
                self._set(start)
                self.stuck_at = loss.item()
        return loss / self.world.size

    def _search(
        self, normal: Normal, damping: float, start: Tensor, rows: Tensor, loss: Tensor
    ) -> bool:
        """Raise the damping until a step lowers the loss, and say whether one did."""
        for _ in range(_DAMPING_TRIES):
            if solve := normal.damped(damping):
                velocity = -solve(rows)
                along = normal.times_jacobian(velocity)
                promised = loss - self._total(rows + along)
                if promised <= _LEAST_GAIN * loss:
                    return False
                bend = (
                    self._rows_at(start + _PROBE * velocity) - rows - _PROBE * along
                ) / _PROBE**2
                correction = -solve(bend)
                if correction.norm() < velocity.norm() / 2:
                    velocity = velocity + correction
                gain = (loss - self._total(self._rows_at(start + velocity))) / promised
                if gain > 0:
                    easing = 10 if abs(gain - 1) < 0.02 else 3 if gain > 0.5 else 1
                    self.damping = max(damping / easing, _LEAST_DAMPING)
                    return True
            damping *= 4
        return False

    def _linearise(self) -> Normal:
        jacobian = self.update.jacobian or (lambda batch: automatic_jacobian(self.update, batch))
        blocks = [jacobian(batch) for batch in self.batches]
        scales = [batch["weight"].sqrt() for batch in self.batches]
        return (SparseNormal if blocks[0].is_sparse else DenseNormal)(blocks, scales, self.world)

    def _rows_at(self, vector: Tensor) -> Tensor:
        self._set(vector)
        return torch.cat([self.rows(batch).flatten() for batch in self.batches])

    def _total(self, rows: Tensor) -> Tensor:
        return self.world.sum(rows.square().sum())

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
        self._turn_to(step)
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
