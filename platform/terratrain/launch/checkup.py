"""The checks of `terratrain doctor` that need a cluster's nodes."""

import time
from collections.abc import Callable

import torch

from terratrain.config.settings import ClusterSettings
from terratrain.environment import home
from terratrain.errors import RunError, UserError
from terratrain.launch import nodes
from terratrain.launch.failures import Failure
from terratrain.launch.sizing import Placement, Pool
from terratrain.launch.team import Team, run_team

_VALUES = 2**22


class Checkup:
    def __init__(self, cluster: ClusterSettings) -> None:
        self.cluster, self.reports = cluster, nodes.survey(cluster)
        self.pool = Pool.of(nodes.sizes(), None)

    def hosts(self) -> str:
        return ", ".join(sorted(report.host for report in self.reports))

    def checks(self) -> dict[str, Callable[[], str]]:
        return {
            "versions": self.versions,
            "gpus": self.gpus,
            "node storage": self.storage,
            "all-reduce": self.all_reduce,
        }

    def versions(self) -> str:
        nodes.check_versions(self.reports)
        return ", ".join(f"{name} {number}" for name, number in nodes.package_versions().items())

    def gpus(self) -> str:
        for report in self.reports:
            if report.gpus and not report.gpu_gb:
                raise UserError(
                    f"Ray counts {report.gpus} GPUs on {report.host}, and torch finds none. "
                    "Check the driver, and that torch is a build for CUDA."
                )
        found = [f"{r.host}: {r.gpus} x {r.gpu_gb:.0f} GB" for r in self.reports if r.gpus]
        return ", ".join(found) or "none"

    def storage(self) -> str:
        nodes.check_storage(self.reports, self.cluster)
        return f"every node reads {self.cluster.storage or home()}"

    def all_reduce(self) -> str:
        """Over every GPU, or else one worker on each node."""
        has_gpus, room = self.pool.has_gpus, self.pool.slots
        workers = sum(room) if has_gpus else len(room)
        placement = Placement(workers, 0, 0 if has_gpus else 1, int(has_gpus), spans_nodes=True)
        outcome = run_team(_all_reduce, placement, "PACK" if has_gpus else "STRICT_SPREAD")
        if isinstance(outcome, Failure):
            raise RunError(outcome.message)
        return outcome


def _all_reduce(team: Team) -> str:
    world = team.world
    world.sum(torch.zeros(1, device=world.device)).item()  # the first one makes the connections
    values, started = (
        torch.full((_VALUES,), world.rank + 1.0, device=world.device),
        time.monotonic(),
    )
    if not (world.sum(values) == world.size * (world.size + 1) / 2).all():
        raise RunError("The sum over the workers is wrong.")
    speed = values.nbytes / (time.monotonic() - started) / 1e6
    return f"{speed:,.0f} MB/s over {torch.distributed.get_backend()}: {', '.join(world.places)}"
