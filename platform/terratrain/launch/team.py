"""Workers on several nodes of a Ray cluster, started by Ray Train."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import barrier, broadcast_from_rank_zero
from ray.train.v2.api.config import FailureConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError

from terratrain.data.shards import Shards
from terratrain.errors import explain
from terratrain.hosts import talk_over
from terratrain.launch.chain import Work, carry_out
from terratrain.launch.failures import Failure
from terratrain.launch.loan import borrowed
from terratrain.launch.local import owning
from terratrain.launch.ray import node_scratch
from terratrain.launch.sizing import Placement
from terratrain.tracking.run import Run
from terratrain.training.backend import World, join_world
from terratrain.training.fit import fit

_SCORING = timedelta(days=1)  # the others wait while the leader scores a run


@dataclass
class Team:
    world: World
    store: dist.Store


class _Backend(Backend):
    """Not Ray's for torch, since the driver need not know whether the workers have CUDA."""

    share_cuda_visible_devices = True  # or NCCL cannot go straight from GPU to GPU


class _Config(BackendConfig):
    backend_cls = _Backend


def train_as_team(work: Work) -> Failure | None:
    return run_team(partial(_train, work), work.placement)


def _train(work: Work, team: Team) -> None:
    """The leader owns each run in turn, and tells the others which it is."""
    world, turns = team.world, map(str, count())
    with borrowed(work, node_scratch(work.scratch), world.is_leader) as here:

        def lead(run: Run, shards: Shards) -> None:
            with owning(run, work.changes):
                here.push()
                team.store.set(next(turns), run.run_id)
                fit(run, shards, world)

        if world.is_leader:
            carry_out(here.work, lead)
            team.store.set(next(turns), "")
            return
        links = {link.folder.name: link for link in here.work.in_turn}
        while link := links.get(team.store.get(next(turns)).decode()):
            here.pull()
            fit(Run(link.folder), Shards(link.shards), world)


def run_team(member: Callable[[Team], Any], placement: Placement, strategy: str = "PACK") -> Any:
    """Call `member` in each worker, and give the leader's result or a Failure.

    Retries are the caller's, who may find the cluster changed.
    """
    resources = {"CPU": placement.cpus} | ({"GPU": 1} if placement.gpus else {})
    no_retries: Any = FailureConfig(controller_failure_limit=0)
    with TemporaryDirectory() as unused:
        try:
            trainer = DataParallelTrainer(
                partial(_as_member, member, max(1, int(placement.cpus))),
                backend_config=_Config(),
                scaling_config=ScalingConfig(
                    num_workers=placement.workers,
                    use_gpu=bool(placement.gpus),
                    resources_per_worker=resources,
                    placement_strategy=strategy,
                ),
                run_config=ray.train.RunConfig(storage_path=unused, failure_config=no_retries),
            )
            result: Any = trainer.fit()
            return result.return_value
        except WorkerGroupError as error:
            failures = [_failure(cause, rank) for rank, cause in error.worker_failures.items()]
            return min(failures, key=lambda failure: (failure.is_echo, failure.is_loss))
        except ControllerError as error:
            cause = error.controller_failure
            is_wait = "StartupTimeout" in type(cause).__name__
            return Failure(
                f"The workers did not start. {explain(cause)}", is_loss=True, is_wait=is_wait
            )


class _Failed(Exception):
    """Carries a Failure out of a worker."""


def _failure(cause: Exception, rank: int) -> Failure:
    cause = getattr(cause, "_base_exc", cause)
    if isinstance(cause, _Failed):
        return cause.args[0]
    return Failure(f"Worker {rank} died, or its node was lost.", rank, is_loss=True)


def _as_member(member: Callable[[Team], Any], threads: int) -> Any:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    try:
        torch.set_num_threads(threads)
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        address = ray.util.get_node_ip_address()
        talk_over(address)
        listener = socket.create_server((address, 0)) if rank == 0 else None
        host, port = broadcast_from_rank_zero(listener and listener.getsockname())
        descriptor = listener.detach() if listener else None
        store = dist.TCPStore(host, port, size, rank == 0, _SCORING, master_listen_fd=descriptor)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        own = [visible.index(str(gpu)) for gpu in ray.get_gpu_ids()]
        world = join_world(rank, size, own[0] if own else context.get_local_rank(), store)
        result = member(Team(world, dist.PrefixStore("turn", store)))
        barrier()  # the store lives in the leader
        return result
    except Exception as error:
        raise _Failed(Failure.of(error, rank)) from None
