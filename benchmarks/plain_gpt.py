"""The GPT's peers: a plain torch loop in nanoGPT's manner, and Lightning.

They train terratrain's own network, from its first weights and on its batches. Those wait in the
device's memory, so that the peers pay nothing for data.
"""

import logging
import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch

import terratrain
from harness import Cost, Result, timed
from terratrain.config.compose import compose
from terratrain.config.overrides import split
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.models.build import build_task
from terratrain.training.backend import join_local_world
from terratrain.training.feed import one_pass, to_device
from terratrain.training.loop import stage_seed

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WARMUP, LEAST_RATE = 0.05, 0.1  # shares of the steps and of the peak rate, as in nanoGPT


@dataclass
class Job:
    """What `train vegetation` would do with these overrides, which name the steps and the batch."""

    overrides: list[str]
    shards: str

    @classmethod
    def of(cls, overrides):
        return cls(overrides, terratrain.prepare("vegetation", overrides).location)

    def load(self):
        """The untrained task, the batch of each step, and the validation stream."""
        settings, shards = compose("vegetation", split(self.overrides)), Shards(self.shards)
        task, trainer = build_task(settings, shards.facts).to(DEVICE), settings.trainer
        steps, lanes = np.arange(trainer.steps), np.arange(trainer.batch_size)
        stream, seed = Stream(task, shards, "train"), stage_seed(settings.seed, 0)
        whole = to_device(stream.shuffled(seed, len(lanes), steps, lanes), DEVICE)
        batches = [{name: tensor[step] for name, tensor in whole.items()} for step in steps]
        return task, batches, Stream(task, shards, "validation")


def mean_loss(task, batch):
    return (task.loss(batch) * batch["weight"]).sum() / batch["weight"].sum()


@torch.no_grad()
def validation_loss(task, stream):
    batches = list(one_pass(stream, 128, join_local_world()))
    total = sum((task.loss(batch) * batch["weight"]).sum() for batch in batches)
    return float(total / sum(batch["weight"].sum() for batch in batches))


def adamw_and_cosine(task, lr, steps):
    groups = [
        {"params": [p for p in task.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in task.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer, warmup = torch.optim.AdamW(groups, lr, (0.9, 0.95), fused=True), int(WARMUP * steps)

    def share(step):
        if step < warmup:
            return (step + 1) / warmup
        cosine = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return LEAST_RATE + (1 - LEAST_RATE) * cosine

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, share)


def _wait_for_device():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()


def plain(job, lr, compiled=False, bf16=False, validate=True):
    """Compiling is start-up, and so is the validation at the end."""
    torch.compiler.reset()  # after eight models, it would stop compiling
    with timed() as whole:
        task, batches, validation = job.load()
        optimizer, schedule = adamw_and_cosine(task, lr, len(batches))
        loss_of = torch.compile(mean_loss, dynamic=False, disable=not compiled)

        def backward(batch):
            with torch.autocast(DEVICE.type, torch.bfloat16, bf16):
                loss = loss_of(task, batch)
            loss.backward()

        backward(batches[0])
        optimizer.zero_grad()
        _wait_for_device()
        with timed() as steady:
            for batch in batches:
                backward(batch)
                torch.nn.utils.clip_grad_norm_(task.parameters(), 1.0, foreach=True)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            _wait_for_device()
        quality = {"val_loss": validation_loss(task, validation)} if validate else {}
    return Result(steady, whole - steady, quality=quality)


def with_lightning(job, lr):
    """Bare-bones, which its docs give as the fastest: no logs, checkpoints or progress bar."""
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.task = task

        def training_step(self, batch):
            return mean_loss(self.task, batch)

        def configure_optimizers(self):
            optimizer, schedule = adamw_and_cosine(self.task, lr, len(batches))
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with timed() as whole, warnings.catch_warnings(action="ignore"):
        task, batches, validation = job.load()
        trainer = lightning.Trainer(devices=1, max_epochs=1, gradient_clip_val=1.0, barebones=True)
        with timed() as steady:
            trainer.fit(Module(), torch.utils.data.DataLoader(batches, batch_size=None))
        quality = {"val_loss": validation_loss(task.to(DEVICE), validation)}
    return Result(steady, whole - steady, quality=quality)


def training_cost(metrics, steps):
    return Cost(metrics["step_seconds"] * steps, metrics["step_cpu_seconds"] * steps)


def ours(overrides, *shown):
    """Start-up is all but the steps: validation, scores, figures and MLflow too."""
    with timed() as whole:
        # A run would take every core, and the peers have only the harness's threads.
        run = terratrain.train(
            "vegetation", [f"cluster.cpus={torch.get_num_threads()}", *overrides]
        )
    steady = training_cost(run.metrics, run.steps)
    return Result(steady, whole - steady, quality={name: run.metrics[name] for name in shown})
