"""A run's metrics, tables and pictures, from what the model said of each held-out event."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from terratrain.task import Arrays, Report
from terratrain_tasks.storms import baselines, plots, scores
from terratrain_tasks.storms.forecast import Calibration
from terratrain_tasks.storms.split import TEST, VALIDATION

_STORM_FIRST = ("f1", "precision", "recall")  # as `storm_f1`, since they are of that class
_BY_CASE = ["f1", "csi", "pod", "far", "pr_auc", "brier"]


def add_reconstructions(
    report: Report, events: Arrays, pictures: Arrays, sensors: Sequence[str], synthetic: bool
) -> None:
    """Nothing is chosen on the validation split for the autoencoders, so it counts here too."""
    model, mean = events["errors"].mean(0, np.float64).T
    skill = 1 - (model + 1e-12) / (mean + 1e-12)
    table = {"sensor": sensors, "mse": model, "mse_of_visible_mean": mean, "skill": skill}
    seen = pd.DataFrame(table)[model + mean > 0]  # less the sensors that the input lacks
    if not seen.empty:
        report.tables["reconstructions"] = seen
    report.metrics |= {
        f"reconstruction_skill_{metric_name(name)}": float(value)
        for name, value in zip(seen["sensor"], seen["skill"], strict=True)
    }
    if pictures:
        report.figures["reconstructions"] = plots.reconstructions(pictures, synthetic)


def add_forecasts(
    report: Report,
    events: Arrays,
    calibration: Calibration,
    statistics_fit: np.ndarray,
    sensors: Sequence[str],
    facts: dict[str, Any],
) -> None:
    test, validation = (_part(events, events["split"] == split) for split in (TEST, VALIDATION))
    if len(validation["storm"]):
        storm, logits = validation["storm"], validation["logits"][:, 0].astype(float)
        report.metrics["val_loss"] = float(np.mean(np.logaddexp(0, logits) - storm * logits))
        forecast = calibration(logits, 0, validation["present"][:, 0])
        report.metrics["val_storm_f1"] = scores.binary(storm, *forecast)["f1"]

    storm, synthetic = test["storm"], facts["synthetic"]
    forecasts = {"model": calibration(test["logits"][:, 0], 0, test["present"][:, 0])}
    forecasts |= baselines.forecasts(test, facts["baselines"], statistics_fit)
    rows = {name: scores.binary(storm, *forecast) for name, forecast in forecasts.items()}
    report.tables["scores"] = pd.DataFrame(rows).T.reset_index(names="forecast")
    own = {name: score for name, score in rows.pop("model").items() if not np.isnan(score)}
    probability, said = forecasts["model"]
    low, high = scores.f1_interval(storm, said, test["date"])
    report.metrics |= {f"storm_{name}" if name in _STORM_FIRST else name: own[name] for name in own}
    report.metrics |= {"storm_f1_low": low, "storm_f1_high": high}
    report.metrics |= {"test_events": len(storm), "test_storms": int(storm.sum())}
    for name, row in rows.items():
        report.metrics |= {f"{name}_{score}": row[score] for score in ("f1", "accuracy")}

    matrices = {"Storms": (scores.confusion(storm, said, 2), ["normal", "storm"])}
    if len(facts["types"]) > 1 and (typed := test["kind"] >= 0).any():
        named = test["types"][typed].argmax(1)
        counts = scores.confusion(test["kind"][typed], named, len(facts["types"]))
        matrices["Types"] = counts, facts["types"]
        report.tables["types"] = by_type = scores.by_type(counts, facts["types"])
        report.metrics["type_macro_f1"] = float(by_type["f1"].mean())
        report.metrics["type_accuracy"] = float(counts.trace() / counts.sum())
    report.figures |= {
        "confusion": plots.confusion(matrices, synthetic),
        "reliability": plots.reliability(scores.reliability(storm, probability), synthetic),
        "precision_recall": plots.precision_recall(storm, forecasts, synthetic),
    }
    _add_cases(report, test, calibration, sensors, facts)


def _add_cases(
    report: Report,
    test: Arrays,
    calibration: Calibration,
    sensors: Sequence[str],
    facts: dict[str, Any],
) -> None:
    leads, missing = [], []
    for number, case in enumerate(calibration.cases):
        some = _part(test, np.flatnonzero(test["present"][:, number].any(1)))
        if not len(some["storm"]):
            continue
        forecast = calibration(some["logits"][:, number], case.lead, some["present"][:, number])
        all_scores = scores.binary(some["storm"], *forecast)
        row = {name: all_scores[name] for name in _BY_CASE}
        if case.without is None:
            leads.append({"lead_minutes": facts["leads"][case.lead]} | row)
            report.metrics[f"storm_f1_lead_{facts['leads'][case.lead]}"] = row["f1"]
        else:
            missing.append({"without": sensors[case.without]} | row)
            report.metrics[f"storm_f1_without_{metric_name(sensors[case.without])}"] = row["f1"]
    if missing:
        report.tables["missing_sensors"] = pd.DataFrame(missing)
    if len(leads) > 1:
        report.tables["leads"] = table = pd.DataFrame(leads).sort_values("lead_minutes")
        report.figures["leads"] = plots.leads(table, test["storm"].mean(), facts["synthetic"])


def add_skipped(report: Report, skipped: dict[str, dict[str, Any]]) -> None:
    report.metrics["skipped_events"] = sum(about["count"] for about in skipped.values())
    if skipped:
        rows = [(why, about["count"], " ".join(about["ids"])) for why, about in skipped.items()]
        report.tables["skipped"] = pd.DataFrame(rows, columns=["cause", "events", "first_ids"])


def metric_name(sensor: str) -> str:
    """MLflow refuses most punctuation."""
    return "".join(letter if letter.isalnum() else "_" for letter in sensor)


def _part(events: Arrays, chosen: np.ndarray) -> Arrays:
    return {name: array[chosen] for name, array in events.items()}
