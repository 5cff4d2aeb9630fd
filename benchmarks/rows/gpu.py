"""GPTs on one GPU beside the plain compiled loop, both in bf16. `make gpu-check` runs this.

Without a GPU it has no contests, but for `--smoke`, which tries the code on the CPU uncompiled.
"""

from dataclasses import replace
from importlib.util import find_spec

from common import synthetic_cube
from harness import Contest, Cost, Result, command
from rows.gpt_steps import steps_contest

PUBLISHED = {"527k": 32, "3m": 32, "26m": 32, "86m": 32, "303m": 16}  # and their batches
SMALL, SMALL_STEPS = ("3k", "8k", "16k", "35k", "70k"), 3000


def _published(data, model, batch, how, steps):
    """Our default optimizer does more work a step than the peer's, so both are timed."""
    context = 1005 if how["compiled"] else 24
    overrides = [data, f"model={model}", f"model.context={context}", f"trainer.batch_size={batch}"]
    overrides.append(f"trainer.compile={how['compiled']}")
    own = {"terratrain, AdamW": ["trainer.optimizer=adamw"], "terratrain, Muon": []}
    goal = "MFU 0.5 from 86m on, data wait under 0.02"
    contest = steps_contest(f"GPU, {model}", overrides, steps, {"plain loop": how}, own, goal)
    return replace(contest, repeats=1)


def _small_sizes(data, sizes, how, steps):
    """Steady time is for how long at least one trial was in its steps."""
    from plain_gpt import Job, plain
    from terratrain.tracking import journal
    from terratrain.tracking.run import Run

    overrides = [data, f"trainer.steps={steps}", "trainer.batch_size=128"]

    def span(trial):
        events = journal.read(Run.find(trial["run_id"]).journal)
        times = [event["time"] for event, _ in events if "loss" in event.get("points", ())]
        return times[-1] - trial["metrics"]["step_seconds"] * steps, times[-1]

    def sweep():
        grid = [f"sweep.sizes=[{','.join(sizes)}]", "sweep.budgets=1", "trainer.optimizer=adamw"]
        compiled = f"trainer.compile={how['compiled']}"
        done = command("sweep", "gpt_scaling", *overrides, *grid, compiled, "--json")
        busy = reached = 0.0
        for start, end in sorted(map(span, done.json["trials"])):
            busy, reached = busy + max(end - max(start, reached), 0), max(reached, end)
        return Result(Cost(busy, busy), done.cost - Cost(busy, busy))

    def in_turn():
        jobs = (Job.of([*overrides, f"model.size={size}"]) for size in sizes)
        results = [plain(job, 1e-3, **how, validate=False) for job in jobs]
        steady, start_up = zip(*((one.steady, one.start_up) for one in results), strict=True)
        return Result(sum(steady, Cost()), sum(start_up, Cost()))

    name, peers = "GPU, a sweep's small sizes", {"plain loop, one at a time": in_turn}
    return Contest(name, {"terratrain": sweep}, peers, goal="3x by the wall clock", repeats=1)


def contests(folder, smoke):
    import torch

    on_gpu = torch.cuda.is_available()
    if not (on_gpu or smoke):
        return
    how = {"compiled": on_gpu, "bf16": on_gpu}
    data = f"data.source={synthetic_cube(folder, 'years=60', 'rows=16', 'columns=16')}"
    for model, batch in list(PUBLISHED.items())[: 1 if smoke else None]:
        yield _published(data, model, batch, how, 3 if smoke else 150)
    if find_spec("ray"):
        yield _small_sizes(data, SMALL[:2] if smoke else SMALL, how, 3 if smoke else SMALL_STEPS)
