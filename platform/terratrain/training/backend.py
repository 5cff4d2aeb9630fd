"""The workers of a run, and DeepSpeed made quiet and compiler-free."""

import atexit
import logging
import os
import sys
import warnings
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import torch
import torch.distributed as dist

from terratrain.environment import confine_caches, hidden
from terratrain.hosts import host_name

_NOT_THE_USERS_CONCERN = (
    r"`torch\.(distributed|jit)\.\w+` is deprecated",  # DeepSpeed's calls
    r"barrier\(\): using the device under current context",  # which we have set
    "TensorFloat32 tensor cores",  # fp32 was asked for, and is meant
)


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    device: torch.device
    places: tuple[str, ...] = ()  # where each worker is

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def leaders(self, values: list[float]) -> list[float]:
        """The leader's values, for every worker."""
        if self.size == 1:
            return values
        shared = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.broadcast(shared, 0)
        return shared.tolist()

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Over all workers, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def stack(self, tensor: torch.Tensor) -> torch.Tensor:
        """Every worker's tensor, by rank."""
        if self.size == 1:
            return tensor[None]
        stacked = tensor.new_empty((self.size, *tensor.shape), device=self.device)
        dist.all_gather(list(stacked), tensor.to(self.device))
        return stacked.to(tensor.device)


def join_local_world(rank: int = 0, size: int = 1, meeting_file: Path | None = None) -> World:
    """Join this machine's workers, listening on loopback only."""
    if not dist.is_initialized():
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    # Not torch's TCP store, which listens on every interface.
    store = dist.FileStore(str(meeting_file), size) if meeting_file else dist.HashStore()
    return join_world(rank, size, rank, store)


def join_world(rank: int, size: int, local_rank: int, store: dist.Store | None = None) -> World:
    """Over NCCL on GPUs, and gloo on CPUs. Without a store, as torch's launcher arranged it."""
    device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
    os.environ["LOCAL_RANK"] = str(local_rank)  # DeepSpeed reads it for each engine
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    places = [_place(local_rank)] * size
    if size > 1:
        dist.all_gather_object(places, places[rank])
    return World(rank, size, device, tuple(places))


def _place(local_rank: int) -> str:
    """The host, and the GPU by the host's own numbering."""
    own = ",".join(map(str, range(torch.cuda.device_count())))
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", own).split(",")
    gpu = gpus[local_rank] if local_rank < len(gpus) else ""
    return f"{host_name()} GPU {gpu}" if gpu else host_name()


@cache
def import_deepspeed() -> ModuleType:
    confine_caches()
    os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
    warnings.filterwarnings("ignore", module="deepspeed")
    for message in _NOT_THE_USERS_CONCERN:
        warnings.filterwarnings("ignore", message)
    # Its autotuner would spend a second loading MLflow. It silences its probes for compilers by
    # the descriptor of sys.stderr, which in a notebook is not the one that they write to.
    with hidden("mlflow"), redirect_stderr(sys.__stderr__):
        import deepspeed

    # Otherwise the first start on a CPU compiles C++ for most of a minute.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed
