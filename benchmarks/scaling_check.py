"""Put a scaling sweep's promises to the test, on a synthetic cube with known noise.

It sets the dry run's time beside the sweep's. It then trains the model recommended for four times
the costliest run, and models of a quarter and of four times its size with the same FLOPs.
"""

import json
import time

import terratrain
from common import scaling_cube, temporary_home
from terratrain.config.overrides import split
from terratrain_sweeps.gpt_scaling import GPTScaling

SWEEP = [
    "sweep.sizes=[5k,8k,16k,35k,70k,130k]",
    "trainer.steps=6400",
    "sweep.budgets=5",
    "sweep.max_flops=1.2e12",
    "trainer.batch_size=64",
]


def at_equal_flops(overrides, size, flops):
    texts = split(overrides)
    warmup = float(texts["trainer.warmup"]) * int(texts["trainer.steps"])
    shared = {k: v for k, v in texts.items() if k not in ("model.size", "trainer.warmup")}
    trial = GPTScaling.from_overrides("gpt_scaling", shared).trial({"model.size": size})
    steps = round(flops / trial.cost.flops)
    changes = {"model.size": size, "trainer.steps": steps, "trainer.warmup": warmup / steps}
    return [f"{key}={value}" for key, value in (texts | changes).items()]


def show(**figures):
    print(json.dumps(figures), flush=True)


def check(settings):
    terratrain.prepare("vegetation", settings[:1])
    planned = terratrain.sweep("gpt_scaling", settings, dry_run=True)
    started = time.monotonic()
    sweep = terratrain.sweep("gpt_scaling", settings)
    show(
        planned_seconds=planned["seconds"],
        seconds=time.monotonic() - started,
        summary=sweep.summary,
    )
    advice = sweep.analysis["next_run"]
    run = terratrain.train("vegetation", advice["overrides"]).metrics
    law = sweep.analysis
    plain = law["E"] + law["A"] / run["parameters"] ** law["alpha"]
    plain += law["B"] / run["tokens"] ** law["beta"]
    show(
        parameters=run["parameters"],
        times_the_costliest=run["flops"] / max(trial.metrics["flops"] for trial in sweep.trials),
        val_loss=run["val_loss"],
        predicted=[advice["loss"], *advice["loss_interval"]],
        miss=advice["loss"] / run["val_loss"] - 1,
        plain_miss=plain / run["val_loss"] - 1,
        naive_miss=sweep.best.metrics["val_loss"] / run["val_loss"] - 1,
    )
    for factor in (4, 1 / 4):
        overrides = at_equal_flops(
            advice["overrides"], round(factor * run["parameters"]), run["flops"]
        )
        other = terratrain.train("vegetation", overrides).metrics
        show(**{name: other[name] for name in ("parameters", "flops", "val_loss")})


if __name__ == "__main__":
    with temporary_home() as folder:
        check([f"data.source={scaling_cube(folder, seed=1)}", *SWEEP])
