"""Where the steps of the dune GAN and the storm autoencoders spend their time, on synthetic data.

On a GPU these are the published models. On a CPU they are small ones.
"""

from collections import Counter
from unittest.mock import patch

import torch

import terratrain
from common import temporary_home
from terratrain.plugins import task_class
from terratrain.training.updaters import Updaters

ON_GPU = torch.cuda.is_available()
WARM_UP, PROFILED = (20, 10) if ON_GPU else (2, 2)
STEPS = 4 * (WARM_UP + PROFILED) if ON_GPU else WARM_UP + PROFILED
CASES = {
    "dunes": (
        ["series=3", "frames=14", "rows=256", "columns=256"] if ON_GPU else ["series=3"],
        ["model=gan_paper" if ON_GPU else "model=gan", f"trainer.steps={STEPS}", "data.origins=1"],
    ),
    "storms": (
        ["events=200", "size=192", "frames=9"] if ON_GPU else ["events=200"],
        [
            "model=paper" if ON_GPU else "model=tiny",
            *(f"model.{stage}_steps={STEPS}" for stage in ("autoencoder", "date", "classifier")),
        ],
    ),
}


def profiled(name, overrides):
    """Train, and give each stage's microseconds by operation over a few steps."""
    found, plain_step = {}, Updaters.step

    def step(self, number):
        if not WARM_UP <= number < WARM_UP + PROFILED:
            return plain_step(self, number)
        with torch.profiler.profile() as profile:
            losses = plain_step(self, number)
            losses.tolist()  # waits for the device
        times = found.setdefault(self.stage.name, Counter())
        for one in profile.key_averages():
            if one.key.startswith("aten::"):
                times[one.key] += one.self_device_time_total if ON_GPU else one.self_cpu_time_total
        return losses

    with patch.object(Updaters, "step", step):
        terratrain.train(name, overrides)
    return found


if __name__ == "__main__":
    for name, (data, overrides) in CASES.items():
        with temporary_home() as folder:
            source = folder / task_class(name).synthetic_name
            task_class(name).synthesize(source, data)
            overrides = [f"data.source={source}", *overrides]
            for stage, times in profiled(name, overrides).items():
                print(f"{name}, {stage}: {times.total() / PROFILED / 1000:.1f} ms a step")
                for operation, time in times.most_common(8):
                    print(f"  {time / times.total():4.0%} {operation}")
            # Again, since the profiler slows the steps.
            metrics = terratrain.train(name, overrides).metrics
            speed = ("step_seconds", "mfu", "data_wait")
            print({key: round(value, 4) for key, value in metrics.items() if key.endswith(speed)})
