"""Ways in which a storm score gets flattered."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import terratrain
from sevir_files import write_sevir
from terratrain import UserError
from terratrain_tasks.storms.settings import StormData
from terratrain_tasks.storms.sevir import open_sevir
from terratrain_tasks.storms.split import BETWEEN, assign
from terratrain_tasks.storms.task import Storms


def test_ids_file_names_and_row_order_cannot_reach_the_model(tmp_path):
    """A model sees only its records and facts, and the fingerprint is of all their bytes."""
    write_sevir(tmp_path / "telling")
    write_sevir(tmp_path / "renamed", seed=1, id_of=lambda event: f"X{event * 7 % 30}")
    write_sevir(tmp_path / "fewer", events=29)
    telling, renamed, fewer = (
        terratrain.prepare("storms", [f"data.source={tmp_path / name}"])
        for name in ("telling", "renamed", "fewer")
    )
    assert telling.facts == renamed.facts
    assert telling.fingerprint == renamed.fingerprint != fewer.fingerprint
    assert next(telling.records("train"))["storm"].tolist()[:6] == [1, 0, 0, 1, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_splits_follow_each_other_with_a_gap_and_keep_episodes_whole(seed):
    random = np.random.default_rng(seed)
    hours = np.sort(random.integers(0, 100 * 24, 400))
    episodes = np.where(random.random(400) < 0.4, (hours // 100).astype(str), "")
    times = pd.Timestamp("2019-01-01") + pd.to_timedelta(hours, "h")
    events = pd.DataFrame({"time": times, "episode": episodes})
    for kind in ("random", "time"):
        kept = events.assign(split=assign(events, StormData(split=kind)))
        kept = kept[kept["split"] != BETWEEN]
        assert kept[kept["episode"] != ""].groupby("episode")["split"].nunique().max() == 1
        assert kept["split"].nunique() == 3 and len(kept) > 360
    ends = kept.groupby("split")["time"].agg(["min", "max"])
    assert (ends["min"] - ends["max"].shift()).min() > pd.Timedelta(hours=24)


def test_the_test_split_can_start_at_a_date(tmp_path):
    write_sevir(tmp_path / "sevir")
    settings = [f"data.source={tmp_path / 'sevir'}", "data.test_from=2019-05-01"]
    assert terratrain.prepare("storms", settings).facts["test_from"] == "2019-05-03 18:30"


def test_synthetic_labels_are_not_in_names_dates_or_rows(small_sevir):
    dataset = open_sevir(small_sevir)
    assert [dataset[name].shape[-1] for name in ("vis", "vil", "ir069", "ir107")] == [32, 16, 8, 8]
    assert dataset.attrs["synthetic"] == "true" and dataset["vil"][:, 0].isnull().any()
    rows = pd.read_csv(small_sevir / "CATALOG.csv", parse_dates=["time_utc"])
    storm, times = rows["event_type"].notna(), rows["time_utc"].dt
    assert storm.mean() == pytest.approx(0.2, abs=0.01)
    names = rows["id"].str.startswith("S"), rows["file_name"].str.contains("STORM")
    for hint in (*names, rows["file_index"], rows.index, abs(times.day_of_year - 183), times.hour):
        assert roc_auc_score(storm, hint) == pytest.approx(0.5, abs=0.08)


def test_synth_leaves_other_folders_alone(tmp_path):
    write_sevir(tmp_path / "mine", events=2)
    with pytest.raises(UserError, match="is not synthetic data"):
        Storms.synthesize(tmp_path / "mine", [])
