"""The settings that every task shares. A task adds its own by subclassing."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

Share = Annotated[float, Field(gt=0, lt=1)]
TagName = Annotated[str, Field(pattern=r"^\w[\w.\- ]*$", max_length=250)]  # as MLflow requires

# Made absolute at once, since workers and resumed runs start in other folders.
Location = Annotated[
    str,
    AfterValidator(lambda text: text if "://" in text else str(Path(text).expanduser().absolute())),
]


def _expand_suffix(count: Any) -> Any:
    short = re.fullmatch(r"(\d+\.?\d*)([kmb])", str(count), re.IGNORECASE)
    return round(float(short[1]) * 1000 ** " kmb".index(short[2].lower())) if short else count


Count = Annotated[int, BeforeValidator(_expand_suffix), Field(gt=0)]  # 50000, 50k, 1.5M or 2B


@dataclass
class DataSettings:
    source: Location | None = None  # a path, glob or URL
    target: str | None = None
    variables: list[str] | None = None
    period: tuple[int | str, int | str] | None = None  # first and last, as years or dates
    validation_share: Share = 0.15
    shards: Location | None = None  # a folder or URL that `prepare` wrote, in place of `source`


@dataclass
class ModelSettings:
    network: Location | None = None  # FILE.py or FILE.py:Class, to replace the task's network
    options: dict[str, Any] = field(default_factory=dict)  # arguments for that class


@dataclass
class TrainerSettings:
    """None leaves a value to the task."""

    steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None  # over all workers and accumulation
    optimizer: Literal["adamw", "muon", "sgd"] | None = None
    lr: PositiveFloat | None = None
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Share] = (0.9, 0.95)
    weight_decay: NonNegativeFloat | None = None
    clip: NonNegativeFloat = 1.0  # the largest gradient norm; 0 for no clipping
    schedule: Literal["wsd", "cosine", "constant"] = "wsd"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.05  # share of the steps
    cooldown: Annotated[float, Field(gt=0, le=1)] = 0.3  # share of the steps, for wsd

    workers: PositiveInt = 1
    zero: Literal["auto", 0, 1, 2, 3] = "auto"
    offload: bool = False  # keep the optimizer's state in host memory
    accumulation: PositiveInt = 1  # micro-batches a step
    recompute: bool = False  # activation checkpointing
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool | Literal["auto"] = "auto"
    deepspeed: dict[str, Any] = field(default_factory=dict)  # given as the path of a JSON file

    max_minutes: PositiveFloat | None = None
    checkpoint_every: PositiveInt | None = None  # steps; by default every five minutes
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    validate_every: PositiveInt | None = None  # steps; by default up to ten times a stage
    keep_best: bool | None = None  # end with the weights that validated best


@dataclass
class ClusterSettings:
    cpus: PositiveInt | None = None  # the cores to use; by default all that this process may


# These change how a step is computed and not what it computes, so `resume` accepts them.
RESUMABLE_KEYS = (
    "trainer.workers",
    "trainer.zero",
    "trainer.offload",
    "trainer.accumulation",
    "trainer.recompute",
    "trainer.precision",
    "trainer.compile",
    "trainer.max_minutes",
    "trainer.checkpoint_every",
    "trainer.keep_checkpoints",
    "cluster.cpus",
    "data.source",  # where the same data is now; the fingerprint checks it
    "data.shards",
)


@dataclass
class Settings:
    task: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    experiment: str | None = None  # in MLflow; by default the task's name
    name: str | None = None
    tags: dict[TagName, str] = field(default_factory=dict)
    init_from: str | None = None  # a model to fine-tune
    freeze: list[str] = field(default_factory=list)  # globs over parameter names
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
