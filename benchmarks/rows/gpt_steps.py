"""Steps a second with the same network, batches and AdamW, and the share of the matmul peak."""

from dataclasses import replace
from functools import partial

from common import synthetic_cube
from harness import Contest, Result, timed

CASES = {
    "12k": (["model.layers=2", "model.width=20"], 300),
    "0.1M": (["model.layers=2", "model.width=64"], 150),
    "3M": (["model=3m"], 12),
}


def bf16_pays(overrides):
    from plain_gpt import Job, plain

    job = Job.of([*overrides, "trainer.steps=1"])
    exact, low = (plain(job, 1e-3, bf16=on, validate=False).steady.cpu for on in (False, True))
    return low < exact


def _for_each_step(train, steps):
    return lambda: replace(train(), work=steps)


def steps_contest(name, overrides, steps, peers, own, goal):
    """`peers` are the plain loop's arguments, and `own` our further overrides, by label."""
    from plain_gpt import Job, ours, plain

    overrides = [*overrides, f"trainer.steps={steps}", f"trainer.validate_every={steps}"]
    peer = partial(plain, Job.of(overrides), 1e-3, validate=False)
    own = {k: partial(ours, [*overrides, *more], "mfu", "data_wait") for k, more in own.items()}
    peers = {label: partial(peer, **how) for label, how in peers.items()}
    sides = ({k: _for_each_step(f, steps) for k, f in side.items()} for side in (own, peers))
    return Contest(name, *sides, unit="steps", goal=goal, repeats=3)


def _products(dtype):
    import torch

    matrix = torch.randn(512, 512).to(getattr(torch, dtype))
    matrix @ matrix
    with timed() as cost:
        for _ in range(10):
            matrix @ matrix
    return Result(cost, work=10 * 2 * 512**3 / 1e9)


def contests(folder, smoke):
    kinds = {dtype: partial(_products, dtype) for dtype in ("float32", "bfloat16")}
    yield Contest("matmul peak", kinds, unit="GFLOP")
    data = [
        f"data.source={synthetic_cube(folder, 'rows=12', 'columns=12')}",
        "trainer.batch_size=64",
    ]
    for size, (shape, steps) in list(CASES.items())[: 1 if smoke else None]:
        bf16 = bf16_pays([*data, *shape])
        peers = {
            "plain loop": {"bf16": bf16},
            "plain loop, compiled": {"bf16": bf16, "compiled": True},
        }
        own = {"terratrain": ["trainer.optimizer=adamw"]}
        steps = 4 if smoke else steps
        yield steps_contest(f"steps, {size}", [*data, *shape], steps, peers, own, "0.95x")
