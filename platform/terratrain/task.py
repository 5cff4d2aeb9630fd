"""The plugin contract. A task says what to learn; the platform does the rest.

    plan -> records -> shards -> cut -> batch -> stages of updates -> evaluate, predict

A task holds no training loop, no `torch.distributed` call, no tracking and no checkpoint.
Its results are the same on any number of workers as long as each sample's loss depends on
that sample alone, and its randomness comes from `cut`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from torch import Tensor, nn

from terratrain.config.settings import Settings
from terratrain.data.random import SampleRandom
from terratrain.data.records import Arrays, Plan, Record
from terratrain.errors import UserError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

__all__ = [
    "Arrays",
    "Batch",
    "Derive",
    "Descend",
    "Merit",
    "Plan",
    "Record",
    "Reduce",
    "Report",
    "SampleRandom",
    "Settings",
    "Solve",
    "Stage",
    "Task",
]

Batch = dict[str, Tensor]
"""What `cut` returned, as tensors on the device. Every batch has a `weight` for each sample."""


@dataclass
class Descend:
    """Gradient steps on one network, in a DeepSpeed engine of its own.

    `loss` gives one value a sample, and the platform minimises their weighted mean over all
    workers. It may call the task's other networks, which this update leaves unchanged.
    """

    network: nn.Module
    loss: Callable[[Batch], Tensor]
    lr: float = 1e-3
    optimizer: str = "adamw"
    name: str = "loss"
    weight_decay: float = 0.1  # of matrices
    momentum: float = 0.95  # Muon's


@dataclass
class Solve:
    """Second-order steps on a float64 network, each over the whole training split.

    `residuals` gives a row a sample, and the platform minimises the weighted mean of the rows'
    squared lengths. Batches also hold the stage's `step`. Take derivatives inside it with
    `torch.func`, or with `torch.autograd` if you give a `jacobian`, which may be sparse.
    """

    network: nn.Module
    residuals: Callable[[Batch], Tensor]
    method: str = "levenberg-marquardt"  # or "lbfgs"
    name: str = "loss"
    # (samples, a row's length, trainable parameters), where the task knows a faster way to it
    jacobian: Callable[[Batch], Tensor] | None = None


@dataclass
class Reduce:
    """One update from statistics summed over the whole training split.

    `statistics` gives sums over a batch. `apply` gets their totals, changes the task's buffers
    and returns the loss.
    """

    statistics: Callable[[Batch], dict[str, Tensor]]
    apply: Callable[[dict[str, Tensor]], Tensor]
    name: str = "loss"
    # Once converged, the final loss, from the task's buffers: later steps then read no data.
    settled: Callable[[], Tensor | None] = lambda: None


@dataclass
class Derive:
    """Records made from the prepared ones, such as a frozen encoder's features.

    They are computed once and cached as shards, for every run with the same data, the same
    weights in `network` and the same `key`. They keep their rows, and go through `unpack` too.
    """

    function: Callable[[Arrays], Arrays]  # from an unpacked record
    key: Any  # JSON: whatever else the result depends on
    network: nn.Module | None = None


@dataclass
class Stage:
    """Each step applies the updates in turn. The trainer's settings override the numbers."""

    updates: Sequence[Descend | Solve | Reduce]
    steps: int = 1000
    batch_size: int = 32
    name: str = "train"
    keep_best: bool = False  # end with the weights that validated best, not the last ones
    derive: Derive | None = None  # its records, and after the last stage those of `evaluate`
    # A sweep's trials train an earlier stage of Descend updates once, if they agree in the data,
    # the trainer, its networks' first weights and this: JSON of whatever else its losses use.
    shared_key: Any = None


@dataclass
class Report:
    metrics: dict[str, float] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    animations: dict[str, bytes] = field(default_factory=dict)  # GIFs
    failure: str = ""  # why the model cannot be trusted: `register` then refuses it


@dataclass
class Merit:
    """What the registry compares models by. They must agree in the data and in `conditions`."""

    metric: str = "val_loss"
    mode: Literal["min", "max"] = "min"
    conditions: dict[str, Any] = field(default_factory=dict)  # JSON: what else moves the metric


