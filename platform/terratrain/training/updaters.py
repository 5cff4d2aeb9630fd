"""A stage's updates, each bound to what carries it out."""

import gc
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from terratrain.config.overrides import dump
from terratrain.data.stream import Stream
from terratrain.files import digest
from terratrain.task import Descend, Reduce, Solve, Stage, Task
from terratrain.training.backend import World, import_deepspeed
from terratrain.training.descend import Descender
from terratrain.training.feed import Feed, one_pass, to_device
from terratrain.training.meter import flops_per_sample
from terratrain.training.reduce import Reducer
from terratrain.training.setup import has_compiler, zero_stage
from terratrain.training.solve import LBFGS, LevenbergMarquardt

# Measured on an H100: compiling takes half a minute, and saves a sixth to a half of each step.
_COMPILE_ABOVE_SECONDS = 120
_EAGER_STEP_SECONDS, _EAGER_FLOPS = 0.01, 3e14

_counted: dict[str, int] = {}


class Updater(Protocol):
    def step(self, step: int) -> Tensor:
        """This worker's part of the loss: the parts sum to the whole."""

    def state(self) -> dict[str, Tensor]: ...
    def restore(self, state: dict[str, Tensor]) -> None: ...
    def close(self) -> None: ...


class Updaters:
    def __init__(self, task: Task, stage: Stage, stream: Stream, seed: int, world: World) -> None:
        self.task, self.stage, self.stream, self.world = task, stage, stream, world
        trainer = task.settings.trainer
        if world.device.type == "cuda":
            gc.collect()  # earlier engines hold memory through reference cycles
        self.feed = Feed(stream, seed, stage.batch_size, trainer.accumulation, world, stage.steps)
        self.flops = self._count_flops()
        self.compile_mode = self._choose_compile_mode()
        self.by_name = {update.name: self._bind(update) for update in stage.updates}
        trainable = [p for p in task.parameters() if p.requires_grad]
        self._others = [self._outside(update, trainable) for update in stage.updates]

    def _count_flops(self) -> int:
        """Of a sample. Counting is slow, and a process may train the same model many times."""
        sample = to_device(self.stream.ordered(np.arange(1)), self.world.device)
        descents = [update for update in self.stage.updates if isinstance(update, Descend)]
        weights = [(p.shape, p.requires_grad) for p in self.task.parameters()]
        shapes = {name: tensor.shape for name, tensor in sample.items()}
        settings = dump(self.task.settings) | dict.fromkeys(("seed", "name", "trainer"))
        key = digest([self.stage.name, settings, self.task.facts, weights, shapes])
        if key not in _counted or self.task.settings.model.network:  # whose file may have changed
            _counted[key] = sum(flops_per_sample(update, sample) for update in descents)
        return _counted[key]

    def _choose_compile_mode(self) -> str | None:
        trainer, on_gpu = self.task.settings.trainer, self.world.device.type == "cuda"
        busy_seconds = self.flops * self.stage.batch_size / self.world.size / _EAGER_FLOPS
        is_long = self.stage.steps * max(_EAGER_STEP_SECONDS, busy_seconds) > _COMPILE_ABOVE_SECONDS
        pays = on_gpu and is_long and zero_stage(trainer) < 3 and has_compiler()
        if not (pays if trainer.compile == "auto" else trainer.compile):
            return None
        # A small model waits on kernel launches, which CUDA graphs remove. They reuse their
        # memory at each call, so a step must be a single call.
        is_one_call = trainer.accumulation == len(self.stage.updates) == 1
        wants_graphs = on_gpu and is_one_call and busy_seconds < _EAGER_STEP_SECONDS
        return "reduce-overhead" if wants_graphs else "default"

    def _bind(self, update: Descend | Solve | Reduce) -> Updater:
        stage, trainer, world = self.stage, self.task.settings.trainer, self.world
        if isinstance(update, Descend):
            return Descender(update, trainer, stage.steps, self.feed, world, self.compile_mode)
        if isinstance(update, Reduce):
            return Reducer(update, self.stream, stage.batch_size, world)
        solver = LBFGS if update.method == "lbfgs" else LevenbergMarquardt
        return solver(update, list(one_pass(self.stream, stage.batch_size, world)), world)

    @staticmethod
    def _outside(update: Descend | Solve | Reduce, parameters: list) -> list[Tensor]:
        own = set() if isinstance(update, Reduce) else set(update.network.parameters())
        return [parameter for parameter in parameters if parameter not in own]

    def step(self, step: int) -> Tensor:
        """Apply each update, with the other networks frozen so that no gradient reaches them."""
        losses = []
        for updater, others in zip(self.by_name.values(), self._others, strict=True):
            for parameter in others:
                parameter.requires_grad = False
            losses.append(updater.step(step).detach().double())
            for parameter in others:
                parameter.requires_grad = True
        return torch.stack(losses)

    def validate(self, stream: Stream) -> dict[str, float]:
        """Each loss over every validation sample, exactly once."""
        scored = {name: u.loss for name, u in self.by_name.items() if hasattr(u, "loss")}
        if not scored:
            return {}
        sums = torch.zeros(len(scored) + 1, dtype=torch.float64, device=self.world.device)
        self._set_training(False)
        with torch.no_grad():
            for batch in one_pass(stream, 2 * self.feed.micro_batch, self.world):
                parts = [*(loss(batch) for loss in scored.values()), batch["weight"].sum()]
                sums += torch.stack([part.double() for part in parts])
        self._set_training(True)
        self.world.sum(sums)
        return dict(zip(scored, (sums[:-1] / sums[-1]).tolist(), strict=True))

    def _set_training(self, training: bool) -> None:
        self.task.train(training)
        for updater in self.by_name.values():
            if isinstance(updater, Descender):
                updater.engine.train(training)

    def weights(self) -> dict[str, Tensor]:
        """Whole copies on the host, also at ZeRO 3. Every worker must call it."""
        weights = {}
        for name, tensor in self.task.state_dict(keep_vars=True).items():
            if hasattr(tensor, "ds_id"):
                with import_deepspeed().zero.GatheredParameters(tensor):
                    weights[name] = tensor.detach().to("cpu", copy=True)
            else:
                weights[name] = tensor.detach().to("cpu", copy=True)
        return weights

    def close(self) -> None:
        self.feed.close()
        for updater in self.by_name.values():
            updater.close()
        if self.compile_mode:
            torch.compiler.reset()  # after eight models, a reused process would stop compiling
