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
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from terratrain.errors import UserError
from terratrain.files import without_credentials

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
    target: str | None = None  # the variable to predict
    variables: list[str] | None = None  # the variables to read; by default the task chooses
    period: tuple[int | str, int | str] | None = None  # first and last, as years or dates
    validation_share: Share = 0.15  # of the records, held out from training
    shards: Location | None = None  # a folder or URL that `prepare` wrote, in place of `source`


@dataclass
class ModelSettings:
    network: Location | None = None  # FILE.py or FILE.py:Class, to replace the task's network
    options: dict[str, Any] = field(default_factory=dict)  # arguments for that class


@dataclass
class TrainerSettings:
    """None leaves a value to the task."""

    steps: PositiveInt | None = None  # in all, shared out among the task's stages
    batch_size: PositiveInt | None = None  # over all workers and accumulation
    optimizer: Literal["adamw", "muon", "sgd"] | None = None  # for gradient steps
    lr: PositiveFloat | None = None  # the highest learning rate
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Share] = (0.9, 0.95)  # Adam's two
    weight_decay: NonNegativeFloat | None = None  # decoupled, as in AdamW
    clip: NonNegativeFloat = 1.0  # the largest gradient norm; 0 for no clipping
    schedule: Literal["wsd", "cosine", "constant"] = "wsd"  # wsd is warm-up, stable, decay
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.05  # share of the steps
    cooldown: Annotated[float, Field(gt=0, le=1)] = 0.3  # share of the steps, for wsd

    workers: PositiveInt = 1  # processes, one for each GPU; on a cluster it is chosen for you
    zero: Literal["auto", 0, 1, 2, 3] = "auto"  # DeepSpeed's ZeRO stage
    offload: bool = False  # keep the optimizer's state in host memory
    accumulation: PositiveInt = 1  # micro-batches a step
    recompute: bool = False  # activation checkpointing
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"  # auto is bf16 on a GPU
    compile: bool | Literal["auto"] = "auto"  # torch.compile; auto does it where it pays
    deepspeed: dict[str, Any] = field(default_factory=dict)  # given as the path of a JSON file

    max_minutes: PositiveFloat | None = None  # then save and stop; `resume` carries on
    checkpoint_every: PositiveInt | None = None  # steps; by default every five minutes
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3  # the newest ones
    validate_every: PositiveInt | None = None  # steps; by default up to ten times a stage
    keep_best: bool | None = None  # end with the weights that validated best


# These go into a job script's directives, where nothing can be quoted.
Word = Annotated[str, Field(pattern=r"^[\w.,:+-]+$")]
Flag = Annotated[str, Field(pattern=r"^--[a-z-]+(=[\w.,:&|*+=/@%\[\]()-]+)?$")]
KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]


def _is_time_limit(text: str) -> str:
    if not re.fullmatch(r"\d+(-\d+)?(:\d\d){0,2}", text):
        raise ValueError("write it as minutes, HOURS:MM:SS or DAYS-HOURS")
    return text


def _has_no_credentials(url: str) -> str:
    if without_credentials(url) != url:
        raise UserError(
            "cluster.storage holds a key. Put it in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return url.rstrip("/")


Storage = Annotated[Location, AfterValidator(_has_no_credentials)]


@dataclass
class ClusterSettings:
    """Where a run or a sweep is carried out. None of it changes the result."""

    kind: Literal["local", "ray", "slurm", "kubernetes"] = "local"  # what `cluster=NAME` sets
    nodes: PositiveInt | None = None  # to ask for, or on Ray to wait for
    cpus: PositiveInt | None = None  # the cores to use on a node; by default all that it may
    gpus: NonNegativeInt | None = None  # on a node; in a job by default none, elsewhere all
    memory_gb: PositiveInt | None = None  # to ask for, on a node
    gpu_memory_gb: PositiveFloat | None = None  # to plan with; by default what the GPUs have
    parameters_per_gpu: Count = 32_000_000  # a larger model gets more workers
    storage: Storage | None = None  # an s3:// URL, for nodes that share no file system
    scratch: str | None = None  # with storage, a node's working folder; by default Ray's own

    account: Word | None = None  # Slurm's account
    partition: Word | None = None  # Slurm's partition
    time: Annotated[str, AfterValidator(_is_time_limit)] = "4:00:00"  # Slurm's limit for a turn
    save_seconds: PositiveInt = 180  # so long before the limit, a Slurm job saves and requeues
    requeues: NonNegativeInt = 50  # how often it may
    modules: list[str] = field(default_factory=list)  # for `module load`
    container: Location | None = None  # an Apptainer image that a Slurm job runs in
    options: list[Flag] = field(default_factory=list)  # more for sbatch, as --NAME=VALUE
    interface: Word | None = None  # Slurm nodes talk over this; by default the host name's

    image: Annotated[str, Field(pattern=r"^\S+$")] = "terratrain"  # for Kubernetes pods
    namespace: KubernetesName | None = None  # by default kubectl's own
    home_claim: KubernetesName = "terratrain"  # the volume claim that keeps the pods' runs
    volumes: dict[KubernetesName, str] = field(default_factory=dict)  # CLAIM=path, read-only
    secrets: list[KubernetesName] = field(default_factory=list)  # their keys become variables

    @property
    def is_queued(self) -> bool:
        return self.kind in ("slurm", "kubernetes")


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
    "cluster.*",
    "data.source",  # where the same data is now; the fingerprint checks it
    "data.shards",
)


@dataclass
class Settings:
    task: str = ""  # `terratrain tasks` lists them
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0  # of the weights and the order of the data
    experiment: str | None = None  # in MLflow; by default the task's name
    name: str | None = None  # in lists and in MLflow
    tags: dict[TagName, str] = field(default_factory=dict)  # for MLflow, as tags.NAME=TEXT
    init_from: str | None = None  # a model to fine-tune
    freeze: list[str] = field(default_factory=list)  # globs over parameter names
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
