import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

import terratrain
from helpers import new_run, series, trained
from terratrain.review.intervals import over_parts, over_seeds, parts_of, scores_by_part
from terratrain.review.recall import shards_of

WIDE = ("data.pieces=6", "data.validation_share=0.5")


def test_two_runs_get_their_settings_curves_and_an_interval(run_cli):
    good, poor = (
        trained("line", *WIDE, f"trainer.lr={lr}", "trainer.steps=30", "name==<b>$x^$")
        for lr in (0.02, 0.0001)
    )
    result = json.loads(run_cli("compare", good.run_id, poor.run_id, "-o", "out", "--json")[1])
    assert result["settings"] == {"trainer.lr": {good.run_id: 0.02, poor.run_id: 0.0001}}
    assert result["same_data"] and not result["warnings"]
    row = result["differences"][0]
    assert row["difference"] == poor.metrics["val_loss"] - good.metrics["val_loss"]
    assert 0 < row["low"] < row["difference"] < row["high"] and "held-out" in row["over"]
    drawn = pd.read_csv("out/curves.csv").query("title == 'loss'")
    for run in (good, poor):
        own = drawn[drawn["series"].str.startswith(run.run_id)]
        np.testing.assert_allclose(own[["x", "y"]], series(run))
    assert "trainer.lr" in run_cli("compare", good.run_id, poor.run_id)[1]
    assert "<b>" not in terratrain.result(good.run_id)._repr_html_()


def test_the_parts_make_up_the_validation_loss():
    run = trained("line", *WIDE)
    shards = shards_of(run, {})
    weights = [
        sum((1 + shards.read(n)["id"] % 3).sum() for n in shards.splits["validation"][places])
        for part in parts_of(shards)
        for places in part.values()
    ]
    by_part = scores_by_part(run, shards)["val_loss"]
    # Each part draws the example's noise anew.
    assert np.average(by_part, weights=weights) == pytest.approx(run.metrics["val_loss"], rel=0.1)


def test_seeds_of_a_setting_are_compared_as_one():
    runs = [
        trained("line", f"trainer.lr={lr}", f"seed={n}") for lr in (0.02, 0.002) for n in (1, 2)
    ]
    comparison = terratrain.compare([run.run_id for run in runs])
    row, scores = comparison.to_dataframe().iloc[0], [run.metrics["val_loss"] for run in runs]
    expected = ttest_ind(scores[2:], scores[:2], equal_var=False).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(expected) and row["over"] == "2 and 2 seeds"
    assert "<img" in comparison._repr_html_()


def test_other_data_and_unfinished_runs_are_flagged_and_get_no_interval():
    runs = trained("line"), trained("line", "data.pieces=4"), new_run("line", "trainer.lr=1")
    comparison = terratrain.compare(*(run.run_id for run in runs))
    assert not comparison.same_data and not any(row["over"] for row in comparison.differences)
    assert "different data (data.pieces)" in comparison.warnings[0]
    assert "at step 0 of 12" in comparison.warnings[1]
    with pytest.raises(terratrain.UserError, match="two different runs"):
        terratrain.compare(runs[0].run_id, runs[0].run_id)
    Path("taken").touch()
    with pytest.raises(terratrain.UserError, match="is a folder"):
        terratrain.compare(runs[0].run_id, runs[1].run_id, output="taken")


def test_intervals_cover_the_truth():
    """An RMSE's difference, on parts of unequal size whose errors are correlated inside."""
    random, truth = np.random.default_rng(0), np.sqrt(1.2**2 + 0.25) - np.sqrt(1.25)
    covered = []
    for _ in range(400):
        squares = []
        for size in random.integers(3, 12, 8):
            shared = 0.5 * random.normal(size=(size, 1))
            errors = shared + [[[1.2]], [[1]]] * random.normal(size=(2, size, 20))
            squares.append(errors.reshape(2, -1) ** 2)
        *parts, whole = (np.subtract(*np.sqrt(s.mean(1))) for s in (*squares, np.hstack(squares)))
        seeds = (pd.Series(random.normal(mean, 1 + mean, 3)) for mean in (truth, 0))
        intervals = over_parts(whole, pd.Series(parts)), over_seeds(*seeds)
        covered.append([low < truth < high for low, high in intervals])
    assert all(0.93 <= share < 0.99 for share in np.mean(covered, 0))


def test_no_group_is_divided_between_parts():
    groups = np.random.default_rng(0).integers(14, size=100).astype(str).tolist()
    parts = parts_of(SimpleNamespace(groups=groups, splits={"validation": np.arange(100)}))
    assert sorted(np.concatenate([part["validation"] for part in parts])) == list(range(100))
    assert len(parts) == 10
    assert sum(len({groups[n] for n in part["validation"]}) for part in parts) == 14
