"""`sweep storm_ablations`: the storm model without each of its parts, and its baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from terratrain.config.overrides import flatten
from terratrain.errors import UserError, unknown
from terratrain.tracking.run import Run
from terratrain_sweeps.plan import Chain, Overrides
from terratrain_sweeps.sweep import Analysis, Sweep, SweepSettings

FULL = "full"
_SWITCHES = {
    "no_autoencoders": {"model.autoencoders": False},
    "no_date": {"model.date": False},
    "no_content": {"model.content": False},
    "no_autoencoder_content": {"model.autoencoder_content": False},
    "positions": {"model.positions": True},
}
_BASELINES = ("resnet", "vit")
_WITHOUT_AUTOENCODERS = ("model.autoencoders", "model.baseline")
_STEP_KEYS = ("autoencoder_steps", "date_steps", "classifier_steps")
_NO_BASELINES = "ResNet and ViT are left out: they need pip install '.[baselines]'."


@dataclass
class AblationSettings(SweepSettings):
    metric: str = "val_storm_f1"  # picks the best trial, so it is not the test's
    mode: Literal["min", "max"] = "max"
    # how many seeds, counting up from `seed`, or which
    seeds: Annotated[int, Field(gt=0, le=100)] | list[NonNegativeInt] = 3
    # other values of model.window
    windows: list[NonNegativeInt] = field(default_factory=lambda: [7, 28])
    baselines: bool = True  # train ResNet and ViT too
    variants: list[str] | None = None  # only these, beside "full"


class StormAblations(Sweep):
    """Train the storm model, each ablation of it and its baselines, and compare them."""

    Settings = AblationSettings

    @cached_property
    def variants(self) -> dict[str, Overrides]:
        if self.base.task != "storms":
            raise UserError("This sweep is of the task storms. Leave out task=.")
        model, facts = self.trial({}).spec["config"]["model"], self.trial({}).shards.facts
        if not facts["baselines"]:
            raise UserError("The source has no labels to compare on. Add data.labels=FILE.")
        sensors = model["sensors"] or facts["sensors"]
        variants: dict[str, Overrides] = {FULL: {}, **_SWITCHES}
        if len({str(facts["shapes"][facts["sensors"].index(s)]) for s in sensors}) == len(sensors):
            del variants["no_autoencoder_content"]  # no autoencoder has two sensors
        name = "no_statistics" if model["statistics"] else "statistics"
        variants[name] = {"model.statistics": not model["statistics"]}
        for window in sorted(set(self.settings.windows) - {model["window"]}):
            variants[f"window_{window}"] = {"model.window": window}
        for kind in _BASELINES if self.settings.baselines and find_spec("transformers") else ():
            for sensor in sensors if len(sensors) > 1 else ():
                variants[f"{kind}_{sensor}"] = {"model.baseline": kind, "model.sensors": [sensor]}
            variants[f"{kind}_all"] = {"model.baseline": kind}
        chosen = [FULL, *(variants if self.settings.variants is None else self.settings.variants)]
        for name in set(chosen) - variants.keys():
            raise unknown("variant", name, variants)
        self._check_keys({name: variants[name] for name in chosen})
        return {name: variants[name] for name in chosen}

    def _check_keys(self, variants: dict[str, Overrides]) -> None:
        base, varied = flatten(self.trial({}).spec["config"]), flatten(self.settings.grid)
        if others := varied.keys() - {"seed"}:
            raise UserError(f"This sweep has its own grid. Vary {min(others)} in `sweep search`.")
        for name, overrides in variants.items():
            if overrides and all(base[key] == value for key, value in overrides.items()):
                raise UserError(
                    f"With {next(iter(overrides))} set, the variant {name} is the full model. "
                    "Leave the setting out, or the variant with sweep.variants."
                )

    @cached_property
    def _steps(self) -> Overrides:
        """`trainer.steps` are the full model's. A variant with fewer stages gets no longer ones."""
        if not self.base.trainer.steps:
            return {}
        planned = self.trial({"trainer.steps": None}).spec
        share, model = self.base.trainer.steps / planned["steps"], planned["config"]["model"]
        scaled = {f"model.{k}": max(round(share * model[k]), 1) for k in _STEP_KEYS if model[k]}
        return {"trainer.steps": None} | scaled

    def grid(self) -> list[Overrides]:
        """The full models start first, and the variants that take over their stages last."""
        full, *others = (variant | self._steps for variant in self.variants.values())
        others.sort(key=lambda variant: variant.keys().isdisjoint(_WITHOUT_AUTOENCODERS))
        seeds = self.settings.seeds
        if self.settings.grid:
            seeds = [cell["seed"] for cell in super().grid()]
        elif isinstance(seeds, int):
            seeds = range(self.base.seed, self.base.seed + seeds)
        if not (seeds := list(dict.fromkeys(seeds))):
            raise UserError("sweep.seeds is empty. Give a number of seeds, or a list.")
        cells = [(full, seed) for seed in seeds] + [(v, seed) for v in others for seed in seeds]
        return [variant | {"seed": seed} for variant, seed in cells]

    def in_order(self, chains: list[Chain]) -> list[Chain]:
        return sorted(chains, key=lambda chain: chain.cells)

    def _variant_of(self, overrides: Overrides) -> str:
        own = {k: v for k, v in overrides.items() if k != "seed" and k not in self._steps}
        return next(name for name, variant in self.variants.items() if variant == own)

    def name_of(self, overrides: Overrides) -> str:
        if "seed" not in overrides:
            return ""
        return f"{self._variant_of(overrides)} seed={overrides['seed']}"

    def analyse(self, sweep: Run, runs: Sequence[Run]) -> Analysis:
        from terratrain_sweeps.storm_table import compare

        by_variant: dict[str, dict[int, Run]] = {name: {} for name in self.variants}
        for run in runs:
            by_variant[self._variant_of(run.spec["overrides"])][run.config["seed"]] = run
        analysis = compare(by_variant, FULL, sweep.spec["synthetic"])
        tiny = [k for k in _BASELINES if getattr(self.base.model, k) == "tiny"]
        if any(name.startswith(tuple(tiny)) for name in self.variants):
            analysis.summary += (
                f"\nAt this size, {' and '.join(tiny)} are small and not pretrained."
            )
        if self.settings.baselines and not find_spec("transformers"):
            analysis.summary += f"\n{_NO_BASELINES}"
        return analysis
