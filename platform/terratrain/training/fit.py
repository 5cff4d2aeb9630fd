"""A run from its newest checkpoint to its model. Every launcher calls `fit` in each worker."""

from collections.abc import Callable
from contextlib import closing

import torch
from threadpoolctl import threadpool_limits

from terratrain.config.compose import restore
from terratrain.data.shards import Shards
from terratrain.data.write import csv_text
from terratrain.models.build import build_task, initial_weights
from terratrain.models.folder import save_model
from terratrain.task import Task
from terratrain.tracking.run import Run
from terratrain.training.backend import World
from terratrain.training.checkpoints import Checkpoint, load_newest
from terratrain.training.derive import derived
from terratrain.training.loop import Control, StageLoop
from terratrain.training.meter import device_name
from terratrain.training.scoring import is_brief_trial, score
from terratrain.training.setup import precision, stages_of, zero_stage
from terratrain.training.sharing import SharedStage


def fit(run: Run, shards: Shards, world: World, on_sync: Callable[[], None] | None = None) -> None:
    """Train until the last step, the time limit or a request to stop."""
    settings = restore(run.refresh().config)
    control = Control(run, settings.trainer, world, on_sync)
    state = load_newest(run) or Checkpoint(0, initial_weights(run.folder), {})
    if world.is_leader:
        setup = {
            "device": device_name(world.device),
            "backend": torch.distributed.get_backend(),
            "workers": world.size,
            "places": list(world.places),
            "zero": zero_stage(settings.trainer),
            "precision": precision(settings.trainer),
        }
        run.log("start", step=state.step, setup=setup)

    def build() -> Task:
        """Anew after each stage, since ZeRO takes the networks apart."""
        task = build_task(settings, shards.facts, run.folder)
        pretrained = {} if state.step else task.pretrained()
        task.load_state_dict(task.state_dict() | pretrained | state.weights)
        return task.to(world.device)

    task, first = build(), 0
    for index, steps in enumerate([stage.steps for stage in stages_of(task)]):
        if state.step < first + steps and not control.stopping:
            # Left alone, numpy would take every core of the machine in each worker.
            with threadpool_limits(torch.get_num_threads()):
                state = _train_stage(task, index, first, state, shards, control)
            task = build()
        first += steps
    if world.is_leader:
        # A run that was told to stop has no time to spare for scores.
        if state.step == first or control.out_of_time:
            shards = derived(task, task.stages()[-1].derive, shards)
            _score(task.eval(), shards, run, state.step)
        save_model(task, run.refresh(), state.step)
        run.log("model", step=state.step)


def _train_stage(
    task: Task, index: int, first: int, state: Checkpoint, shards: Shards, control: Control
) -> Checkpoint:
    shared = SharedStage(task, index, first, shards, control.run, control.world)
    if state.step == first and (taken := shared.take()):
        return taken
    shards = derived(task, task.stages()[index].derive, shards)
    with closing(StageLoop(task, index, first, shards, control)) as loop:
        ended = loop.train(state)
    if state.step == first:
        shared.offer(ended)
    return ended


def _score(task: Task, shards: Shards, run: Run, step: int) -> None:
    task.wants_figures = not is_brief_trial(run.refresh())
    report = score(task, shards)
    metrics = {name: run.spec[name] for name in ("parameters", "tokens")} | report.metrics
    run.log_metrics(step, {name: [value] for name, value in metrics.items()})
    for name, figure in report.figures.items() if task.wants_figures else ():
        run.log_figure(name, figure)
    for name, table in report.tables.items():
        run.log_text(f"tables/{name}.csv", csv_text(table))
    for name, animation in report.animations.items():
        run.log_bytes(f"plots/{name}.gif", animation)
    if report.failure or run.failure:
        run.log("verdict", failure=report.failure)
    if report.failure:
        run.log("note", text=f"WARNING: the model failed its check. {report.failure}")
