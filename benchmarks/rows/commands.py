"""Every other command, from the command line and in Python, on the usual input and ten times it.

The usual inputs are what `synth` writes, a home of 20 runs and a table of 30. Training takes a few
steps, so that all else shows. Python's figures are of a process that has imported everything.
"""

import os
import shutil
from functools import cached_property, partial
from itertools import count
from unittest.mock import patch

import numpy as np
import pandas as pd

import terratrain
from harness import Contest, Result, command, timed
from terratrain.data.write import write_dataset
from terratrain.plugins import task_class
from terratrain.tracking.run import Run

# By task: what `synth` gets for a smoke test, the usual size and ten times it, and a short run.
TASKS = {
    "vegetation": (["rows=4"], [], ["rows=80", "columns=96"], ["trainer.steps=10"]),
    "biomes": (["rows=8"], [], ["rows=128", "columns=225"], []),
    "dunes": (["series=2"], ["cpus=1"], ["cpus=1", "series=40"], ["trainer.steps=10"]),
    "storms": (["events=200"], [], ["events=20000"], ["model=tiny", "trainer.steps=30"]),
    "lorenz": ([], [], ["count=610"], []),
}
EVERY_TASKS = ("synth", "prepare", "train", "predict", "evaluate")
VEGETATIONS = ("inspect", "sweep", "fit-law", "report", "rerun", "export", "import", "register")
OF_A_FULL_HOME = ("runs", "compare", "sync", "train_in_a_full_home")
UNSIZED = ("tasks", "doctor")


class Job:
    """Each command's method gives its arguments, and the same call in Python."""

    def __init__(self, folder, task, scale, synthetic, brief):
        self.folder, self.task, self.scale = folder, task, scale
        self.synthetic, self.brief, self._numbers = synthetic, brief, count()
        folder.mkdir()

    def new(self, suffix=""):
        return self.folder / f"{next(self._numbers)}{suffix}"

    def move_to(self, home):
        os.environ["TERRATRAIN_HOME"] = str(home)

    @cached_property
    def source(self):
        path = self.new(task_class(self.task).synthetic_name)
        task_class(self.task).synthesize(path, self.synthetic)
        return path

    @cached_property
    def settings(self):
        return [f"data.source={self.source}", "cluster.cpus=1", *self.brief]

    @cached_property
    def run(self):
        return terratrain.train(self.task, self.settings).run_id

    def fill_a_home(self):
        """With copies of the run that MLflow has not seen."""
        original, ids = Run.find(self.run).folder, [f"{n:010d}" for n in range(20 * self.scale)]
        home, skipped = self.new(), shutil.ignore_patterns("mlflow*.json", "checkpoints")
        for run_id in ids:
            shutil.copytree(original, home / "runs" / run_id, ignore=skipped)
        self.move_to(home)
        return ids

    def synth(self):
        path = self.new(task_class(self.task).synthetic_name)
        call = partial(task_class(self.task).synthesize, path, self.synthetic)
        return [self.task, "-o", path, *self.synthetic], call

    def inspect(self):
        return [self.source], partial(terratrain.inspect, str(self.source))

    def prepare(self):
        self.move_to(self.new())
        return [self.task, *self.settings], partial(terratrain.prepare, self.task, self.settings)

    def train(self):
        terratrain.prepare(self.task, self.settings)
        return [self.task, *self.settings], partial(terratrain.train, self.task, self.settings)

    def train_in_a_full_home(self):
        self.fill_a_home()
        return self.train()

    def predict(self):
        run, source, output = self.run, self.source, self.new(".nc")

        def call():
            write_dataset(terratrain.load(run).predict(source), output)

        return [run, source, "-o", output], call

    def evaluate(self):
        return [self.run, self.source], lambda: terratrain.load(self.run).evaluate(str(self.source))

    def sweep(self):
        terratrain.prepare(self.task, self.settings)
        grid = f"sweep.grid.seed={list(range(10 * self.scale))}".replace(" ", "")
        settings = [f"task={self.task}", *self.settings, grid]
        return ["search", *settings, "--dry-run"], partial(
            terratrain.sweep, "search", settings, dry_run=True
        )

    def fit_law(self):
        random, path = np.random.default_rng(0), self.new(".csv")
        sizes, tokens = 10 ** random.uniform([[5], [7]], [[8], [10]], (2, 30 * self.scale))
        loss = (1.7 + 400 / sizes**0.34 + 400 / tokens**0.28) * random.normal(1, 0.01, len(sizes))
        pd.DataFrame({"parameters": sizes, "tokens": tokens, "loss": loss}).to_csv(
            path, index=False
        )
        return [path], partial(terratrain.fit_law, str(path))

    def report(self):
        output = self.new()
        return [self.run, "-o", output], partial(terratrain.report, self.run, output=output)

    def rerun(self):
        return [self.run], partial(terratrain.rerun, self.run)

    def export(self):
        output = self.new(".zip")
        return [self.run, "-o", output], partial(terratrain.export, self.run, output)

    def import_(self):
        terratrain.export(self.run, bundle := self.new(".zip"))
        self.move_to(self.new())
        return [bundle], partial(terratrain.import_run, bundle)

    def register(self):
        name = f"model-{next(self._numbers)}"
        return [self.run, "--name", name], partial(terratrain.register, self.run, name)

    def runs(self):
        self.fill_a_home()
        return [], terratrain.runs

    def compare(self):
        ids = self.fill_a_home()[: 2 * self.scale]
        return ids, partial(terratrain.compare, *ids)

    def sync(self):
        self.fill_a_home()
        return [], terratrain.sync


def measured(job, name, in_python):
    with patch.dict(os.environ, TERRATRAIN_HOME=str(job.folder / "home")):
        method = {"import": "import_"}.get(name, name.replace("-", "_"))
        arguments, call = getattr(job, method)()
        if not in_python:
            return Result(command(name.partition("_")[0], *arguments).cost)
        with timed() as cost:
            call()
        return Result(cost)


def contests(folder, smoke):
    for name in UNSIZED:
        yield Contest(name, {"command line": lambda n=name: Result(command(n).cost)}, repeats=3)
    for task, (tiny, usual, large, brief) in TASKS.items():
        sizes = {"tiny": (1, tiny)} if smoke else {"usual": (1, usual), "ten times": (10, large)}
        jobs = {k: Job(folder / f"{task} {k}", task, *size, brief) for k, size in sizes.items()}
        for name in EVERY_TASKS + (VEGETATIONS + OF_A_FULL_HOME if task == "vegetation" else ()):
            entrants = {
                f"{way}, {size}": partial(measured, job, name, way == "Python")
                for way in ("command line", "Python")
                for size, job in jobs.items()
            }
            yield Contest(f"{name} {task}".replace("_", " "), entrants, repeats=3)
