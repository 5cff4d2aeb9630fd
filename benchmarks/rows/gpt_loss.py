"""Time to the validation loss at which a tuned AdamW cosine run ends, on a synthetic cube."""

from functools import partial
from itertools import count
from typing import NamedTuple

from common import synthetic_cube
from harness import Contest


class Case(NamedTuple):
    shape: list[str]
    lr: float  # the peers', from tune_adamw.py
    peer_steps: int
    our_steps: tuple[int, ...]  # each is an entrant, whose ratio counts if it reaches the loss
    repeats: int


CASES = {
    "0.1M": Case(["model.layers=2", "model.width=64"], 0.01, 400, (130, 165), 3),
    "3M": Case(["model=3m"], 0.002, 150, (30, 42), 1),
}


def _cube(folder, smoke=False):
    cells = [] if smoke else ["rows=48", "columns=48"]
    return [f"data.source={synthetic_cube(folder, *cells)}", "trainer.batch_size=64"]


def to_tune(folder):
    data = _cube(folder)
    for size, case in CASES.items():
        yield size, [*data, *case.shape, f"trainer.steps={case.peer_steps}"], case.lr


def _seed_by_seed(train, overrides, steps):
    """The first is the seed that the peers' rate was tuned on."""
    seeds = count()
    return lambda: train([*overrides, f"trainer.steps={steps}", f"seed={next(seeds)}"])


def _contest(size, case, data):
    from plain_gpt import Job, ours, plain, with_lightning
    from rows.gpt_steps import bf16_pays

    overrides = [*data, *case.shape]
    peers = {
        "plain loop, compiled": partial(plain, compiled=True, bf16=bf16_pays(overrides)),
        "Lightning": with_lightning,
    }
    return Contest(
        f"time to a loss, {size}",
        {
            f"terratrain, {steps} steps": _seed_by_seed(
                lambda o: ours(o, "val_loss"), overrides, steps
            )
            for steps in case.our_steps
        },
        {
            name: _seed_by_seed(lambda o, f=peer: f(Job.of(o), case.lr), overrides, case.peer_steps)
            for name, peer in peers.items()
        },
        goal="2x",
        repeats=case.repeats,
        loss="val_loss",
    )


def contests(folder, smoke):
    data = _cube(folder, smoke)
    if smoke:
        yield _contest("smoke", Case(["model.width=16"], 0.01, 6, (3,), 1), data)
    else:
        yield from (_contest(size, case, data) for size, case in CASES.items())
