"""One worker of `helpers.fit_together`."""

import json
import os
import sys
from functools import partial
from pathlib import Path

from terratrain.data.shards import Shards
from terratrain.tracking.run import Run
from terratrain.training.backend import join_local_world
from terratrain.training.fit import fit


def stop_in_time(run, step):
    if run.refresh().step >= step - 1:
        run.request_stop("The test stopped it.")


jobs, meeting, rank, size = sys.argv[1:]
world = join_local_world(int(rank), int(size), Path(meeting, "store"))
for folder, stop_at in json.loads(jobs):
    run = Run(Path(folder))
    watch = partial(stop_in_time, run, stop_at) if stop_at and world.rank == 0 else None
    fit(run, Shards(run.spec["shards"]), world, watch)
    if world.rank == 0:
        (run.folder / "stop").unlink(missing_ok=True)
    import torch.distributed

    torch.distributed.barrier()
os._exit(0)
