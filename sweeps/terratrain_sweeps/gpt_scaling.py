"""`sweep gpt_scaling`: GPTs of several sizes and lengths of training, and the law through them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from terratrain.config.overrides import flatten
from terratrain.errors import UserError
from terratrain.files import digest
from terratrain.tracking.run import Run
from terratrain_sweeps.plan import Overrides, Trial, check_count
from terratrain_sweeps.sweep import Analysis, Sweep, SweepSettings

Size = Annotated[str, Field(pattern=r"^(\d+x\d+|\d+|\d+\.?\d*[kKmMbB])$")]
_SHAPE_KEYS = ("model.size", "model.width", "model.layers")
_FOLLOWING_KEYS = ("trainer.warmup", "trainer.validate_every", "trainer.keep_best")
_LONGEST = 1024  # steps, unless the user says
_WARMUP = 0.2  # of the shortest run


@dataclass
class ScalingSettings(SweepSettings):
    # Numbers of parameters, such as 20k or 3M, or layers x width.
    sizes: Annotated[list[Size], Field(min_length=1)] = field(
        default_factory=lambda: ["3k", "8k", "16k", "35k", "70k"]
    )
    budgets: Annotated[int, Field(ge=1, le=20)] = 4  # trainer.steps, half of that, and so on
    max_flops: PositiveFloat | None = None  # leave out the runs that cost more
    # Run every size under each of these. By default, under data.split alone.
    splits: Annotated[list[Literal["hexagon", "random"]], Field(min_length=1)] | None = None
    branch: bool = True  # false trains each run from the start


class GPTScaling(Sweep):
    """Train GPTs of several sizes for several lengths, and say which to train next."""

    Settings = ScalingSettings

    def grid(self) -> list[Overrides]:
        self._check_keys()
        splits = [{"data.split": split} for split in dict.fromkeys(self.settings.splits or [])]
        others = super().grid()
        families = [
            _shape(size) | split | cell
            for size in self.settings.sizes
            for split in splits or [{}]
            for cell in others
        ]
        check_count(len(families) * self.settings.budgets)
        # Sizes that are near each other may come to one shape.
        by_config = {digest(self.trial(f).spec["config"] | {"name": None}): f for f in families}
        cells = [cell for family in by_config.values() for cell in self._lengths(family)]
        if not cells:
            raise UserError("Every run costs more than sweep.max_flops. Raise it.")
        return cells

    def _check_keys(self) -> None:
        if (self.settings.metric, self.settings.mode) != ("val_loss", "min"):
            raise UserError("A scaling law is of val_loss. Leave out sweep.metric and sweep.mode.")
        varied = flatten(self.settings.grid)
        owned = dict.fromkeys((*_SHAPE_KEYS, "model"), "sweep.sizes")
        owned |= dict.fromkeys(varied.keys() & {"trainer.steps"}, "sweep.budgets")
        owned |= dict.fromkeys(varied.keys() & {"data.split"}, "sweep.splits")
        for key in owned.keys() & {*self.given, *varied}:
            raise UserError(f"This sweep varies {key} itself. Use {owned[key]} instead.")
        if data := [key for key in varied if key.startswith("data")]:
            raise UserError(f"A law is of one data set. Run a sweep for each {data[0]}.")

    def _lengths(self, family: Overrides) -> list[Overrides]:
        """Runs that differ in nothing until the shorter one cools down."""
        longest = self.base.trainer.steps or _LONGEST
        lengths = sorted({max(longest >> n, 1) for n in range(self.settings.budgets)})
        share = self.base.trainer.warmup if "trainer.warmup" in self.given else _WARMUP
        warmup = round(family.get("trainer.warmup", share) * lengths[0])
        if self.settings.max_flops:
            most = self.settings.max_flops / self.trial(family).cost.flops
            lengths = [steps for steps in lengths if steps <= most]
        # Only cooled weights belong in a law, so there is no call to validate any others.
        fixed = {"trainer.keep_best": False}
        return [
            family
            | fixed
            | {"trainer.steps": steps, "trainer.warmup": warmup / steps}
            | {"trainer.validate_every": self.base.trainer.validate_every or steps}
            for steps in lengths
        ]

    def name_of(self, overrides: Overrides) -> str:
        return super().name_of({k: v for k, v in overrides.items() if k not in _FOLLOWING_KEYS})

    def trunk(self, trial: Trial) -> tuple[str, int] | None:
        trainer = trial.spec["config"]["trainer"]
        steps = trainer["steps"]
        fork_at = math.floor(steps * (1 - trainer["cooldown"]))
        is_stable = trainer["schedule"] == "wsd" and fork_at > round(trainer["warmup"] * steps)
        if not (self.settings.branch and is_stable):
            return None
        varies = ("trainer.steps", *_FOLLOWING_KEYS)
        return digest({k: v for k, v in trial.overrides.items() if k not in varies}), fork_at

    def describe(self) -> dict[str, Any]:
        from terratrain_sweeps.probe import with_costs

        return with_costs(self, super().describe())

    def rank(self, runs: Sequence[Run]) -> list[dict[str, Any]]:
        """Within the split that the law is of: a random one flatters its models."""
        from terratrain_sweeps.advice import strictest

        return super().rank(strictest([run for run in runs if run.exists]))

    def analyse(self, sweep: Run, runs: Sequence[Run]) -> Analysis:
        from terratrain_sweeps.advice import advise

        advice = advise(sweep)
        return Analysis(advice.summary, advice.values, advice.figures, {"law.html": advice.page()})


def _shape(size: str) -> Overrides:
    if shape := re.fullmatch(r"(\d+)x(\d+)", size):
        return {"model.layers": int(shape[1]), "model.width": int(shape[2])}
    return {"model.size": size}
