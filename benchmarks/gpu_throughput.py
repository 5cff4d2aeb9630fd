"""Steps of GPTs on one GPU, on synthetic data: terratrain, and a plain compiled torch loop.

Both train the same network in bf16 with fused AdamW and clipping. The plain loop repeats one
batch that is already on the GPU, while terratrain streams its batches from shards.
"""

import json
import time
from unittest.mock import patch

import numpy as np
import torch

import terratrain
from common import synthetic_cube, temporary_home
from terratrain.config.compose import restore
from terratrain.data.stream import Stream
from terratrain.models.build import build_task
from terratrain.training.feed import to_device

ADAMW = "trainer.optimizer=adamw"
CASES = {
    "default": ["trainer.steps=2400"],
    "86m": ["model=86m", "model.context=1024", "trainer.batch_size=32", "trainer.steps=150"],
}


def plain_step_seconds(config, shards):
    task = build_task(restore(config), shards.facts).cuda()
    places = np.arange(config["trainer"]["batch_size"])
    batch = to_device(Stream(task, shards, "train").ordered(places), torch.device("cuda"))
    loss, optimizer = (
        torch.compile(task.loss),
        torch.optim.AdamW(task.parameters(), 1e-4, fused=True),
    )
    for steps in (5, config["trainer"]["steps"] // 3):  # the first round warms up
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(steps):
            with torch.autocast("cuda", torch.bfloat16):
                mean = loss(batch).mean()
            mean.backward()
            torch.nn.utils.clip_grad_norm_(task.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / steps


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, synthetic data", flush=True)
    with (
        temporary_home() as folder,
        patch("terratrain.tracking.forwarder.has_mlflow", return_value=False),
    ):
        data = [f"data.source={synthetic_cube(folder, 'years=60', 'rows=16', 'columns=16')}"]
        for name, settings in CASES.items():
            torch.compiler.reset()
            run = terratrain.train("vegetation", [*data, *settings, "trainer.compile=true", ADAMW])
            torch.compiler.reset()
            plain = plain_step_seconds(run.config, terratrain.prepare("vegetation", data))
            tokens = run.metrics["samples_per_second"] * run.config["model"]["context"]
            figures = {
                "model": name,
                "step_ms": round(1000 * run.metrics["step_seconds"], 2),
                "plain_step_ms": round(1000 * plain, 2),
                "tokens_per_second": round(tokens),
                "mfu": round(run.metrics["mfu"], 3),
                "data_wait": round(run.metrics["data_wait"], 4),
            }
            print(json.dumps(figures), flush=True)
