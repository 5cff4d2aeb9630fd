"""`sweep search`: a grid, a random search or Optuna, over any keys of any task."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import PositiveInt

from terratrain.config.overrides import flatten, keys
from terratrain.errors import UserError
from terratrain_sweeps.sweep import Sweep, SweepSettings


@dataclass
class SearchSettings(SweepSettings):
    uniform: dict[str, Any] = field(default_factory=dict)  # KEY=[low,high]: a range to sample
    # KEY=[low,high]: a range to sample by its logarithm
    log_uniform: dict[str, Any] = field(default_factory=dict)
    choice: dict[str, Any] = field(default_factory=dict)  # KEY=[values]: values to sample
    samples: PositiveInt = 20  # points to sample, each crossed with the grid
    sampler: Literal["optuna", "random"] = "optuna"  # Optuna's TPE, or independent draws
    prune: bool = False  # stop trials that fall behind (ASHA)


class Search(Sweep):
    """Find the best settings of a task."""

    Settings = SearchSettings

    def space(self) -> dict[str, BaseDistribution]:
        space: dict[str, BaseDistribution] = {}
        schema: Any = type(self.base)
        types = keys(schema)
        for kind in ("uniform", "log_uniform", "choice"):
            for key, values in flatten(getattr(self.settings, kind)).items():
                if key in space or key in flatten(self.settings.grid):
                    raise UserError(f"{key} is swept twice. Keep one of the two.")
                space[key] = _distribution(kind, key, values, types.get(key))
        if not space and not self.settings.grid:
            raise UserError(
                "There is nothing to search. Add, for example, sweep.grid.seed=[1,2,3] or "
                "sweep.log_uniform.trainer.lr=[1e-4,1e-2]."
            )
        return space

    def prunes(self) -> bool:
        return self.settings.prune


def _takes_floats(kind: Any) -> bool:
    return kind is float or any(map(_takes_floats, get_args(kind)))


def _distribution(kind: str, key: str, values: Any, setting_type: Any) -> BaseDistribution:
    try:
        if not isinstance(values, list):
            raise TypeError
        if kind == "choice":
            return CategoricalDistribution(values)
        low, high = values
        is_whole = isinstance(low + high, int) and not _takes_floats(setting_type)
        numbers = IntDistribution if is_whole else FloatDistribution
        return numbers(low, high, log=kind == "log_uniform")
    except (TypeError, ValueError):
        form = "[a,b,c]" if kind == "choice" else "[low,high]" + ", above 0" * (kind != "uniform")
        raise UserError(f"sweep.{kind}.{key} cannot be {values!r}. Write it as {form}.") from None
