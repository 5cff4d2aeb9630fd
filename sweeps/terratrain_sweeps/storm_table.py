"""The result of `sweep storm_ablations`: one table of test scores, and its picture."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import t as student

from terratrain.style import BLUE, GREY, open_frame, titled_figure
from terratrain.tracking.run import Run
from terratrain_sweeps.sweep import Analysis

_WITH_INTERVALS = {
    "storm_f1": "f1",
    "storm_precision": "precision",
    "storm_recall": "recall",
    "accuracy": "accuracy",
}
_SCORES = _WITH_INTERVALS | {name: name for name in ("csi", "far", "pr_auc", "brier")}


def compare(by_variant: Mapping[str, Mapping[int, Run]], full: str, synthetic: bool) -> Analysis:
    """`by_variant` has each variant's finished runs by seed."""
    metrics = {
        name: pd.DataFrame({seed: run.metrics for seed, run in runs.items()}).T
        for name, runs in by_variant.items()
        if runs
    }
    rows = [_row(name, own, metrics.get(full)) for name, own in metrics.items()]
    first = next(run for runs in by_variant.values() for run in runs.values())
    table = pd.DataFrame(rows + _simple_baselines(first)).assign(synthetic=synthetic)
    values = {f"{row['variant']}_storm_f1": float(row["storm_f1"]) for row in rows}
    summary = f"Test scores, with 95% intervals over seeds:\n{_as_text(table)}"
    if lost := [name for name in by_variant if name not in metrics]:
        summary += f"\nNo run of these finished: {', '.join(lost)}."
    return Analysis(
        summary,
        values | {"table": json.loads(table.to_json(orient="records"))},
        {"ablations": _plot(table, synthetic)},
        tables={"ablations": table},
    )


def interval(name: str, values: pd.Series, least: float = 0) -> dict[str, float]:
    """Student's, which a single seed does not have."""
    mean, half = values.mean(), student.ppf(0.975, values.count() - 1) * values.sem()
    low, high = np.clip([mean - half, mean + half], least, 1)
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


def _row(name: str, metrics: pd.DataFrame, full: pd.DataFrame | None) -> dict:
    row: dict = {"variant": name, "seeds": len(metrics)}
    for score in _WITH_INTERVALS:
        row |= interval(score, metrics[score])
    if full is not None:  # seed by seed, since a variant shares its seed's autoencoders
        row |= interval("f1_change", metrics["storm_f1"] - full["storm_f1"], least=-1)
    others = [*_SCORES.keys() - _WITH_INTERVALS, "type_macro_f1"]
    row |= metrics.reindex(columns=sorted(others)).mean().to_dict()
    return row | {f"f1_days_{end}": metrics[f"storm_f1_{end}"].mean() for end in ("low", "high")}


def _simple_baselines(run: Run) -> list[dict]:
    """They need no seed, so any run's will do."""
    scores = pd.read_csv(run.folder / "tables" / "scores.csv", index_col="forecast").drop("model")
    return [
        {"variant": name, "seeds": 0} | {ours: row[theirs] for ours, theirs in _SCORES.items()}
        for name, row in scores.iterrows()
    ]


def _as_text(table: pd.DataFrame) -> str:
    def cells(score: str, sign: str = "") -> list[str]:
        ends = table.reindex(columns=[score, f"{score}_low", f"{score}_high"]).to_numpy(float)
        return [
            f"{mean:{sign}.3f}" * (not np.isnan(mean))
            + f" ({low:{sign}.3f} to {high:{sign}.3f})" * (not np.isnan(low))
            for mean, low, high in ends
        ]

    shown = {"variant": table["variant"], "storm F1": cells("storm_f1")}
    shown["against full"] = cells("f1_change", "+")
    shown |= {_SCORES[name]: table[name] for name in list(_WITH_INTERVALS)[1:]}
    shown["type F1"] = table["type_macro_f1"]
    return pd.DataFrame(shown).to_string(index=False, float_format="{:.3f}".format, na_rep="")


def _plot(table: pd.DataFrame, synthetic: bool) -> Figure:
    size = 7.5, 1.5 + 0.25 * len(table)
    figure = titled_figure("Ablations and baselines", synthetic, size, fit=True)
    axis, rows = figure.add_subplot(), np.arange(len(table))
    axis.axvline(table["storm_f1"].iloc[0], color=GREY, lw=1)
    axis.hlines(rows, table["storm_f1_low"], table["storm_f1_high"], color=BLUE)
    axis.scatter(table["storm_f1"], rows, color=np.where(table["seeds"], BLUE, GREY), zorder=3)
    axis.set_yticks(rows, table["variant"], parse_math=False)
    axis.set(xlabel="storm F1 on the test split, with its 95% interval over seeds")
    axis.set(xlim=(-0.02, 1.02), ylim=(len(table) - 0.5, -0.5))
    open_frame(axis)
    return figure
