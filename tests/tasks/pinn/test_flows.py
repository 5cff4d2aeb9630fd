"""The forward problems: riemann and square."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import terratrain
from helpers import new_run, trained
from terratrain import UserError
from terratrain.models.pyfunc import TerratrainModel
from terratrain_tasks.pinn.riemann.exact import Exact
from terratrain_tasks.pinn.riemann.settings import FIELDS, RiemannProblem


@pytest.fixture(scope="module")
def fans():
    return terratrain.load(trained("riemann", "trainer.steps=25").model_uri)


@pytest.fixture(scope="module")
def square():
    return terratrain.load(trained("square", "trainer.steps=40").model_uri)


def test_the_double_rarefaction(fans):
    assert max(fans.metrics[f"{name}_l2"] for name in FIELDS) < 1e-5
    assert fans.metrics["passed"] and 1e-3 < fans.metrics["classical_density_l2"] < 0.05
    found = fans.predict(xr.Dataset(coords={"x": [0.0, 0.5, 0.6], "t": [0, 0.1]}))
    assert found["density"].dims == ("t", "x")
    rows = found.to_dataarray().T
    np.testing.assert_allclose(rows.sel(t=0), [[1, -2, 0.4], [1, 2, 0.4], [1, 2, 0.4]])
    known = [[1, -2, 0.4], [0.02185212, 0, 0.001893873], [0.0848867, 0.5430571, 0.01266]]
    np.testing.assert_allclose(rows.sel(t=0.1), known, atol=1e-6)


@pytest.mark.parametrize(
    ("left", "right", "gamma"),
    [
        ([1, 0, 1], [0.125, 0, 0.1], 1.4),
        ([0.5, 0, 0.571], [0.445, -0.698, 3.528], 1.4),
        ([1, -1, 1], [0.2, 1.5, 0.3], 5 / 3),
        ([5.56, -0.28, 1.53], [0.106, 19.8, 8.49], 1.4),
        ([1.2, 900, 1e5], [0.3, -700, 4e5], 1.4),
    ],
)
def test_every_pattern_of_waves(left, right, gamma):
    problem = f"problem.left={left}", f"problem.right={right}", f"problem.gamma={gamma}"
    run = trained("riemann", *problem, "trainer.steps=20")
    exact = Exact(RiemannProblem(left, right, gamma=gamma))
    x = 0.5 + 1.2 * np.abs(exact.speeds).max() * np.linspace(-1, 1, 500)
    found = terratrain.load(run.model_uri).predict(xr.Dataset(coords={"x": x, "t": 1.0}))
    for name, expected in exact(x, np.ones(500)).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5 * np.abs(expected).max())
    assert not run.failure


def test_points_may_come_as_a_list_a_table_or_served_bytes(fans, tmp_path):
    points = xr.Dataset(
        {"X": ("site", [0.3, 0.6]), "time": ("site", [0.1, 0.05])}, {"site": ["a", "b"]}
    )
    expected = fans.predict(points)
    assert expected["site"].values.tolist() == ["a", "b"]
    (tmp_path / "points.csv").write_text("x;t\n0,3;0,1\n0,6;0,05\n")
    np.testing.assert_array_equal(fans.predict("points.csv")["density"], expected["density"])
    assert fans.evaluate(points).metrics["density_l2"] < 1e-5
    served = TerratrainModel()
    served.load_context(SimpleNamespace(artifacts={"folder": fans.folder}))
    request = pd.DataFrame([bytes(points.to_netcdf(engine="netcdf4"))])  # as MLflow hands it over
    answer = xr.load_dataset(served.predict(None, request), engine="netcdf4")
    np.testing.assert_array_equal(answer["density"], expected["density"])


@pytest.mark.parametrize(
    ("coordinates", "reason"),
    [
        ({"x": [0.5]}, "has no t"),
        ({"x": [0.5], "t": [-1]}, "holds for t from 0"),
        ({"x": [np.nan], "t": [1]}, "x are missing"),
        ({"x": [0.5], "t": ["noon"]}, "plain numbers"),
        ({"x": np.arange(10**4), "t": np.arange(10**4)}, "in parts"),
    ],
)
def test_bad_points_are_refused(fans, coordinates, reason):
    with pytest.raises(UserError, match=reason):
        fans.predict(xr.Dataset(coords=coordinates))


def test_the_square_has_its_known_pressures(square):
    assert square.metrics["pressure_coefficient_l2"] < 2e-3 and square.metrics["passed"]
    x, y = np.transpose([(0.23, 0.18), (0.23, 0.30), (0.17, 0.15), (0.2, 0.15), (0.23, 0.15)])
    found = square.predict(xr.Dataset(coords={"x": ("point", x), "y": ("point", y)}))
    known = np.array([-1.20, -0.30, 0.57, 1, np.nan])
    np.testing.assert_allclose(found["pressure_coefficient"], known, atol=0.01)
    np.testing.assert_allclose(found["pressure"], 10 + 0.006125 * known, atol=1e-4)


def test_a_square_anywhere_lets_all_the_inflow_pass_and_does_not_circulate():
    problem = "position=[0.12,0.2]", "size=0.1", "inflow=0.5", "channel=[0.4,0.3]"
    run = trained("square", *(f"problem.{one}" for one in problem), "trainer.steps=40")
    assert run.metrics["pressure_coefficient_l2"] < 5e-3
    grid = xr.Dataset(coords={"x": np.linspace(0, 0.4, 41), "y": np.linspace(0, 0.3, 31)})
    flow = terratrain.load(run.model_uri).predict(grid)
    u, v = flow["velocity_x"], flow["velocity_y"]
    np.testing.assert_allclose(u.isel(x=[0, -1]), 0.5, atol=1e-3)
    np.testing.assert_allclose(u.isel(x=[3, 25]).integrate("y"), 0.15, rtol=1e-3)
    along, up = u.integrate("x"), v.integrate("y")
    assert abs(along[0] + up[-1] - along[-1] - up[0]) < 2e-4


def test_a_constant_pressure_fails_the_check(square):
    task = terratrain.load(square.folder).task
    task.solution.last.weight.zero_()
    report = task.evaluate([task.table_of_points()])
    assert report.metrics["pressure_coefficient_l2"] == pytest.approx(1)
    assert "pressure_coefficient_l2 is 1" in report.failure


@pytest.mark.parametrize(
    ("task", "setting", "reason"),
    [
        ("riemann", "problem.left=[-1,0,1]", "density in problem.left is -1"),
        ("riemann", "problem.right=[1,0,0]", "pressure in problem.right is 0"),
        ("riemann", "problem.right=[1,5.5,0.4]", "open a vacuum"),
        ("riemann", "problem.right=[1,0]", "needs 3 numbers"),
        ("riemann", "problem.left=[nan,0,1]", "problem.left"),
        ("riemann", "problem.time=0", "greater than 0"),
        ("riemann", "data.source=cube.nc", "without data"),
        ("square", "problem.position=[1.2,0.15]", "outside the channel: it spans x"),
        ("square", "problem.size=0.4", "outside the channel: it spans y"),
        ("square", "problem.position=[0.5,0.03]", "touches the edge"),
        ("square", "problem.inflow=0", "greater than 0"),
        ("square", "model.points=9000000", "too many for Levenberg-Marquardt"),
    ],
)
def test_bad_problems_are_refused_with_the_reason(task, setting, reason):
    with pytest.raises(UserError, match=reason):
        new_run(task, setting)
