"""CPU seconds of tracking as a home grows: `many_trials.py [SENT [LISTED]]`.

One small run is copied as a sweep's trials. The first SENT go to the embedded store, and the rest
are marked as sent.
"""

import json
import os
import shutil
import sys
import time

import terratrain
from common import synthetic_cube, temporary_home
from terratrain.tracking.follow import Follower
from terratrain.tracking.forward import forward_all
from terratrain.tracking.run import Run, new_id
from terratrain.tracking.store import connect
from terratrain.tracking.system import recording_system

GROUP = 50


def cpu_seconds(function, *arguments):
    started = time.process_time()
    function(*arguments)
    return time.process_time() - started


def copy(run, is_sent):
    """Its large files are links."""
    trial = run.sibling(new_id())
    left_out = shutil.ignore_patterns("checkpoints", *([] if is_sent else ["mlflow*"]))
    shutil.copytree(run.folder, trial.folder, ignore=left_out, copy_function=os.link)
    return trial


def sample_once(run):
    with recording_system(run):
        pass


def main(sent=500, listed=5000):
    with temporary_home() as folder:
        settings = [f"data.source={synthetic_cube(folder)}", "model.width=8", "trainer.steps=100"]
        run = Run.find(terratrain.train("vegetation", settings).run_id)
        client = connect()
        groups = ([copy(run, False) for _ in range(GROUP)] for _ in range(sent // GROUP))
        figures = {"send_a_trial": [cpu_seconds(forward_all, client, g) / GROUP for g in groups]}
        for count in (sent, listed):
            for _ in range(count - len(Run.all())):
                copy(run, True)
            follower = Follower(run.folder.parent)
            while not follower.pause:
                follower.send()
            figures[f"idle_round_{count}"] = cpu_seconds(follower.send)
            figures[f"runs_{count}"] = cpu_seconds(terratrain.runs)
        figures["system_sample"] = sum(cpu_seconds(sample_once, run) for _ in range(100)) / 100
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
