"""A user's own DeepSpeed JSON, as trainer settings."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from terratrain.config.overrides import Config, flatten, merge, nest
from terratrain.errors import UserError
from terratrain.files import read_json

# What the trainer must know of, under the name of its own setting.
_SETTINGS = {
    "train_batch_size": "batch_size",
    "gradient_accumulation_steps": "accumulation",
    "gradient_clipping": "clip",
    "zero_optimization.stage": "zero",
    "optimizer.params.lr": "lr",
    "optimizer.params.betas": "betas",
    "optimizer.params.weight_decay": "weight_decay",
}

# What DeepSpeed gets as it is: it changes speed, memory or logging, and no saved state.
_TUNING = (
    "zero_optimization.*_bucket_size",
    "zero_optimization.stage3_*",
    "zero_optimization.allgather_partitions",
    "zero_optimization.contiguous_gradients",
    "zero_optimization.overlap_comm",
    "zero_optimization.reduce_scatter",
    "zero_optimization.offload_optimizer.pin_memory",
    "communication_data_type",
    "comms_logger.*",
    "csv_monitor.*",
    "flops_profiler.*",
    "memory_breakdown",
    "steps_per_print",
    "tensorboard.*",
    "wall_clock_breakdown",
)

# What the trainer does anyway, so the file may say so.
_IMPLIED: dict[str, Any] = {
    "optimizer.params.eps": 1e-8,
    "zero_allow_untested_optimizer": True,
    "zero_optimization.offload_param.device": "none",
    "zero_optimization.offload_optimizer.device": "none",
    "fp16.loss_scale": 0,
    "fp16.loss_scale_window": 1000,
    "fp16.initial_scale_power": 16,
    "fp16.hysteresis": 2,
    "fp16.min_loss_scale": 1,
    "fp16.enabled": False,
    "bf16.enabled": False,
}

_INSTEAD = {
    "scheduler": "Use trainer.schedule and trainer.warmup.",
    "train_micro_batch_size_per_gpu": "Use train_batch_size: it holds on any number of workers.",
    "activation_checkpointing": "Use trainer.recompute=true.",
}


def read_deepspeed_file(path: str) -> Config:
    try:
        entries = flatten(read_json(Path(path).expanduser()))
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(f"trainer.deepspeed={path} is not a DeepSpeed JSON file: {error}") from None
    trainer: Config = {"deepspeed": {}}
    for key, value in entries.items():
        if value == "auto" or (key in _IMPLIED and value == _IMPLIED[key]):
            continue
        if key in _SETTINGS:
            trainer[_SETTINGS[key]] = value
        elif key in ("fp16.enabled", "bf16.enabled"):
            trainer["precision"] = key.partition(".")[0]
        elif key == "optimizer.type":
            trainer["optimizer"] = {"adam": "adamw"}.get(value.lower(), value.lower())
        elif (key, value) == ("zero_optimization.offload_optimizer.device", "cpu"):
            trainer["offload"] = True
        else:
            trainer["deepspeed"] = merge(trainer["deepspeed"], nest(key, value))
    return trainer


def check_tuning(tuning: Config) -> None:
    for key, value in flatten(tuning).items():
        if not any(fnmatch(key, pattern) for pattern in _TUNING):
            instead = _INSTEAD.get(key.partition(".")[0], "")
            raise UserError(
                f"The DeepSpeed setting {key}={value} is not supported: a run with it could not "
                f"be checkpointed and resumed exactly. Remove it. {instead}".strip()
            )
