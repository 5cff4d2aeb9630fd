"""Validation losses of the plain loop by learning rate, from which the rows' rates were chosen.

    python benchmarks/tune_adamw.py gpt_loss|scaling [SIZE ...]

From a row's own rate it halves and doubles until the best has a worse one on each side.
"""

import json
import sys
from importlib import import_module

from common import temporary_home
from plain_gpt import Job, plain


def search(job, lr):
    losses, wanted = {}, [lr]
    while wanted:
        losses |= {rate: plain(job, rate).quality["val_loss"] for rate in wanted}
        best = min(losses, key=losses.get)
        wanted = [rate for rate in (best / 2, best * 2) if rate not in losses]
    return dict(sorted(losses.items()))


if __name__ == "__main__":
    row, *sizes = sys.argv[1:]
    with temporary_home() as folder:
        for size, overrides, lr in import_module(f"rows.{row}").to_tune(folder):
            if size in sizes or not sizes:
                print(size, json.dumps(search(Job.of(overrides), lr)), flush=True)
