"""`train cluster=ray`: one run on the nodes of the cluster at RAY_ADDRESS."""

from collections.abc import Collection

from terratrain.config.compose import restore
from terratrain.config.overrides import Config, merge
from terratrain.console import say
from terratrain.data.shards import Shards
from terratrain.errors import RunError
from terratrain.launch.chain import Link, Work, record_failure
from terratrain.launch.loan import lent
from terratrain.launch.ray import ray_running
from terratrain.launch.sizing import Pool, place
from terratrain.tracking.run import KILLED, Run

_RETRIES = 2


def launch_on_ray(run: Run, shards: Shards, changes: Config, fixed: Collection[str]) -> None:
    spec = run.spec | {"config": merge(run.config, changes)}
    cluster, losses = restore(spec["config"]).cluster, 0
    with ray_running(0, 0):
        from terratrain.launch import nodes
        from terratrain.launch.team import train_as_team

        gpu_gb = nodes.checked_gpu_gb(cluster)
        while True:
            placement = place(spec, fixed, Pool.of(nodes.sizes(), gpu_gb), shrink=losses > 0)
            link = Link(run.folder, run.spec, shards.location)
            work = Work([link], merge(changes, placement.changes), placement, cluster.scratch)
            with lent(work, cluster.storage) as away:
                failure = train_as_team(away)
                stop = run.stop_request()
            if failure is None:
                return
            if stop:
                run.log("status", status=KILLED, message=stop)
                return
            losses += not failure.is_wait
            if not failure.is_loss or losses > _RETRIES:
                record_failure(work, failure)
                raise RunError(run.refresh().message)
            say("Waiting for room on the cluster" if failure.is_wait else failure.message)
