"""What a step takes, counted on tensors that have shapes and no values."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.launch.sizing import state_gb
from terratrain.task import Descend, Task
from terratrain.training.feed import to_device
from terratrain.training.meter import flops_per_sample
from terratrain.training.setup import stages_of, zero_stage


@dataclass
class Cost:
    flops: int  # of the last stage's step, over all workers
    bytes: int  # on one worker, at most: in float32, without recomputation


def step_cost(task: Task, shards: Shards) -> Cost:
    stage, trainer = stages_of(task)[-1], task.settings.trainer
    arrays = Stream(task, shards, "train").shuffled(0, 1, np.arange(1), np.arange(1))
    sample = to_device({k: v[0] for k, v in arrays.items()}, next(task.parameters()).device)
    weights = {parameter.untyped_storage() for parameter in task.parameters()}
    saved: set[torch.UntypedStorage] = set()

    def note(tensor: Tensor) -> Tensor:
        saved.add(tensor.untyped_storage())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        flops = sum(flops_per_sample(u, sample) for u in stage.updates if isinstance(u, Descend))
    micro_batch = -(-stage.batch_size // (trainer.workers * trainer.accumulation))
    activations = micro_batch * sum(storage.nbytes() for storage in saved - weights)
    parameters = sum(parameter.numel() for parameter in task.parameters())
    state = state_gb(parameters, trainer.workers, zero_stage(trainer)) * 2**30
    return Cost(flops * stage.batch_size, round(state + activations))
