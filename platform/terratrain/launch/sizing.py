"""How much of a cluster a run gets: its workers, its ZeRO stage, or its share of one GPU."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from terratrain.config.overrides import Config
from terratrain.config.settings import ClusterSettings
from terratrain.environment import core_count
from terratrain.errors import UserError

# A weight, its gradient and the optimizer's two moments, and the ZeRO stage that divides each.
_BYTES_AND_STAGE = ((4, 3), (4, 2), (8, 1))
_STATE_SHARE = 0.5  # of a GPU's memory; the rest is for activations
_USUAL_GPU_GB = 40
_MOST_ON_A_GPU = 4
_SMALL_PARAMETERS = 10_000_000  # such a model leaves most of a GPU idle
_MOST_WORKERS_A_CORE = 4


@dataclass(frozen=True)
class Pool:
    """The nodes that can train. Where some have GPUs, those without do not count."""

    nodes: tuple[tuple[int, int], ...]  # cores and GPUs
    gpu_gb: float = _USUAL_GPU_GB

    @classmethod
    def of(cls, nodes: Collection[tuple[int, int]], gpu_gb: float | None) -> "Pool":
        usable = [node for node in nodes if all(node)] or [node for node in nodes if node[0]]
        return cls(tuple(usable), gpu_gb or _USUAL_GPU_GB)

    @classmethod
    def here(cls, cluster: ClusterSettings) -> "Pool":
        gpus = torch.cuda.device_count() if cluster.gpus is None else cluster.gpus
        return cls.of([(cluster.cpus or core_count(), gpus)], cluster.gpu_memory_gb or gpu_gb())

    @property
    def has_gpus(self) -> bool:
        return any(gpus for _, gpus in self.nodes)

    @property
    def slots(self) -> list[int]:
        """The workers that each node has room for."""
        return [gpus or cpus for cpus, gpus in self.nodes]


@dataclass(frozen=True)
class Placement:
    workers: int
    zero: int | str
    cpus: float  # for each worker
    gpus: float
    spans_nodes: bool

    @property
    def slots(self) -> float:
        return self.workers * (self.gpus or self.cpus)

    @property
    def changes(self) -> Config:
        return {"trainer": {"workers": self.workers, "zero": self.zero}}


def gpu_gb() -> float | None:
    if not torch.cuda.device_count():
        return None
    return torch.cuda.get_device_properties(0).total_memory / 2**30


def state_gb(parameters: int, workers: int, zero: int, offload: bool = False) -> float:
    """What one worker holds besides activations."""
    parts = _BYTES_AND_STAGE[:2] if offload else _BYTES_AND_STAGE
    return parameters * sum(size / (workers if zero >= at else 1) for size, at in parts) / 2**30


def place(
    spec: Mapping[str, Any], fixed: Collection[str], pool: Pool, runs: int = 1, shrink: bool = False
) -> Placement:
    """`fixed` are the keys that the user set, and `runs` is how many want the pool at once.

    Once under way, a run would rather `shrink` to the nodes that are left than fail.
    """
    trainer, room = spec["config"]["trainer"], sum(pool.slots)
    workers, zero = trainer["workers"], trainer["zero"]
    if pool.has_gpus and "trainer.workers" not in fixed:
        workers = _workers_for(spec, pool)
    if shrink and room:
        workers = min(workers, room)
    if workers > room:
        raise UserError(
            f"A run asks for {workers} workers, and there are only {room} "
            f"{'GPUs' if pool.has_gpus else 'cores'}. Lower trainer.workers."
        )
    spans, runs_a_node = workers > max(pool.slots), math.ceil(runs / max(len(pool.nodes), 1))
    if not pool.has_gpus:
        fewest = min(pool.slots)
        at_once = max(1, min(runs_a_node, fewest // workers))
        return Placement(
            workers, zero, 1 if spans else max(1, fewest // at_once // workers), 0, spans
        )
    if workers > 1 and (zero == "auto" or "trainer.zero" not in fixed):
        needed = _stage_for(spec, workers, pool.gpu_gb)
        zero = needed if needed > (1 if zero == "auto" else max(zero, 1)) else zero
    _check_memory(spec, workers, zero, pool.gpu_gb, "a GPU")
    cores, sharers = min(cpus / gpus for cpus, gpus in pool.nodes), 1
    if workers == 1 and spec["parameters"] < _SMALL_PARAMETERS:
        sharers = max(1, min(_MOST_ON_A_GPU, math.ceil(runs / room), int(cores)))
    cpus: float = int(cores / sharers) or _rounded_down(cores)
    return Placement(workers, zero, cpus, _rounded_down(1 / sharers), spans)


def _rounded_down(share: float) -> float:
    return math.floor(share * 1000) / 1000  # so that Ray's shares add up to no more than one


def _workers_for(spec: Mapping[str, Any], pool: Pool) -> int:
    """A power of two by the model's size, and more if it would not fit."""
    config, room = spec["config"], sum(pool.slots)
    wanted = spec["parameters"] / config["cluster"]["parameters_per_gpu"]
    wanted = min(wanted, config["trainer"]["batch_size"] or room, room)
    workers = 2 ** int(math.log2(max(wanted, 1)))
    while workers < room and state_gb(spec["parameters"], workers, 3) > _STATE_SHARE * pool.gpu_gb:
        workers = min(2 * workers, room)
    return workers


def _stage_for(spec: Mapping[str, Any], workers: int, gb: float) -> int:
    """The lowest that fits, since each further stage costs time."""
    offload = spec["config"]["trainer"]["offload"]
    states = {zero: state_gb(spec["parameters"], workers, zero, offload) for zero in (1, 2)}
    return next((zero for zero, state in states.items() if state <= _STATE_SHARE * gb), 3)


def _check_memory(
    spec: Mapping[str, Any], workers: int, zero: int | str, gb: float, where: str
) -> None:
    stage = int(workers > 1) if isinstance(zero, str) else zero
    offload = spec["config"]["trainer"]["offload"] and where == "a GPU"
    whole = 4 * spec["parameters"] / 2**30  # each worker builds all of it before ZeRO divides it
    if (needed := max(whole, state_gb(spec["parameters"], workers, stage, offload))) > gb:
        raise UserError(
            f"{spec['parameters']:,} parameters need {needed:,.0f} GB for each worker, and {where} "
            f"has {gb:,.0f}. Choose a smaller model, or more GPUs with trainer.zero=3."
        )


def check_fits_here(spec: Mapping[str, Any]) -> None:
    """For a run whose workers are all on this machine."""
    trainer, gpus = spec["config"]["trainer"], torch.cuda.device_count()
    workers, zero = trainer["workers"], trainer["zero"]
    if gpus and workers > gpus:
        raise UserError(f"Each worker needs a GPU, and there are {gpus}. Lower trainer.workers.")
    if not gpus and workers > _MOST_WORKERS_A_CORE * core_count():
        raise UserError(
            f"{workers} workers are too many for {core_count()} cores. Lower trainer.workers."
        )
    if gb := gpu_gb():
        _check_memory(spec, workers, zero, gb, "a GPU")
    else:
        gb = psutil.virtual_memory().total / 2**30 / workers
        _check_memory(spec, workers, zero, gb, "this machine")
