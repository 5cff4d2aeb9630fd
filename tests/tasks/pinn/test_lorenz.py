import numpy as np
import pandas as pd
import pytest
import xarray as xr

import terratrain
from helpers import trained
from terratrain import UserError
from terratrain.plugins import task_class
from terratrain_tasks.pinn.lorenz.data import observations, read_series
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS, SyntheticOrbit
from terratrain_tasks.pinn.lorenz.synthetic import observe

CHAOTIC = (10, 28, 8 / 3)


def table(**settings):
    return observe(SyntheticOrbit(**settings)).drop(columns="origin")


def fitted(observed, *overrides):
    observed.to_csv("seen.csv", index=False)
    return trained("lorenz", "data.source=seen.csv", *overrides)


def estimates(run, suffix=""):
    return np.array([run.metrics[name + suffix] for name in PARAMETERS])


def test_deepxdes_observations(real_data):
    run = trained("lorenz", f"data.source={real_data / 'pinn/lorenz_observations.csv'}")
    assert estimates(run) == pytest.approx([10, 15, 8 / 3], rel=2e-3)
    assert not run.failure and not run.spec["synthetic"]


def test_clean_chaos_gives_its_parameters_and_its_orbit(pictures):
    fine = table(rho=28, count=241)
    run = fitted(fine[::10].assign(t=fine["t"] + 1000))
    assert estimates(run) == pytest.approx(CHAOTIC, rel=1e-6)
    assert run.metrics["passed"] and run.metrics["classical_seconds"] > 0
    assert (run.folder / "plots/check.png").exists()

    model = terratrain.load(run.model_uri)
    orbit = model.predict(xr.Dataset(coords={"t": [*fine["t"] + 1000, 1004]}))
    np.testing.assert_allclose(orbit.to_dataframe()[:-1], fine[["x", "y", "z"]], atol=1e-4)
    assert orbit["x"][-1].isnull() and orbit.attrs["rho"] == run.metrics["rho"]
    with pytest.raises(UserError, match="from t = 1000 to 1003"):
        model.predict(xr.Dataset(coords={"t": [1.0]}))
    assert list(model.predict("seen.csv").to_dataframe().reset_index()) == ["t", "x", "y", "z"]
    assert not model.evaluate("seen.csv").failure
    table(rho=20).assign(t=lambda rows: rows["t"] + 1000).to_csv("other.csv", index=False)
    assert model.evaluate("other.csv").failure


def test_noisy_irregular_and_missing_observations_give_intervals():
    run = fitted(
        table(rho=28, noise=0.02, irregular=True, missing=0.3).sample(frac=1, random_state=0)
    )
    assert estimates(run) == pytest.approx(CHAOTIC, rel=0.03)
    half_widths = estimates(run, "_high") - estimates(run)
    assert estimates(run) - estimates(run, "_low") == pytest.approx(half_widths)
    # One draw may fall just outside. test_references.py tests the rate.
    assert (np.abs(estimates(run) - CHAOTIC) < 2 * half_widths).all()
    assert (half_widths < 0.03 * estimates(run)).all() and not run.failure
    written = pd.read_csv(run.folder / "tables/parameters.csv")
    assert written["low"].to_numpy() == pytest.approx(estimates(run, "_low"))


def test_x_alone_is_enough():
    run = fitted(table(sigma=16, rho=45.92, beta=4, duration=1.5)[["t", "x"]], "trainer.steps=45")
    assert estimates(run) == pytest.approx([16, 45.92, 4], rel=1e-4)
    assert "none of y or z" in run.spec["about"]


def test_only_the_named_variables_are_used():
    assert terratrain.prepare("lorenz", ["data.variables=[X,z]"]).facts["counts"] == [61, 0, 61]
    with pytest.raises(UserError, match="'w'"):
        terratrain.prepare("lorenz", ["data.variables=[w]"])


def test_observations_of_something_else_fail_the_check():
    t = np.linspace(0, 2, 60)
    waves = pd.DataFrame(
        {"t": t, "x": np.sin(5 * t), "y": 5 * np.cos(9 * t), "z": 9 + np.sin(7 * t)}
    )
    assert fitted(waves, "trainer.steps=40").failure


def test_noise_round_a_state_at_rest_fails_the_check():
    states = np.random.default_rng(0).normal([6, 6, 14], 0.1, (12, 3))
    resting = pd.DataFrame(states, columns=["x", "y", "z"]).assign(t=np.linspace(0, 0.5, 12))
    assert fitted(resting, "trainer.steps=35").failure


def test_generated_data_is_labelled_and_the_same_from_a_file(tmp_path):
    task_class("lorenz").synthesize(tmp_path / "made.csv", ["rho=28"])
    from_file = terratrain.prepare("lorenz", ["data.source=made.csv"])
    direct = terratrain.prepare("lorenz", ["data.synthetic.rho=28"])
    assert from_file.facts["synthetic"] and from_file.fingerprint == direct.fingerprint


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: rows.to_csv(index=False, sep=";", decimal=","),
        lambda rows: rows.to_csv(index=False, sep="\t", na_rep="NaN"),
        lambda rows: rows[::-1].to_csv(na_rep="#N/A"),
        lambda rows: (
            "Run 7\n\n" + rows.set_axis(["Time", "X", "Y", "Z"], axis=1).to_csv(index=False)
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, save):
    rows = table(missing=0.2, count=12)
    (tmp_path / "saved.csv").write_text(save(rows))
    expected = observations(read_series(rows.set_index("t").to_xarray()))
    np.testing.assert_equal(observations(read_series("saved.csv")), expected)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda rows: rows[:3], "Too few observations.* 9 values"),
        (lambda rows: rows[:0], "Too few observations.* 0 values"),
        (lambda rows: rows.assign(t=1), "Too few observations.* 3 values"),
        (lambda rows: rows.assign(x=6, y=6, z=14), "do not change"),
        (lambda rows: rows[["t", "z"]], "z alone"),
        (lambda rows: rows.drop(columns="t"), "no column t"),
        (lambda rows: rows.assign(t=rows["t"].mask(rows.index == 4)), "row 6: t '' is not a time"),
        (lambda rows: rows.assign(y="high"), "row 2: y 'high' is not a number"),
        (lambda rows: rows.assign(t=rows["t"] * 86400), "equations' own units"),
    ],
)
def test_bad_observations_are_refused_with_the_reason(spoil, reason):
    with pytest.raises(UserError, match=reason):
        fitted(spoil(table()))
