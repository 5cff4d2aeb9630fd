"""Training steps of the storm model's `paper` size, on synthetic images of SEVIR's size.

On a GPU: each stage's speed with batches of 64, eager, compiled, and under ZeRO 2 and 3.
Without one: a few steps on two workers under ZeRO 2 and 3, whose losses must agree.
Arguments are further overrides. It needs neither Ray nor MLflow.
"""

import json
import sys
import time
from unittest.mock import patch

import torch

import terratrain
from common import temporary_home
from terratrain.plugins import task_class

ON_GPU = torch.cuda.is_available()
SPEED = ("step_seconds", "samples_per_second", "mfu", "data_wait", "gpu_memory_gb")
if ON_GPU:
    EVENTS, STEPS = 200, (40, 20, 100)
    CASES = ["compile=false", "zero=2", "zero=3", "compile=true"]
    COMMON = []
else:
    EVENTS, STEPS = 20, (2, 2, 2)
    CASES = ["zero=2", "zero=3"]
    COMMON = ["trainer.workers=2", "trainer.batch_size=2", "data.scored_leads=[0]"]


def by_stage(metrics):
    stages = dict.fromkeys(name.partition("/")[0] for name in metrics if "/" in name)
    names = ("loss", "val_loss", *SPEED) if ON_GPU else ("loss", "val_loss")
    return {
        stage: {n: round(metrics[key], 5) for n in names if (key := f"{stage}/{n}") in metrics}
        for stage in stages
    }


if __name__ == "__main__":
    device = torch.cuda.get_device_name() if ON_GPU else "CPU"
    print(f"{device}, torch {torch.__version__}, synthetic data", flush=True)
    with (
        temporary_home() as folder,
        patch("terratrain.tracking.forwarder.has_mlflow", return_value=False),
    ):
        synthetic = [f"events={EVENTS}", "size=192", "frames=9", "flaws=false"]
        task_class("storms").synthesize(folder / "sevir", synthetic)
        parts = ("autoencoder", "date", "classifier")
        settings = [f"data.source={folder / 'sevir'}", "model=paper", *COMMON, *sys.argv[1:]]
        settings += [f"model.{part}_steps={n}" for part, n in zip(parts, STEPS, strict=True)]
        for case in CASES:
            started = time.monotonic()
            run = terratrain.train("storms", [*settings, f"trainer.{case}"])
            figures = {"case": case, "status": run.status, "parameters": run.metrics["parameters"]}
            figures["seconds"] = round(time.monotonic() - started)
            print(json.dumps(figures | by_stage(run.metrics)), flush=True)
