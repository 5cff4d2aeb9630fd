"""Which settings did best, over their seeds."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from terratrain.files import digest
from terratrain.tracking.run import FINISHED, Run


def score_of(run: Run, metric: str) -> float | None:
    return run.metrics.get(metric) if run.status == FINISHED else None


def rank(runs: Sequence[Run], metric: str, mode: str) -> list[dict[str, Any]]:
    """Settings by their mean over seeds. One that lost a seed ranks after all that did not."""
    sign = 1 if mode == "min" else -1
    by_setting: dict[str, list[Run]] = defaultdict(list)
    for run in filter(lambda run: run.exists, runs):
        by_setting[digest(_without_seed(run))].append(run)
    ranking = []
    for seeds in by_setting.values():
        scores = {run.run_id: s for run in seeds if (s := score_of(run, metric)) is not None}
        if scores:
            ranking.append(
                {
                    "overrides": _without_seed(seeds[0]),
                    "mean": statistics.fmean(scores.values()),
                    "spread": statistics.pstdev(scores.values()),
                    "unfinished": len(seeds) - len(scores),
                    "run_ids": sorted(scores, key=lambda run_id: sign * scores[run_id]),
                }
            )
    return sorted(ranking, key=lambda entry: (entry["unfinished"] > 0, sign * entry["mean"]))


def _without_seed(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.spec["overrides"].items() if key != "seed"}
