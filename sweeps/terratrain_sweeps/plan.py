"""A sweep's trials before they run: their combinations, and which branch from which."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from terratrain.config.overrides import Config, flatten
from terratrain.config.settings import Settings
from terratrain.data.shards import Shards
from terratrain.errors import UserError
from terratrain.files import digest
from terratrain.launch.spec import checked_task
from terratrain.training.cost import Cost, step_cost

MAX_TRIALS = 10_000
_STEP_OVERHEAD = 20_000  # what a step costs besides its arithmetic, in parameters

Overrides = dict[str, Any]  # values by dotted key


@dataclass
class Trial:
    overrides: Overrides
    settings: Settings
    spec: dict[str, Any]
    shards: Shards

    @cached_property
    def cost(self) -> Cost:
        return step_cost(checked_task(self.settings, self.shards), self.shards)

    @property
    def work(self) -> float:
        """Roughly in proportion to its time."""
        return self.spec["samples"] * (self.spec["parameters"] + _STEP_OVERHEAD)


@dataclass
class Chain:
    """Trials that run in turn. Each starts from the step at which the one before it parted."""

    trunk: str
    cells: list[int]
    forks: list[int]


def chains(
    trials: Sequence[Trial], trunk: Callable[[Trial], tuple[str, int] | None]
) -> list[Chain]:
    """The longest first, so that the last to end is a short one."""
    by_trunk = defaultdict(list)
    for cell, trial in enumerate(trials):
        name, fork_at = trunk(trial) or (f"alone {cell}", 0)
        by_trunk[name].append((fork_at, cell))
    found = [
        Chain(name, [cell for _, cell in sorted(members)], sorted(at for at, _ in members))
        for name, members in by_trunk.items()
    ]
    return sorted(found, key=lambda chain: -trials[chain.cells[-1]].work)


def combinations(grid: Config) -> list[Overrides]:
    axes = {k: v if isinstance(v, list) else [v] for k, v in flatten(grid).items()}
    if empty := [key for key, values in axes.items() if not values]:
        raise UserError(f"sweep.grid.{empty[0]} is empty. Give it values, as [a,b].")
    check_count(math.prod(map(len, axes.values())))
    cells = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    return list({digest(cell): cell for cell in cells}.values())


def check_count(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise UserError(
            f"That is {trials:,} trials, and the limit is {MAX_TRIALS:,}. Sample instead."
        )
