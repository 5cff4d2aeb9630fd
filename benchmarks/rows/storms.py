"""The default ablation sweep on synthetic data, beside its variants from scratch.

From scratch is one `terratrain train` with an empty home. The cheapest variant of each kind runs
that way, and its time counts for every trial of its kind, so that figure is an estimate.
"""

from common import temporary_home
from harness import Contest, Cost, Result, command
from terratrain.plugins import task_class

KINDS = {  # by how a trial's name starts
    "resnet": ["model.baseline=resnet", "model.sensors=[ir069]"],
    "vit": ["model.baseline=vit", "model.sensors=[ir069]"],
    "no_autoencoders": ["model.autoencoders=false"],
    "": ["model.date=false"],
}


def in_an_empty_home(*arguments):
    with temporary_home():
        return command(*arguments, "--json")


def contests(folder, smoke):
    task_class("storms").synthesize(folder / "sevir", ["events=200"] if smoke else [])
    settings, names = [f"data.source={folder / 'sevir'}", "model=tiny"], []
    settings += ["trainer.steps=6"] if smoke else []

    def sweep():
        few = (
            ["sweep.variants=[no_date]", "sweep.seeds=1", "sweep.baselines=false"] if smoke else []
        )
        done = in_an_empty_home("sweep", "storm_ablations", *settings, *few)
        names[:] = [trial["name"] for trial in done.json["trials"]]
        print(done.json["summary"])
        return done.result(trials=len(names))

    def from_scratch():
        """On one thread, as a trial has: a second one would add its waiting to the CPU time."""
        kinds = [next(filter(name.startswith, KINDS)) for name in names]
        train = ["train", "storms", *settings, "cluster.cpus=1"]
        costs = {kind: in_an_empty_home(*train, *KINDS[kind]).cost for kind in set(kinds)}
        return Result(sum((costs[kind] for kind in kinds), Cost()))

    peers = {"each from scratch, estimated": from_scratch}
    yield Contest("storm ablations", {"terratrain": sweep}, peers, unit="sweeps", repeats=1)
