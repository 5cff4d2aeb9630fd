"""Training time for a grid of sizes and budgets: ours, and separate, tuned AdamW cosine runs.

The peer's learning rate is tuned for each size at the middle budget, and that time is not counted.
Ours runs with ever more steps, until its loss is at most the peer's at every point of the grid.
"""

import json
import sys

import terratrain
from common import scaling_cube, temporary_home

SIZES, STEPS, BUDGETS = ("2x16", "2x36"), 1600, 4
RATES, SHARES = (0.003, 0.01, 0.03), (1 / 4, 1 / 3, 1 / 2, 3 / 4, 1)
PEER = ["trainer.optimizer=adamw", "trainer.schedule=cosine"]


def sweep(data, sizes, steps, budgets, *more):
    grid = [
        f"sweep.sizes=[{','.join(sizes)}]",
        f"trainer.steps={steps}",
        f"sweep.budgets={budgets}",
    ]
    return terratrain.sweep("gpt_scaling", [data, "trainer.batch_size=64", *grid, *more]).trials


def losses_and_seconds(trials):
    seconds = sum(t.metrics["step_seconds"] * (t.steps - t.resumed_from) for t in trials)
    return [round(trial.metrics["val_loss"], 4) for trial in trials], round(seconds, 1)


def compare(data):
    rates = f"sweep.grid.model.base_lr={list(RATES)}".replace(" ", "")
    tuning = sweep(data, SIZES, STEPS // 2, 1, *PEER, "trainer.warmup=0.05", rates)
    peers = []
    for size, first in zip(SIZES, range(0, len(tuning), len(RATES)), strict=True):
        losses = [trial.metrics["val_loss"] for trial in tuning[first : first + len(RATES)]]
        print(json.dumps({"size": size, "tuning": dict(zip(RATES, losses, strict=True))}))
        rate = RATES[losses.index(min(losses))]
        peers += sweep(data, [size], STEPS, BUDGETS, *PEER, f"model.base_lr={rate}")
    theirs, their_seconds = losses_and_seconds(peers)
    print(json.dumps({"peer": theirs, "seconds": their_seconds}), flush=True)
    for share in SHARES:
        ours, seconds = losses_and_seconds(sweep(data, SIZES, round(share * STEPS), BUDGETS))
        figures = {"share_of_steps": share, "ours": ours, "seconds": seconds}
        print(json.dumps(figures | {"ratio": round(their_seconds / seconds, 2)}), flush=True)
        if all(mine <= other for mine, other in zip(ours, theirs, strict=True)):
            break


if __name__ == "__main__":
    with temporary_home() as folder:
        compare(f"data.source={sys.argv[1] if sys.argv[1:] else scaling_cube(folder)}")
