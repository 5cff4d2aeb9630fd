"""A Descend update in its DeepSpeed engine.

DeepSpeed sees full-precision weights at every ZeRO stage. Lower precision comes from autocast
inside the engine, so one checkpoint format and one way of clipping serve every combination.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from terratrain.config.overrides import merge
from terratrain.config.settings import TrainerSettings
from terratrain.task import Batch, Descend
from terratrain.training.backend import World, import_deepspeed
from terratrain.training.feed import Feed
from terratrain.training.optimizers import build_optimizer
from terratrain.training.schedules import rate
from terratrain.training.setup import DTYPES, precision, repeated_blocks, zero_stage

_TORCH_LINEAR = nn.functional.linear
_FP16_FIRST_SCALE = 2.0**12
_FP16_STEPS_TO_GROW = 1000


class Objective(nn.Module):
    """The whole loss as the engine's module: ZeRO's hooks are right only for what runs inside."""

    def __init__(self, update: Descend, dtype: torch.dtype, compile_mode: str | None) -> None:
        super().__init__()
        self.network = update.network
        self.dtype = dtype
        self.loss: Callable[[Batch], Tensor] = update.loss
        self.training_loss = torch.compile(
            self.loss, dynamic=False, mode=compile_mode, disable=not compile_mode
        )

    def forward(self, batch: Batch) -> Tensor:
        weights = batch["weight"]
        with torch.autocast(weights.device.type, self.dtype, self.dtype != torch.float32):
            losses = (self.training_loss if self.training else self.loss)(batch)
        if losses.shape != weights.shape:
            raise ValueError(f"A loss must give one value a sample, not {tuple(losses.shape)}.")
        return (losses * weights).sum()


class Descender:
    def __init__(
        self,
        update: Descend,
        trainer: TrainerSettings,
        steps: int,
        feed: Feed,
        world: World,
        compile_mode: str | None,
    ) -> None:
        self.trainer, self.steps, self.feed, self.world = trainer, steps, feed, world
        self.peak_lr = trainer.lr or update.lr
        self.parameters = [p for p in update.network.parameters() if p.requires_grad]
        # ZeRO's partitions and DeepSpeed's exchange are float32, so float64 goes round both.
        self.is_double = self.parameters[0].dtype == torch.float64
        self.zero = 0 if self.is_double else zero_stage(trainer)
        dtype = torch.float32 if self.is_double else DTYPES[precision(trainer)]
        self.scaler = LossScaler(self.parameters) if dtype == torch.float16 else None
        if trainer.recompute:
            for block in repeated_blocks(update.network):
                block.forward = partial(
                    checkpoint, block.forward, use_reentrant=False, determinism_check="none"
                )
        self.optimizer = build_optimizer(update, trainer, self.zero, world, dtype)
        self.engine, *_ = import_deepspeed().initialize(
            model=Objective(update, dtype, compile_mode),
            optimizer=self.optimizer,
            config=self._config(),
        )
        shares_gradients = world.size > 1 or self.zero > 0
        self.engine.enable_backward_allreduce = shares_gradients and not self.is_double

    def _config(self) -> dict[str, Any]:
        # The default buckets would take gigabytes, whatever the size of the model.
        bucket = min(sum(p.numel() for p in self.parameters) // 2 * 2 + 2, 50_000_000)
        zero: dict[str, Any] = {
            "stage": self.zero,
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
            "sub_group_size": 2**62,  # one flat piece a group, as Layout expects
        }
        if self.trainer.offload:
            zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
        ours = {
            "train_micro_batch_size_per_gpu": self.feed.micro_batch,
            "gradient_accumulation_steps": self.trainer.accumulation,
            "gradient_clipping": self.trainer.clip if self.zero else 0.0,
            "zero_optimization": zero,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "timers": {"throughput": {"enabled": False}},  # it synchronises the device
        }
        return merge(ours, self.trainer.deepspeed)

    def step(self, step: int) -> Tensor:
        """Take a step of the stage, and return this worker's part of the loss."""
        for group in self.optimizer.param_groups:
            group["lr"] = self.peak_lr * rate(self.trainer, step, self.steps)
        batch, size = self.feed.batch(step), self.feed.micro_batch
        # DeepSpeed takes the mean over workers and micro-batches, and the weights already do.
        scale = (
            self.world.size * self.trainer.accumulation * (self.scaler.scale if self.scaler else 1)
        )
        losses, skipped_before, applied = [], self.engine.skipped_steps, True
        for first in range(0, len(batch["weight"]), size):
            loss = self.engine(
                {name: tensor[first : first + size] for name, tensor in batch.items()}
            )
            self.engine.backward(loss * scale)
            losses.append(loss.detach())
            if self.zero == 0 and self.engine.is_gradient_accumulation_boundary():
                if self.is_double:
                    self._average_gradients()
                applied = self._clip()
            self.engine.step()
        # ZeRO skips a step whose gradient is not finite. Outside fp16 that is divergence.
        applied = applied and self.engine.skipped_steps == skipped_before
        total = sum(losses[1:], losses[0])
        tolerated = self.scaler.update(applied) if self.scaler else applied
        return total if tolerated else total * torch.nan

    def _average_gradients(self) -> None:
        for parameter in self.parameters:
            if parameter.grad is not None:
                self.world.sum(parameter.grad).div_(self.world.size)

    def _clip(self) -> bool:
        """Stage 0's own clipping waits for the device, and does not notice an overflow."""
        if self.trainer.clip or self.scaler:
            norm = nn.utils.clip_grad_norm_(
                self.parameters, self.trainer.clip or torch.inf, foreach=True
            )
            if self.scaler and not norm.isfinite():
                self.optimizer.zero_grad()
                return False
        return True

    def loss(self, batch: Batch) -> Tensor:
        """The weighted sum over a validation batch."""
        return self.engine(batch)

    def _pieces(self, index: int) -> list[Tensor]:
        if self.zero == 3:
            return [self.engine.optimizer.fp32_partitioned_groups_flat[index]]
        return self.optimizer.param_groups[index]["params"]

    def state(self) -> dict[str, Tensor]:
        """Whole tensors under "kind/parameter name", whatever the stage and the worker count."""
        state = self.scaler.state() if self.scaler else {}
        for index, group in enumerate(self.optimizer.param_groups):
            layout, pieces = group["layout"], self._pieces(index)
            held = [self.optimizer.state.get(piece, {}) for piece in pieces]
            for kind in dict.fromkeys(kind for entry in held for kind in entry):
                # At stage 0 a parameter that never had a gradient has no state.
                blank = [torch.zeros(()) if kind == "step" else torch.zeros_like(p) for p in pieces]
                values = [entry.get(kind, none) for entry, none in zip(held, blank, strict=True)]
                if kind == "step":
                    whole = values * (len(layout.names) // len(values))
                else:
                    whole = layout.gather(values)
                for name, tensor in zip(layout.names, whole, strict=True):
                    if self.world.is_leader:
                        state[f"{kind}/{name}"] = tensor.to("cpu", copy=True)
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        if self.scaler:
            self.scaler.restore(state)
        for index, group in enumerate(self.optimizer.param_groups):
            layout, pieces = group["layout"], self._pieces(index)
            for kind in [
                k.partition("/")[0] for k in state if k.partition("/")[2] == layout.names[0]
            ]:
                whole = [state[f"{kind}/{name}"] for name in layout.names]
                values = whole[: len(pieces)] if kind == "step" else layout.scatter(whole)
                for piece, value in zip(pieces, values, strict=True):
                    self.optimizer.state[piece][kind] = value.to(piece.device, copy=True)

    def close(self) -> None:
        self.engine.destroy()
        nn.functional.linear = _TORCH_LINEAR  # ZeRO 3 leaves its own, which torch.func cannot use


class LossScaler:
    """Keeps fp16 gradients in range, and unscales them before DeepSpeed clips them."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self.scale, self.good_steps = _FP16_FIRST_SCALE, 0
        for parameter in parameters:
            parameter.register_hook(lambda gradient: gradient / self.scale)

    def update(self, applied: bool) -> bool:
        """Say whether there is still hope: a gradient that overflows unscaled is no overflow."""
        self.good_steps = self.good_steps + 1 if applied else 0
        if not applied:
            self.scale /= 2
        elif self.good_steps % _FP16_STEPS_TO_GROW == 0:
            self.scale *= 2
        return self.scale >= 1

    def state(self) -> dict[str, Tensor]:
        return {"loss_scale": torch.tensor([self.scale, self.good_steps], dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        if "loss_scale" in state:
            self.scale, self.good_steps = state["loss_scale"].tolist()
