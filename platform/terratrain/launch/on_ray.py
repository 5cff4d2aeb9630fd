"""`train cluster=ray`: one run on the nodes of the cluster at RAY_ADDRESS."""

from collections.abc import Collection

from terratrain.config.compose import restore
from terratrain.config.overrides import Config, merge
from terratrain.console import say
from terratrain.data.shards import Shards
from terratrain.errors import RunError, UserError
from terratrain.launch.chain import Link, Work
from terratrain.launch.loan import lent
from terratrain.launch.ray import ray_running
from terratrain.launch.sizing import Pool, place
from terratrain.tracking.run import FAILED, KILLED, RUNNING, Run, Stopped

_RETRIES = 2


def launch_on_ray(run: Run, shards: Shards, changes: Config, fixed: Collection[str]) -> None:
    with run.driven():
        run.log("status", status=RUNNING)
        try:
            with ray_running(0, 0):
                _train(run, shards, changes, fixed)
        except Stopped as stop:
            run.log("status", status=KILLED, message=str(stop))
        except (UserError, RunError) as error:
            run.log("status", status=FAILED, message=str(error))
            raise


def _train(run: Run, shards: Shards, changes: Config, fixed: Collection[str]) -> None:
    from terratrain.launch import nodes
    from terratrain.launch.team import train_as_team

    spec = run.spec | {"config": merge(run.config, changes)}
    cluster, losses = restore(spec["config"]).cluster, 0
    gpu_gb = nodes.checked_gpu_gb(cluster, run)
    while not (stop := run.stop_request()):
        placement = place(spec, fixed, Pool.of(nodes.sizes(), gpu_gb), shrink=losses > 0)
        link = Link(run.folder, run.spec, shards.location)
        work = Work([link], merge(changes, placement.changes), placement, cluster.scratch)
        with lent(work, cluster.storage) as away:
            failure = train_as_team(away)
        if failure is None:
            return
        losses += not failure.is_wait
        if not failure.is_loss or losses > _RETRIES:
            raise RunError(failure.told_to(run))
        say("Waiting for room on the cluster" if failure.is_wait else failure.message)
    raise Stopped(stop)
