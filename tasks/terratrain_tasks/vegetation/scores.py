"""Errors by lead and by cell, for the model and the baselines, weighted by area."""

from collections import defaultdict
from statistics import NormalDist

import numpy as np
import pandas as pd

from terratrain.task import Arrays
from terratrain_tasks.vegetation import baselines
from terratrain_tasks.vegetation.blend import Blend
from terratrain_tasks.vegetation.hindcast import Hindcast, Replay
from terratrain_tasks.vegetation.model import HIGH, LEVELS, LOW
from terratrain_tasks.vegetation.series import Scales

HEADLINE_LEADS = (1, 3, 6, 12)
BOTH, NEW_YEARS, NEW_PLACES = "both", "new_years", "new_places"
_LEADS = (1, 2, 3, 4, 6, 9, 12, 18, 24, 36, 48, 72, 96, 192, 365)
_EVEN_LEVELS = (np.arange(19, dtype=np.float32) + 0.5) / 19
_SQUARES = ["rmse", *(f"rmse_{name}" for name in baselines.NAMES)]
_COLUMNS = [*_SQUARES, "crps", "coverage_80", "width_80", "weight", "pairs"]


def scored_leads(longest: int) -> list[int]:
    return sorted({*(lead for lead in _LEADS if lead < 0.9 * longest), *HEADLINE_LEADS, longest})


def _to_even_levels() -> np.ndarray:
    """[level, even level]. Between and beyond the model's, quantiles run as a normal's do."""
    known, even = (np.vectorize(NormalDist().inv_cdf)(at) for at in (LEVELS, _EVEN_LEVELS))
    above = known.searchsorted(even).clip(1, len(known) - 1)
    along, each = (even - known[above - 1]) / np.diff(known)[above - 1], np.eye(len(known))
    return (each[:, above - 1] * (1 - along) + each[:, above] * along).astype(np.float32)


_TO_EVEN_LEVELS = _to_even_levels()


def crps(quantiles: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Twice the mean pinball loss at even levels."""
    errors = observed[..., None] - quantiles @ _TO_EVEN_LEVELS
    return 2 * (errors @ _EVEN_LEVELS - np.minimum(errors, 0).sum(axis=-1)) / len(_EVEN_LEVELS)


class Scores:
    def __init__(self, blend: Blend, scales: Scales) -> None:
        self.blend, self.scales = blend, scales
        self.sums: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros(len(_COLUMNS)))
        self.cells: list[np.ndarray] = []  # rows of lat, lon, held out, and squared errors
        self.example: dict[str, np.ndarray] = {}

    def add(self, past: Replay) -> None:
        new = past.cells["held_out"]
        squares = self._add(past, np.where(new, BOTH, NEW_YEARS))
        self.cells.append(np.column_stack([past.cells["position"], new, squares]))

    def add_new_places(self, past: Replay) -> None:
        self._add(past, np.full(len(past.cells["values"]), NEW_PLACES))

    def _add(self, past: Replay, kinds: np.ndarray) -> np.ndarray:
        """Gives each cell's squared errors at the headline leads."""
        cells, linear = past.cells, past.linear
        peers = baselines.Baselines(linear, self.blend.leads, int(cells["first_scored"]))
        headline = np.zeros((len(kinds), len(_SQUARES)))
        for raw in past.hindcasts:
            by_cell = self._by_cell(cells, self.blend(linear, raw), peers(raw.origins, raw.lead))
            by_cell[:, :-1] *= cells["area"][:, None]
            headline += by_cell[:, : len(_SQUARES)] * (raw.lead in HEADLINE_LEADS)
            for kind in np.unique(kinds):
                self.sums[str(kind), raw.lead] += by_cell[kinds == kind].sum(axis=0)
        return headline

    def _by_cell(self, cells: Arrays, hindcast: Hindcast, others: np.ndarray) -> np.ndarray:
        observed = cells["values"][:, hindcast.origins + hindcast.lead, 0]
        observed = observed * float(self.scales.spread[0]) + float(self.scales.mean[0])
        forecasts = self.scales.restore(np.concatenate([hindcast.mean[None], others]))
        quantiles = self.scales.restore(hindcast.mean[..., None] + hindcast.offsets)
        low, high = quantiles[..., LOW], quantiles[..., HIGH]
        # From an origin that is a gap the baselines have nothing to go on, which would flatter us.
        at_origin = cells["values"][:, hindcast.origins, 0]
        scored = np.isfinite(observed + at_origin + forecasts.sum(axis=0))
        if not self.example and scored.any():
            shown = {"observed": observed, "model": forecasts[0], "climatology": forecasts[1]}
            cell = scored.sum(axis=1).argmax()
            self.example = {k: v[cell] for k, v in (shown | {"low": low, "high": high}).items()}
        rounding = 1e-6 * self.scales.spread[0]  # an observed 0 is inside an interval from 0
        covered = (low - rounding <= observed) & (observed <= high + rounding)
        terms = [*np.square(forecasts - observed), crps(quantiles, observed), covered, high - low]
        sums = [
            np.sum(term, axis=1, where=scored, dtype=float) for term in [*terms, scored, scored]
        ]
        return np.stack(sums, axis=1)

    def table(self) -> pd.DataFrame:
        """A row for each kind of novelty and each lead, with skill against its best baseline."""
        rows = [[*key, *sums] for key, sums in sorted(self.sums.items()) if sums[-1]]
        table = pd.DataFrame(rows, columns=["scored_on", "lead", *_COLUMNS])
        means = _COLUMNS[:-2]
        table[means] = table[means].div(table.pop("weight"), axis=0)
        table.insert(2, "skill", 1 - table["rmse"] / table[_SQUARES[1:]].min(axis=1))
        table[_SQUARES] **= 0.5
        return table.astype({"pairs": int})

    def skill_by_cell(self) -> np.ndarray:
        """Rows of lat, lon, held out, and skill against the baseline that is best overall."""
        about, squares = np.hsplit(np.concatenate(self.cells), [3])
        best = squares[:, 1 + squares[:, 1:].sum(axis=0).argmin()]
        return np.column_stack([about, 1 - squares[:, 0] / np.where(best > 0, best, np.nan)])


def metrics(table: pd.DataFrame) -> dict[str, float]:
    """Of the strictest kind of novelty that was scored, and the skill of each kind."""
    near = table[table["lead"].isin(HEADLINE_LEADS)]
    rows = near[near["scored_on"] == near["scored_on"].min()].set_index("lead")
    found = rows.iloc[0][_SQUARES].to_dict()
    found |= {f"rmse_lead_{lead}": rmse for lead, rmse in rows["rmse"][1:].items()}
    found |= rows[["crps", "coverage_80", "skill"]].mean().to_dict()
    found |= {f"skill_{k}": v for k, v in near.groupby("scored_on")["skill"].mean().items()}
    found.pop(f"skill_{BOTH}", None)
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}
