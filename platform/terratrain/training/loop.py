"""The training loop. Every launcher sets up its workers and then calls `fit` in each."""

import math
import time
from collections.abc import Callable
from contextlib import closing

import torch
from torch import Tensor

from terratrain.config.compose import restore
from terratrain.data.random import hashed
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.errors import RunError
from terratrain.models.build import build_task, initial_weights
from terratrain.models.folder import save_model
from terratrain.task import Stage, Task
from terratrain.tracking.run import Run
from terratrain.training import checkpoints
from terratrain.training.backend import World
from terratrain.training.meter import Meter, device_name, peak_flops
from terratrain.training.schedules import rate
from terratrain.training.setup import DTYPES, precision, stages_of, zero_stage
from terratrain.training.updaters import Updaters

_SYNC_SECONDS = 0.5  # between syncs, no step waits for the device or for the other workers' logs
_SPEED_LOG_SECONDS = 10
_CHECKPOINT_SECONDS = 300
_VALIDATIONS, _VALIDATION_SHARE = 10, 0.25  # at most; the share is of the samples trained on


def fit(run: Run, shards: Shards, world: World, on_sync: Callable[[], None] | None = None) -> None:
    """Train from the newest checkpoint until the last step or a request to stop."""
    Trainer(run.refresh(), shards, world, on_sync).fit()


