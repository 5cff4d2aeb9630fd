import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

import terratrain
from helpers import trained
from terratrain_tasks.vegetation.model import LEVELS
from terratrain_tasks.vegetation.scores import crps


def test_crps_is_near_the_closed_form_of_a_normal():
    observed = norm.ppf(np.linspace(0, 1, 2001)[1:-1])
    exact = observed * (2 * norm.cdf(observed) - 1) + 2 * norm.pdf(observed) - np.pi**-0.5
    found = crps(np.tile(norm.ppf(LEVELS), (len(observed), 1)), observed)
    assert found.mean() == pytest.approx(exact.mean(), rel=0.005)
    assert crps(norm.ppf([LEVELS]), np.zeros(1)) == pytest.approx(0.2335712, rel=1e-5)
    assert crps(np.full((1, len(LEVELS)), 2.0), np.array([5.0])) == pytest.approx(3)


def test_on_red_noise_every_score_is_what_theory_says():
    """With r = 0.8, damped persistence is optimal: a model that beats it is leaking."""
    random, time = np.random.default_rng(0), pd.date_range("1900", periods=1200, freq="MS")
    anomaly = lfilter([0.6], [1, -0.8], random.normal(size=(1200, 200)), axis=0)
    values = anomaly + 3 * np.sin(np.pi * np.arange(1200) / 6)[:, None]
    places = {name: ("site", random.uniform(-50, 50, 200)) for name in ("lat", "lon")}
    data = xr.Dataset({"x": (("time", "site"), values)}, {"time": time, **places})
    data.sel(time=slice("1979")).to_netcdf("noise.nc")
    run = trained("vegetation", "data.source=noise.nc", "model.width=8", "trainer.steps=150")
    scores = terratrain.load(run.model_uri).evaluate(data).tables["scores"].set_index("lead")
    optimal = np.sqrt(1 - 0.8 ** (2 * scores.index.to_numpy()))
    for name in ("rmse", "rmse_damped_anomaly", "rmse_autoregression"):
        np.testing.assert_allclose(scores[name], optimal, rtol=0.02, err_msg=name)
    np.testing.assert_allclose(scores["rmse_climatology"], 1, rtol=0.02)
    assert scores["rmse_persistence"][12] ** 2 == pytest.approx(2 * (1 - 0.8**12), rel=0.03)
    np.testing.assert_allclose(scores["coverage_80"], 0.8, atol=0.02)
    np.testing.assert_allclose(scores["crps"], optimal / np.sqrt(np.pi), rtol=0.04)

    table = pd.read_csv(run.folder / "tables/scores.csv")
    assert set(table["scored_on"]) == {"both", "new_places", "new_years"}
    assert {path.name for path in run.folder.glob("plots/*")} == {"scores.png", "maps.png"}


def test_without_a_whole_year_the_baselines_still_know_the_mean():
    values = np.random.default_rng(0).normal(size=(600, 20))
    places = {name: ("site", np.linspace(0, 60, 20)) for name in ("lat", "lon")}
    time = pd.date_range("2020-06", periods=600, freq="h")
    xr.Dataset({"x": (("time", "site"), values)}, {"time": time, **places}).to_netcdf("hours.nc")
    settings = ["data.source=hours.nc", "model.width=8", "trainer.steps=2"]
    metrics = trained("vegetation", *settings).metrics
    assert metrics["rmse_climatology"] == pytest.approx(1, abs=0.1) and metrics["skill"] < 0.02
