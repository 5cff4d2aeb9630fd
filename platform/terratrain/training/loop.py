"""The training loop of one stage: bursts of steps, and between them logs, scores and saves."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from terratrain.config.settings import TrainerSettings
from terratrain.data.random import hashed
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.errors import RunError
from terratrain.task import Task
from terratrain.tracking.run import Run
from terratrain.training import checkpoints
from terratrain.training.backend import World
from terratrain.training.best import Best
from terratrain.training.checkpoints import Checkpoint
from terratrain.training.meter import Meter, peak_flops
from terratrain.training.schedules import rate
from terratrain.training.setup import DTYPES, precision, stages_of
from terratrain.training.updaters import Updaters

_BURST_SECONDS = 0.5  # within a burst, no step waits for the device
_FLOPS_A_THREAD = 500_000_000  # with less work in a pass, one more thread only waits
_SPEED_LOG_SECONDS = 10
_CHECKPOINT_SECONDS = 300
_VALIDATIONS, _VALIDATION_SHARE = 10, 0.25  # at most; the share is of the samples trained on

Series = dict[str, list[float]]  # each ends at the current step


class Control:
    """Decisions that hang on a clock or a file. The leader makes them, so that workers agree."""

    def __init__(
        self, run: Run, trainer: TrainerSettings, world: World, on_sync: Callable[[], None] | None
    ) -> None:
        self.run, self.trainer, self.world, self.on_sync = run, trainer, world, on_sync
        self.started = self.saved_at = time.monotonic()
        self.burst_seconds = 0.0
        self.stopping = self.out_of_time = self.save_due = False

    def decide(self, burst_started: float) -> None:
        now = time.monotonic()
        mine = [
            now - burst_started,
            not self.trainer.checkpoint_every and now - self.saved_at > _CHECKPOINT_SECONDS,
            self.world.is_leader and self.run.stop_request() is not None,
            now - self.started > 60 * (self.trainer.max_minutes or math.inf),
        ]
        self.burst_seconds, save_due, asked, late = self.world.leaders(mine)
        self.save_due, self.stopping = bool(save_due), bool(asked or late)
        self.out_of_time = bool(late and not asked)


class StageLoop:
    def __init__(
        self, task: Task, index: int, first: int, shards: Shards, control: Control
    ) -> None:
        stages, world = stages_of(task), control.world
        self.control, self.run, self.world = control, control.run, world
        self.stage, self.trainer = stages[index], control.trainer
        self.first, self.last = first, first + self.stage.steps
        self.step = first
        self.prefix = "" if index == len(stages) - 1 else f"{self.stage.name}/"
        self.seed = stage_seed(task.settings.seed, first)
        self.validation = None
        if "validation" in shards.splits:
            self.validation = Stream(task, shards, "validation")
        self.validate_every = self.trainer.validate_every or self._affordable_interval()
        self.checkpoint_every = self.trainer.checkpoint_every or self.last
        self.fork_at = self.run.spec.get("fork_at") or 0
        self.best = Best()
        self.updaters = Updaters(task, self.stage, Stream(task, shards, "train"), self.seed, world)
        self.all_threads = torch.get_num_threads()
        if self.updaters.flops and world.device.type == "cpu":
            busy = self.updaters.flops * self.updaters.feed.micro_batch // _FLOPS_A_THREAD
            torch.set_num_threads(min(max(busy, 1), self.all_threads))
        peak = peak_flops(world.device, DTYPES[precision(self.trainer)])
        self.meter = Meter(self.stage.batch_size, self.updaters.flops, peak, world)
        self.speed_logged_at = time.monotonic()

    def train(self, state: Checkpoint) -> Checkpoint:
        """From `state` to the end of the stage, or to a stop. Gives the last checkpoint."""
        control = self.control
        self.step = state.step
        for name, update_state in state.updates.items() if self.step > self.first else ():
            self.updaters.by_name[name].restore(update_state)
        self.best = Best.restore(state.best)
        self._log_setup()
        length = 1
        while self.step < self.last and not control.stopping:
            self._log(self._burst(self._steps_to_next_duty(length)))
            ending = self.step == self.last or control.stopping
            self._log_speed(ending)
            scheduled = (self.step - self.first) % self.validate_every == 0
            if scheduled or self.step == self.last or control.out_of_time:
                self._validate(may_keep=scheduled or self.step == self.last)
            save_due = self.step % self.checkpoint_every == 0 or self.step == self.fork_at
            if ending or save_due or control.save_due:
                state = self._save()
            if control.on_sync:
                control.on_sync()
            length = max(1, min(int(_BURST_SECONDS / self.meter.step_seconds), 10 * length))
        return state

    def _steps_to_next_duty(self, most: int) -> int:
        to_validation = self.validate_every - (self.step - self.first) % self.validate_every
        to_checkpoint = self.checkpoint_every - self.step % self.checkpoint_every
        to_end = (self.fork_at if self.step < self.fork_at else self.last) - self.step
        return min(most, to_validation, to_checkpoint, to_end)

    def _burst(self, steps: int) -> Series:
        started, cpu, waited = time.monotonic(), time.process_time(), self.updaters.feed.waited
        losses: list[Tensor] = []
        for _ in range(steps):
            self._seed_torch(self.step)
            losses.append(self.updaters.step(self.step - self.first))
            self.step += 1
        series = self.world.sum(torch.stack(losses)).T.tolist()
        self.control.decide(started)
        cpu, waited = time.process_time() - cpu, self.updaters.feed.waited - waited
        self.meter.add(steps, self.control.burst_seconds, cpu, waited)
        share = rate(self.trainer, self.step - 1 - self.first, self.stage.steps)
        return dict(zip(self.updaters.by_name, series, strict=True)) | {"lr_share": [share]}

    def _seed_torch(self, step: int) -> None:
        """So that a network that draws its own randomness still resumes exactly."""
        seed = hash((self.seed, step, self.world.rank))
        torch.default_generator.manual_seed(seed)
        if self.world.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _affordable_interval(self) -> int:
        samples = self.stage.steps * self.stage.batch_size
        count = int(_VALIDATION_SHARE * samples / self.validation.size) if self.validation else 1
        return math.ceil(self.stage.steps / min(max(count, 1), _VALIDATIONS))

    def _validate(self, may_keep: bool) -> None:
        if not self.validation:
            return
        self._seed_torch(-self.step)
        losses = {f"val_{k}": v for k, v in self.updaters.validate(self.validation).items()}
        if losses and may_keep and self.stage.keep_best:
            name, loss = next(iter(losses.items()))
            if loss < self.best.loss:
                self.best = Best(self.step, loss, self.updaters.weights())
            if self.step == self.last:  # the last value describes the model
                losses |= {name: self.best.loss, f"last_{name}": loss, "kept_step": self.best.step}
        self._log({name: [loss] for name, loss in losses.items()})

    def _save(self) -> Checkpoint:
        updates = {name: updater.state() for name, updater in self.updaters.by_name.items()}
        if self.step == self.last:
            state = Checkpoint(self.step, self.best.weights or self.updaters.weights(), updates)
        else:
            state = Checkpoint(self.step, self.updaters.weights(), updates, self.best.state())
        if not all(tensor.isfinite().all() for tensor in state.weights.values()):
            raise _diverged("a weight", self.step)
        if self.world.is_leader:
            checkpoints.save(self.run, state, self.trainer.keep_checkpoints)
        self.control.saved_at = time.monotonic()
        return state

    def _log(self, metrics: Series) -> None:
        """Every worker has the same values, so all fail together if one is not finite."""
        for name, values in metrics.items():
            for step, value in enumerate(values, self.step - len(values) + 1):
                if not math.isfinite(value):
                    raise _diverged(name, step)
        if self.world.is_leader:
            self.run.log_metrics(self.step, {self.prefix + k: v for k, v in metrics.items()})

    def _log_speed(self, ending: bool) -> None:
        if ending or time.monotonic() - self.speed_logged_at > _SPEED_LOG_SECONDS:
            self.speed_logged_at = time.monotonic()
            figures = self.meter.read(self.step - self.first)
            self._log({name: [value] for name, value in figures.items()})

    def _log_setup(self) -> None:
        if self.world.is_leader:
            setup = {"compile": self.updaters.compile_mode, "peak_flops": self.meter.peak}
            self.run.log("stage", setup={self.prefix + k: v for k, v in setup.items()})

    def close(self) -> None:
        torch.set_num_threads(self.all_threads)
        self.updaters.close()


def stage_seed(seed: int, first_step: int) -> int:
    return int(hashed(seed, first_step)[0] >> 1)


def _diverged(what: str, step: int) -> RunError:
    return RunError(
        f"Training diverged: {what} or its gradient is not finite at step {step}. "
        "Train again with a lower trainer.lr."
    )