class Trainer:
    def __init__(
        self, run: Run, shards: Shards, world: World, on_sync: Callable[[], None] | None
    ) -> None:
        self.run, self.shards, self.world, self.on_sync = run, shards, world, on_sync
        self.settings = restore(run.config)
        self.trainer = self.settings.trainer
        self.is_leader = world.rank == 0
        self.started = self.saved_at = self.speed_logged_at = time.monotonic()
        self.stopping = False
        self.out_of_time = False  # such a run is scored; one that was told to stop only saves
        checkpoint = checkpoints.load_newest(run)
        self.step = checkpoint.step if checkpoint else 0
        self.weights = checkpoint.weights if checkpoint else initial_weights(run.folder)
        self.update_states = checkpoint.updates if checkpoint else {}

    def fit(self) -> None:
        task = self.build()
        self.log_start()
        stages, first = stages_of(task), 0
        for index, steps in enumerate(stage.steps for stage in stages):
            if self.step < first + steps and not self.stopping:
                prefix = "" if index == len(stages) - 1 else f"{stages[index].name}/"
                self.train_stage(task, stages_of(task)[index], first, prefix)
                task = self.build()  # ZeRO has taken the old one apart
            first += steps
        if self.is_leader:
            self.publish(task.eval())

    def build(self) -> Task:
        task = build_task(self.settings, self.shards.facts, self.run.folder)
        task.load_state_dict(task.state_dict() | self.weights)
        return task.to(self.world.device)

    def train_stage(self, task: Task, stage: Stage, first: int, prefix: str) -> None:
        seed, last = stage_seed(self.settings.seed, first), first + stage.steps
        training = Stream(task, self.shards, "train")
        has_validation = "validation" in self.shards.splits
        validation = Stream(task, self.shards, "validation") if has_validation else None
        validate_every = self.trainer.validate_every or _validation_interval(stage, validation)

        with closing(Updaters(task, stage, training, seed, self.world)) as updaters:
            for name, state in self.update_states.items() if self.step > first else ():
                updaters.by_name[name].restore(state)
            meter = self.meter(task, stage, updaters, prefix)
            interval = 1
            while self.step < last and not self.stopping:
                end = min(
                    self.step + interval,
                    last,
                    first + _next_multiple(self.step - first, validate_every),
                    _next_multiple(self.step, self.trainer.checkpoint_every or last),
                )
                started, waited = time.perf_counter(), updaters.feed.waited
                losses = []
                for step in range(self.step, end):
                    self.seed_torch(step)
                    losses.append(updaters.step(step - first))
                series, step_seconds, wants_save = self.sync(torch.stack(losses), started)
                meter.add(len(losses), step_seconds * len(losses), updaters.feed.waited - waited)
                interval = max(1, min(int(_SYNC_SECONDS / step_seconds), 10 * interval))
                self.step, ending = end, end == last or self.stopping

                metrics = dict(zip(updaters.by_name, series, strict=True))
                self.check_finite(metrics)
                metrics["lr_share"] = [rate(self.trainer, end - 1 - first, stage.steps)]
                if ending or time.monotonic() - self.speed_logged_at > _SPEED_LOG_SECONDS:
                    self.speed_logged_at = time.monotonic()
                    metrics |= {name: [value] for name, value in meter.read().items()}
                if validation and (
                    end == last or (end - first) % validate_every == 0 or self.out_of_time
                ):
                    self.seed_torch(-end)
                    scores = {f"val_{k}": [v] for k, v in updaters.validate(validation).items()}
                    self.check_finite(scores)
                    metrics |= scores
                self.log({prefix + name: values for name, values in metrics.items()})
                if ending or wants_save or end % (self.trainer.checkpoint_every or last) == 0:
                    self.save(updaters)
                if self.on_sync:
                    self.on_sync()

    def seed_torch(self, step: int) -> None:
        """So that a network that draws its own randomness still resumes exactly."""
        seed = hash((self.settings.seed, step, self.world.rank))
        torch.default_generator.manual_seed(seed)
        if self.world.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def sync(self, losses: Tensor, started: float) -> tuple[list[list[float]], float, bool]:
        """Sum the losses over the workers, who all adopt the leader's clock and decisions."""
        series = self.world.sum(losses).T.tolist()
        now, minutes = time.monotonic(), self.trainer.max_minutes or math.inf
        leaders = [
            (time.perf_counter() - started) / len(losses),
            not self.trainer.checkpoint_every and now - self.saved_at > _CHECKPOINT_SECONDS,
            self.is_leader and self.run.stop_request() is not None,
            now - self.started > 60 * minutes,
        ]
        shared = torch.tensor(leaders, dtype=torch.float64, device=self.world.device)
        step_seconds, wants_save, asked, late = self.world.sum(shared * self.is_leader).tolist()
        self.stopping, self.out_of_time = bool(asked or late), bool(late and not asked)
        return series, step_seconds, bool(wants_save)

    def check_finite(self, metrics: dict[str, list[float]]) -> None:
        for name, values in metrics.items():
            for step, value in enumerate(values, self.step - len(values) + 1):
                if not math.isfinite(value):
                    raise RunError(
                        f"Training diverged: {name} or its gradient is not finite at step {step}. "
                        "Train again with a lower trainer.lr."
                    )

    def meter(self, task: Task, stage: Stage, updaters: Updaters, prefix: str) -> Meter:
        dtype = DTYPES[precision(self.trainer)]
        peak = peak_flops(self.world.device, dtype, torch.get_num_threads())
        work = updaters.flops * stage.batch_size * stage.steps
        if self.is_leader:
            setup = {"compile": updaters.compile_mode, "peak_flops": peak}
            self.run.log("stage", setup={prefix + key: value for key, value in setup.items()})
            self.run.log_metrics(self.step, {f"{prefix}planned_flops": [work]})
        return Meter(stage.batch_size, updaters.flops, peak, self.world)

    def log_start(self) -> None:
        setup = {
            "device": device_name(self.world.device),
            "backend": torch.distributed.get_backend(),
            "workers": self.world.size,
            "zero": zero_stage(self.trainer),
            "precision": precision(self.trainer),
        }
        if self.is_leader:
            self.run.log("start", step=self.step, setup=setup)

    def log(self, metrics: dict[str, list[float]]) -> None:
        if self.is_leader:
            self.run.log_metrics(self.step, metrics)

    def save(self, updaters: Updaters) -> None:
        self.weights = updaters.weights()
        states = {name: updater.state() for name, updater in updaters.by_name.items()}
        if not all(tensor.isfinite().all() for tensor in self.weights.values()):
            self.check_finite({"a weight": [math.nan]})
        if self.is_leader:
            checkpoint = checkpoints.Checkpoint(self.step, self.weights, states)
            checkpoints.save(self.run, checkpoint, self.trainer.keep_checkpoints)
        self.saved_at = time.monotonic()

    def publish(self, task: Task) -> None:
        """Score the model, and write it."""
        if not self.stopping or self.out_of_time or self.step == self.run.spec["steps"]:
            split = "validation" if "validation" in self.shards.splits else "train"
            with torch.no_grad():
                report = task.evaluate(map(task.unpack, self.shards.records(split)))
            metrics = {"parameters": self.run.spec["parameters"], **report.metrics}
            self.log({name: [value] for name, value in metrics.items()})
            for name, figure in report.figures.items():
                self.run.log_figure(name, figure)
        save_model(task, self.run.refresh(), self.step)
        self.run.log("model", step=self.step)


def stage_seed(seed: int, first_step: int) -> int:
    return int(hashed(seed, first_step)[0] >> 1)


def _next_multiple(step: int, every: int) -> int:
    return (step // every + 1) * every


def _validation_interval(stage: Stage, validation: Stream | None) -> int:
    samples = stage.steps * stage.batch_size
    affordable = int(_VALIDATION_SHARE * samples / validation.size) if validation else 1
    return math.ceil(stage.steps / min(max(affordable, 1), _VALIDATIONS))