class Task(nn.Module):
    """Subclass this, and name the subclass in a `terratrain.tasks` entry point."""

    Settings: ClassVar[type[Any]] = Settings
    demo_sweep: ClassVar[str | None] = None  # what `terratrain demo` runs in place of one run
    demo_overrides: ClassVar[Sequence[str]] = ()
    demo_data: ClassVar[Sequence[str]] = ()  # overrides for `synthesize`
    synthetic_name: ClassVar[str] = "synthetic.nc"  # of the file or folder for `synthesize`
    scoring_keys: ClassVar[Sequence[str]] = ()  # of `data`, which `terratrain evaluate` may set
    wants_figures = True  # False where those of `evaluate` would go unsaved, so it may skip them

    def __init__(self, settings: Any, facts: dict[str, Any]) -> None:
        """`facts` are the plan's, plus the records' `rows` and `sums`, each by split.

        Raise UserError here for settings that do not suit the data: no worker has started yet.
        """
        super().__init__()
        self.settings = settings
        self.facts = facts

    def describe(self) -> str:
        """A line for the start of a run, with whatever was chosen for the user."""
        return ""

    # Data

    @classmethod
    def plan(cls, data: Any) -> Plan:
        """How to turn the source into records, from the `data` settings and metadata alone."""
        raise NotImplementedError

    def samples(self, rows: np.ndarray, split: str) -> np.ndarray:
        """How many samples make one pass over records of so many rows."""
        return rows

    def tokens_a_sample(self) -> int:
        """The unit in which scaling laws count data."""
        return 1

    def unpack(self, record: Arrays) -> Arrays:
        """Work that all of a record's samples share. The stream caches the result."""
        return record

    def cut(self, record: Arrays, samples: np.ndarray, split: str, random: SampleRandom) -> Arrays:
        """The numbered samples of an unpacked record, in bulk. `weight` is 1 unless given."""
        return {name: array[samples] for name, array in record.items()}

    # Training

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def pretrained(self) -> dict[str, Tensor]:
        """Weights from elsewhere to start from. A saved or resumed model does not ask again."""
        return {}

    # Results

    def calibrate(self, records: Iterable[Arrays]) -> None:
        """Once after training: fit buffers to the records that `evaluate` gets next."""

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        """Scores beside the baselines', from the validation split's unpacked records."""
        return Report()

    def some_rows(self, record: Arrays, rows: slice) -> Arrays:
        """A stretch of a record that `evaluate` gets. Give it if rows are separate cases, so that
        `terratrain compare` has intervals even where few records are held out."""
        raise NotImplementedError

    def merit(self, metrics: dict[str, float]) -> Merit:
        """Among a run's metrics, the one that says which of two models is better."""
        return Merit()

    def test_records(self, data: Any) -> Iterable[Arrays]:
        """The records on which `terratrain evaluate` scores a source: by default, all."""
        return (record.arrays for piece in self.plan(data).pieces for record in piece())

    def open(self, source: Any) -> xr.Dataset:
        """What `predict` gets, from what the user named. A dataset passes through."""
        from terratrain.data.source import open_source

        return open_source(source)

    def predict(self, dataset: xr.Dataset, horizon: int | str | None = None) -> xr.Dataset:
        """`horizon` is a number of steps or a duration such as "90D".

        Keyword arguments that you add become options: `terratrain predict ... NAME=VALUE`.
        """
        raise NotImplementedError

    def input_columns(self) -> Sequence[str]:
        """If `open` takes a plain table, the columns that a served model passes on to it."""
        return ()

    def tables(self, prediction: xr.Dataset) -> dict[str, pd.DataFrame]:
        """Lists that `terratrain predict` shows, and writes as CSV beside its output."""
        return {}

    def figures(self, dataset: xr.Dataset, prediction: xr.Dataset) -> dict[str, Figure]:
        """Pictures that `terratrain predict` writes beside its output, unasked."""
        return {}

    def plot(self, dataset: xr.Dataset, prediction: xr.Dataset) -> Figure | None:
        """A picture of what `predict` gave for this input."""
        return None

    @classmethod
    def synthesize(cls, path: Path, overrides: Sequence[str]) -> None:
        """Write synthetic data, labelled as such, in the layout of the real data."""
        raise UserError("This task makes no synthetic data. Go on to `terratrain train`.")
