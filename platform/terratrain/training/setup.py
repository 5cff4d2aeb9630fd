"""Settle what the settings leave open, and refuse what cannot work, before any worker starts."""

import dataclasses
import shutil

import torch

from terratrain.config.deepspeed_file import check_tuning
from terratrain.config.settings import TrainerSettings
from terratrain.errors import UserError, unknown
from terratrain.task import Descend, Solve, Stage, Task

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
SOLVERS = ("levenberg-marquardt", "lbfgs")


def stages_of(task: Task) -> list[Stage]:
    """The task's stages under the trainer's settings. `trainer.steps` is shared out among them."""
    trainer, stages = task.settings.trainer, task.stages()
    planned = sum(stage.steps for stage in stages)
    total = trainer.steps or planned
    if total < len(stages):
        raise UserError(
            f"This task has {len(stages)} stages. Raise trainer.steps to at least that."
        )
    fitted, start, planned_end = [], 0, 0
    for later, stage in zip(reversed(range(len(stages))), stages, strict=True):
        planned_end += stage.steps
        end = min(max(start + 1, round(total * planned_end / planned)), total - later)
        batch_size = trainer.batch_size or stage.batch_size
        keep_best = stage.keep_best if trainer.keep_best is None else trainer.keep_best
        fitted.append(
            dataclasses.replace(
                stage, steps=end - start, batch_size=batch_size, keep_best=keep_best
            )
        )
        start = end
    return fitted


def zero_stage(trainer: TrainerSettings) -> int:
    """One worker has nothing to share out, and stage 0 is then the fastest."""
    if trainer.zero != "auto":
        return trainer.zero
    return 1 if trainer.workers > 1 or trainer.offload else 0


def precision(trainer: TrainerSettings) -> str:
    """On a CPU, even one with bf16 units, float32 is several times faster at the usual sizes."""
    if trainer.precision != "auto":
        return trainer.precision
    has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" if has_bf16 else "fp32"


def has_compiler() -> bool:
    return shutil.which("gcc" if torch.cuda.is_available() else "g++") is not None


def check_setup(task: Task) -> None:
    trainer = task.settings.trainer
    zero = zero_stage(trainer)
    check_tuning(trainer.deepspeed)
    if trainer.offload and zero == 0:
        raise UserError("trainer.offload moves ZeRO's partitions. Set trainer.zero to 1, 2 or 3.")
    if trainer.compile is True and zero == 3:
        raise UserError("ZeRO 3's hooks cannot be compiled. Drop trainer.compile, or use ZeRO 2.")
    if trainer.compile is True and not has_compiler():
        raise UserError("trainer.compile needs gcc and g++. Install them, or drop the setting.")
    for stage in stages_of(task):
        for update in stage.updates:
            if isinstance(update, Descend | Solve):
                _check_update(update, trainer)


def _check_update(update: Descend | Solve, trainer: TrainerSettings) -> None:
    dtypes = {p.dtype for p in update.network.parameters() if p.requires_grad}
    if not dtypes:
        raise UserError(f"Every parameter behind {update.name!r} is frozen. Shorten `freeze`.")
    if isinstance(update, Solve):
        if update.method not in SOLVERS:
            raise unknown("Solve method", update.method, SOLVERS)
        if dtypes != {torch.float64}:
            raise UserError("Solve needs a float64 network. Build it with `.double()`.")
    elif dtypes not in ({torch.float32}, {torch.float64}):
        raise UserError(
            "A network's weights must be all float32 or all float64. Store complex weights as "
            "real pairs, and get lower precision from trainer.precision."
        )
    elif dtypes == {torch.float64} and (
        trainer.zero not in ("auto", 0) or trainer.offload or trainer.precision in ("bf16", "fp16")
    ):
        raise UserError(
            "A float64 network trains at ZeRO 0, since the other stages round to float32. "
            "Drop trainer.zero, trainer.offload and trainer.precision."
        )
    if trainer.recompute and not repeated_blocks(update.network):
        raise UserError(
            "trainer.recompute works on the blocks in a network's nn.ModuleList, and this "
            "network has none. Drop the setting."
        )


def repeated_blocks(network: torch.nn.Module) -> list[torch.nn.Module]:
    if isinstance(network, torch.nn.ModuleList):
        return list(network)
    return [block for child in network.children() for block in repeated_blocks(child)]
