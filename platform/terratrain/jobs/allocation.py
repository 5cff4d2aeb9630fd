"""The nodes of a Slurm job. The first leads, and tells the others through the job's folder."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terratrain.config.overrides import Config, merge
from terratrain.config.settings import ClusterSettings
from terratrain.environment import core_count
from terratrain.errors import RunError, explain
from terratrain.files import read_json, without_credentials, write_json
from terratrain.hosts import address_toward, free_port, host_name, own_address, talk_over
from terratrain.jobs.job import JOB_VARIABLE, with_credentials
from terratrain.launch.failures import Failure
from terratrain.tracking.run import Run

if TYPE_CHECKING:
    from terratrain.data.shards import Shards

_PLAN, _OVER = "plan.json", "over"
_PAUSE_SECONDS = 0.5


@dataclass
class Allocation:
    meeting: Path
    rank: int
    nodes: int
    turn: int  # how often the job has been requeued

    @classmethod
    def current(cls) -> Allocation:
        variables = os.environ
        turn = int(variables.get("SLURM_RESTART_COUNT", 0))
        meeting = Path(variables[JOB_VARIABLE], f"turn-{variables['SLURM_JOB_ID']}-{turn}")
        meeting.mkdir(exist_ok=True)
        rank, nodes = int(variables["SLURM_PROCID"]), int(variables["SLURM_JOB_NUM_NODES"])
        return cls(meeting, rank, nodes, turn)

    def dismiss(self) -> None:
        (self.meeting / _OVER).touch()

    def _wait_for(self, *names: str) -> None:
        # A listing, since NFS remembers for a while that a name was not there.
        while not {path.name for path in self.meeting.iterdir()} & {*names, _OVER}:
            time.sleep(_PAUSE_SECONDS)

    def follow(self, cluster: ClusterSettings) -> None:
        """Do this node's part of the leader's plan."""
        signal.signal(signal.SIGTERM, lambda *_: None)  # the leader saves, and then dismisses
        self._wait_for(_PLAN)
        if (self.meeting / _OVER).exists():
            return
        plan = read_json(self.meeting / _PLAN)
        if "ray" in plan:
            from terratrain.launch.ray_node import ray_node

            address = own_address(cluster.interface) if cluster.interface else None
            with ray_node(address, plan["ray"], *_resources(cluster)):
                self._wait_for()
        else:
            threading.Thread(target=self._run_workers, args=(plan, cluster), daemon=True).start()
            self._wait_for()
            _end_children()

    @contextmanager
    def ray_head(self, cluster: ClusterSettings) -> Iterator[None]:
        from terratrain.launch.ray_node import ray_node

        with ray_node(own_address(cluster.interface), None, *_resources(cluster)) as node:
            os.environ["RAY_ADDRESS"] = node.head
            write_json(self.meeting / _PLAN, {"ray": node.head})
            yield

    def launch(
        self,
        run: Run,
        shards: Shards,
        changes: Config,
        cluster: ClusterSettings,
        fixed: Collection[str],
    ) -> None:
        """In the leader: one run on all the nodes, with a worker for each GPU."""
        from terratrain.launch.local import launch, owning
        from terratrain.launch.sizing import Pool, place

        spec = run.spec | {"config": merge(run.config, changes)}
        pool = Pool.here(cluster)
        if "trainer.workers" not in fixed:
            workers = self.nodes * (pool.nodes[0][1] or 1)
            spec["config"] = merge(spec["config"], {"trainer": {"workers": workers}})
        placement = place(
            spec, [*fixed, "trainer.workers"], Pool(pool.nodes * self.nodes, pool.gpu_gb)
        )
        changes = merge(changes, placement.changes)
        if self.nodes == 1:
            return launch(run, shards, changes)
        with owning(run, changes):
            plan = {
                "torch": f"{own_address(cluster.interface)}:{free_port()}",
                "run": str(run.folder),
                "shards": without_credentials(shards.location),
                "workers": placement.workers,
            }
            write_json(self.meeting / _PLAN, plan)
            own = threading.Thread(target=self._run_workers, args=(plan, cluster), daemon=True)
            own.start()
            while own.is_alive() and not Failure.any_in(self.meeting):
                own.join(_PAUSE_SECONDS)
            if Failure.any_in(self.meeting):
                time.sleep(3)  # the first to fail is not always the first to say so
                failure = Failure.first_in(self.meeting)
                _end_children()
                raise RunError(failure.told_to(run))

    def _run_workers(self, plan: dict[str, Any], cluster: ClusterSettings) -> None:
        """This node's workers, under torch's launcher."""
        from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
        from torch.distributed.launcher.api import LaunchConfig, elastic_launch

        logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.ERROR)
        workers = len(range(self.rank, plan["workers"], self.nodes))
        host = plan["torch"].rpartition(":")[0]
        address = own_address(cluster.interface) if cluster.interface else address_toward(host)
        talk_over(address)
        os.environ["TERRATRAIN_SHARDS"] = with_credentials(plan["shards"])
        os.environ["OMP_NUM_THREADS"] = str(max(1, (cluster.cpus or core_count()) // workers))
        config = LaunchConfig(
            min_nodes=self.nodes,
            max_nodes=self.nodes,
            nproc_per_node=workers,
            rdzv_backend="static",
            rdzv_endpoint=plan["torch"],
            rdzv_configs={"rank": self.rank},
            local_addr=address,
            run_id=self.meeting.name,
            max_restarts=0,
        )
        arguments = ("-P", "-m", "terratrain.launch.worker", plan["run"], str(self.meeting))
        try:
            elastic_launch(config, sys.executable)(*arguments)
        except ChildFailedError as error:
            for rank, failure in error.failures.items():
                Failure.of_exit(failure.exitcode, rank).leave_in(self.meeting)
        except Exception as error:
            message = f"The workers on {host_name()} did not start. {explain(error)}"
            Failure(message, is_echo=True).leave_in(self.meeting)


def _resources(cluster: ClusterSettings) -> tuple[int, int | None]:
    return cluster.cpus or core_count(), cluster.gpus


def _end_children() -> None:
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "terratrain.launch.worker" in child.cmdline():
                child.kill()
