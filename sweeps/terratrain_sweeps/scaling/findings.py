"""Everything that a set of points says about scaling: the entry to this package."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from terratrain.errors import UserError
from terratrain_sweeps.scaling import wording
from terratrain_sweeps.scaling.check import Check, hold_out
from terratrain_sweeps.scaling.doubts import find_doubts
from terratrain_sweeps.scaling.intervals import LEVEL, Fit, bootstrap
from terratrain_sweeps.scaling.isoflop import IsoFlop, isoflop
from terratrain_sweeps.scaling.law import Values
from terratrain_sweeps.scaling.points import Points, too_few
from terratrain_sweeps.scaling.recommendation import Recommendation, check_budget, recommend

_FEW_TRUNKS = 10
_LEAST_TO_COUPLE = 18  # points: three for each number of the law
_OUTLIER_SCATTERS, _OUTLIER_LEAST = 6, 0.05


@dataclass
class Findings:
    points: Points
    doubts: list[str]
    fit: Fit | None = None  # what predicts and plans: the plain law, or the coupled one
    plain: Fit | None = None
    check: Check | None = None
    isoflop: IsoFlop = field(default_factory=lambda: IsoFlop([], None))
    recommendation: Recommendation | None = None

    @property
    def supported(self) -> bool:
        return not self.doubts

    def predict(
        self, parameters: Values, tokens: Values, one_run: bool = False
    ) -> tuple[Any, Any, Any]:
        """Loss, low and high. With `one_run`, the interval adds the scatter between runs."""
        if self.fit is None:
            raise UserError(f"There is no law to predict with. {self.doubts[0]}")
        rows = self.fit.predict(parameters, tokens, one_run)
        loss, low, high = rows if np.ndim(parameters) or np.ndim(tokens) else rows[:, 0].tolist()
        return loss, low, high

    @property
    def outliers(self) -> np.ndarray:
        """The indices of the points far from the law, the farthest first."""
        if self.fit is None:
            return np.array([], dtype=int)
        misses = np.abs(self.fit.residuals)
        limit = max(_OUTLIER_SCATTERS * self.fit.scatter, _OUTLIER_LEAST)
        return np.argsort(-misses)[: np.sum(misses > limit)]

    @property
    def notes(self) -> list[str]:
        """What a reader should know about the fit, though it does not count against it."""
        if self.fit is None:
            return []
        notes = []
        if len(self.outliers):
            notes.append(wording.outliers(self.points.loss[self.outliers].tolist()))
        if 0 < (trunks := len(self.points.families())) < _FEW_TRUNKS:
            notes.append(f"The points branch from only {trunks} trunks, so intervals are rough.")
        return notes

    @property
    def summary(self) -> str:
        count = len(self.points)
        points = f"{count} {'synthetic ' * self.points.synthetic}point{'s' * (count != 1)}"
        if self.points.dropped:
            points += f" ({len(self.points.dropped)} left out)"
        if self.fit is None:
            return f"No law can be fitted to {points}. {self.doubts[0]}"
        if self.recommendation is None:
            refusal = f"The {points} do not support a law, so nothing is recommended."
            named = self.notes[:1] if len(self.outliers) else []
            return " ".join([refusal, self.doubts[0], *named])
        law = wording.formula(self.fit.law)
        if self.points.unique_tokens:
            law += f", with repeated data {wording.discount(self.fit.law, self.fit.refits_r0)}"
        advice, verdict = wording.advice(self.recommendation), wording.verdict(self.check)
        return " ".join([f"The {points} give {law}.", advice, verdict, *self.notes[:1]])

    @property
    def values(self) -> dict[str, Any]:
        fit, plain, points = self.fit, self.plain, self.points
        names = ("E", "A", "B", "alpha", "beta", "size_exponent")
        law = {name: plain and float(getattr(plain.law, name)) for name in names}
        coupled = None
        if fit and fit is not plain:
            coupled = {name: float(getattr(fit.law, name)) for name in (*names, "gamma")}
        repeats = None
        if fit and points.unique_tokens:
            repeats = {
                "unique_tokens": float(points.unique_tokens),
                "R0": float(fit.law.R0),
                "refitted": fit.refits_r0,
            }
        return law | {
            "intervals": plain.intervals() if plain else dict.fromkeys(names),
            "coupled": coupled,
            "level": LEVEL,
            "supported": self.supported,
            "doubts": self.doubts,
            "notes": self.notes,
            "recommendation": self.recommendation and asdict(self.recommendation),
            "check": self.check and asdict(self.check),
            "isoflop": asdict(self.isoflop) | {"law_slope": law["size_exponent"]},
            "repeats": repeats,
            "scatter": fit and fit.scatter,
            "outliers": [
                {n: float(getattr(points, n)[at]) for n in ("parameters", "tokens", "loss")}
                for at in self.outliers
            ],
            "points": len(points),
            "dropped": points.dropped,
            "synthetic": bool(points.synthetic),
        }


def analyse(
    points: Points, flops: float | None = None, hours: float | None = None, coupled: bool = False
) -> Findings:
    """Fit, check and, if the law holds up, plan for the budget. Only a bad budget raises."""
    check_budget(points, flops, hours)
    if problem := too_few(points):
        return Findings(points, [problem])
    coupled = coupled and len(points) >= _LEAST_TO_COUPLE
    plain = bootstrap(points)
    fit, check = bootstrap(points, coupled=True) if coupled else plain, hold_out(points, coupled)
    doubts = find_doubts(points, plain, fit, check)
    plan = None if doubts else recommend(points, fit, flops, hours)
    return Findings(points, doubts, fit, plain, check, isoflop(points), plan)
