"""Small tasks on synthetic points, one for each way of training. Tests find them as plugins."""

import os
import signal
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus
from torch.utils._python_dispatch import _get_current_dispatch_mode

from terratrain.config.settings import DataSettings, ModelSettings, Settings
from terratrain.task import Descend, Plan, Record, Reduce, Solve, Stage, Task

CENTRES = np.array([[0, 0, 0], [5, 0, 1], [0, 5, -1]])


@dataclass
class Points(DataSettings):
    pieces: int = 3
    gate: str | None = None  # the last piece waits for this file


@dataclass
class Knobs(ModelSettings):
    method: str = "levenberg-marquardt"
    double: bool = False
    dropout: float = 0
    pause: float = 0  # seconds a step
    fault: str | None = None
    marker: str | None = None  # a file; with one, the fault happens only until it exists


@dataclass
class ExampleSettings(Settings):
    data: Points = field(default_factory=Points)
    model: Knobs = field(default_factory=Knobs)


def points(piece, gate):
    while gate and not Path(gate).exists():
        time.sleep(0.05)
    random = np.random.default_rng(piece)
    for record in range(4):
        rows = int(random.integers(5, 20))
        x = (CENTRES[random.integers(3, size=rows)] + random.normal(size=(rows, 3))).astype("f4")
        ids = 1000 * piece + 100 * record + np.arange(rows)
        yield Record({"x": x, "id": ids}, group=f"{piece}-{record}", sums={"x": x.sum(0)})


def mlp(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


class OnPoints(Task):
    Settings = ExampleSettings

    @classmethod
    def plan(cls, data):
        last = data.pieces - 1
        return Plan([partial(points, n, data.gate if n == last else None) for n in range(last + 1)])

    def cut(self, record, samples, split, random):
        rows = super().cut(record, samples, split, random)
        return rows | {"noise": random.normal(2).astype("f4"), "weight": 1 + rows["id"] % 3}


class Line(OnPoints):
    """Odd widths, so that nothing divides evenly among workers."""

    def __init__(self, settings, facts):
        super().__init__(settings, facts)
        self.dtype = torch.float64 if settings.model.double else torch.float32
        self.network = nn.Sequential(
            mlp(3, 7, 5, 7, 5), nn.Dropout(settings.model.dropout), mlp(5, 1)
        )
        self.network.to(self.dtype)
        if settings.model.fault == "complex":
            self.network.phase = nn.Parameter(torch.ones(1, dtype=torch.complex64))
        self.calls = 0

    def loss(self, batch):
        knobs, x = self.settings.model, batch["x"].to(self.dtype)
        error = self.network(x)[:, 0] - (x[:, 0] - x[:, 1]) / 4 - 0.1 * batch["noise"][:, 0]
        time.sleep(knobs.pause)
        self.calls += not _get_current_dispatch_mode()  # as when the FLOPs are counted
        if knobs.fault and self.calls > 11 and not (knobs.marker and Path(knobs.marker).exists()):
            return self.fail(error)
        return error.square()

    def fail(self, error):
        knobs = self.settings.model
        if knobs.fault == "nan":
            return error * torch.nan
        if knobs.fault == "nan_gradient":
            return error.square() + (error * 0).sqrt()
        if knobs.fault == "memory":
            torch.empty(2**50)
        if torch.distributed.get_rank() == torch.distributed.get_world_size() - 1:
            if knobs.marker:
                Path(knobs.marker).touch()
            if knobs.fault == "raise":
                raise ZeroDivisionError("planted")
            os.kill(os.getpid(), signal.SIGKILL)
        return error.square()

    def stages(self):
        return [Stage([Descend(self.network, self.loss, lr=0.02)], steps=12, batch_size=10)]


class GAN(OnPoints):
    """Two networks in turn, each loss running through both."""

    def __init__(self, settings, facts):
        super().__init__(settings, facts)
        self.generator, self.critic = mlp(2, 7, 3), mlp(3, 5, 1)

    def critic_loss(self, batch):
        fake = self.generator(batch["noise"])
        return (softplus(-self.critic(batch["x"])) + softplus(self.critic(fake)))[:, 0]

    def generator_loss(self, batch):
        return softplus(-self.critic(self.generator(batch["noise"])))[:, 0]

    def stages(self):
        critic = Descend(self.critic, self.critic_loss, 0.05, "sgd", name="critic_loss")
        return [Stage([critic, Descend(self.generator, self.generator_loss, 0.01)], 12, 10)]


class Staged(OnPoints):
    """An autoencoder, and then a head on its frozen encoder."""

    def __init__(self, settings, facts):
        super().__init__(settings, facts)
        self.autoencoder, self.head = nn.Sequential(mlp(3, 7, 2), mlp(2, 7, 3)), mlp(2, 5, 1)

    def rebuilding_loss(self, batch):
        return (self.autoencoder(batch["x"]) - batch["x"]).square().mean(1)

    def head_loss(self, batch):
        return (self.head(self.autoencoder[0](batch["x"]))[:, 0] - batch["x"][:, 2]).square()

    def stages(self):
        return [
            Stage([Descend(self.autoencoder, self.rebuilding_loss, 0.02)], 6, 10, "pretrain"),
            Stage([Descend(self.head, self.head_loss, 0.02)], 6, 7, "head"),
        ]


class Decay(OnPoints):
    """u' = -u with u(0) = 1 on [0, 1], from the equation alone: gradient steps, then a solver."""

    def __init__(self, settings, facts):
        super().__init__(settings, facts)
        self.network = mlp(1, 6, 1).double()

    def cut(self, record, samples, split, random):
        return {"t": record["id"][samples, None] * 0.618 % 1}

    def solution(self, t):
        return 1 + t * self.network(t)

    def residuals(self, batch):
        u, slope = torch.func.jvp(self.solution, (batch["t"],), (torch.ones_like(batch["t"]),))
        return slope + u

    def stages(self):
        warm_up = Descend(self.network, lambda batch: self.residuals(batch).square()[:, 0], 0.01)
        solve = Solve(self.network, self.residuals, self.settings.model.method)
        return [Stage([warm_up], 5, 10, "warm_up"), Stage([solve], 40, 50, "solve")]


class KMeans(OnPoints):
    def __init__(self, settings, facts):
        super().__init__(settings, facts)
        self.centres = nn.Buffer(torch.eye(3, dtype=torch.float64))

    def statistics(self, batch):
        x, weight = batch["x"].double(), batch["weight"].double()
        distance, nearest = (x[:, None] - self.centres).square().sum(2).min(1)
        members = nn.functional.one_hot(nearest, 3) * weight[:, None]
        return {"sums": members.T @ x, "weights": members.sum(0), "inertia": distance @ weight}

    def move_centres(self, totals):
        self.centres.copy_(totals["sums"] / totals["weights"][:, None])
        return totals["inertia"]

    def stages(self):
        return [Stage([Reduce(self.statistics, self.move_centres)], 8, 16)]


class Cheat(Line):
    """Breaks the contract in the way that `model.fault` names."""

    def cut(self, record, samples, split, random):
        rows = super().cut(record, samples, split, random)
        if self.settings.model.fault == "own_randomness":
            rows["x"] = rows["x"] + np.random.default_rng().random(rows["x"].shape, "f4")
        return rows

    def loss(self, batch):
        x, fault = batch["x"], self.settings.model.fault
        self.calls += 1
        error = self.network(x - x.mean(0) if fault == "batch_statistics" else x)[:, 0] - 1
        forgotten = self.calls if fault == "hidden_state" and self.calls > 5 else 0
        return (error - forgotten).square()
