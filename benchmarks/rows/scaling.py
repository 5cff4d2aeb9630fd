"""Time to a scaling law's points, one run at a time. Steady time is that of the training steps.

Ours trains for a share of the peer's steps, and must match its loss at every size and budget.
"""

from functools import partial

from common import synthetic_cube
from harness import Contest, Cost, Result, command
from stock_chain import run_chain

RATES = {16: 0.04, 28: 0.04, 44: 0.04}  # by width, from tune_adamw.py at the middle budget
PEER_STEPS, OUR_STEPS, BUDGETS = 1200, (720,), 3


def _cube(folder):
    cube = synthetic_cube(folder, "kind=scaling", "rows=64", "columns=64", "years=20", "noise=0.02")
    return [f"data.source={cube}", "trainer.batch_size=64"]


def _point(data, width, steps):
    return [*data, "model.layers=2", f"model.width={width}", f"trainer.steps={steps}"]


def to_tune(folder):
    data = _cube(folder)
    return [(str(w), _point(data, w, PEER_STEPS // 2), lr) for w, lr in RATES.items()]


def contests(folder, smoke):
    import terratrain
    from plain_gpt import training_cost

    data, widths = _cube(folder), list(RATES)[: 1 if smoke else None]
    peer_steps, our_steps, budgets = (8, (8,), 1) if smoke else (PEER_STEPS, OUR_STEPS, BUDGETS)
    grid = [(width, peer_steps >> n) for width in widths for n in reversed(range(budgets))]
    terratrain.train("vegetation", [*data, "trainer.steps=1"])  # for the shards and MLflow's store

    def result(whole, costs, losses):
        steady, names = sum(costs, Cost()), (f"val_loss 2x{w} {steps}" for w, steps in grid)
        return Result(steady, whole - steady, quality=dict(zip(names, losses, strict=True)))

    def sweep(steps):
        sizes = f"sweep.sizes=[{','.join(f'2x{width}' for width in widths)}]"
        settings = [sizes, f"trainer.steps={steps}", f"sweep.budgets={budgets}"]
        done = command("sweep", "gpt_scaling", *data, *settings, "cluster.cpus=1", "--json")
        trials = done.json["trials"]
        trials.sort(key=lambda trial: (trial["metrics"]["parameters"], trial["steps"]))
        costs = (training_cost(t["metrics"], t["steps"] - t["resumed_from"]) for t in trials)
        return result(done.cost, costs, [trial["metrics"]["val_loss"] for trial in trials])

    def chain():
        done = run_chain(folder, [(_point(data, w, steps), RATES[w]) for w, steps in grid])
        costs = (Cost(point["wall"], point["cpu"]) for point in done.json)
        return result(done.cost, costs, [point["val_loss"] for point in done.json])

    yield Contest(
        "time to a scaling law",
        {f"terratrain, {steps} steps": partial(sweep, steps) for steps in our_steps},
        {"stock chain": chain},
        goal="3x whole, 2x steady",
        repeats=1,
        loss="val_loss",
    )
