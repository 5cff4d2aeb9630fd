import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.optimize import minimize_scalar

from terratrain.errors import UserError
from terratrain_sweeps.scaling.budget import flops_per_token
from terratrain_sweeps.scaling.findings import analyse
from terratrain_sweeps.scaling.isoflop import isoflop
from terratrain_sweeps.scaling.law import Law
from terratrain_sweeps.scaling.plots import figures
from terratrain_sweeps.scaling.points import Points, too_few
from terratrain_sweeps.scaling.report import html_report

LAW = Law(E=0.5, A=20, B=200, alpha=0.35, beta=0.4)
N = np.repeat(np.geomspace(1e4, 1e7, 7), 6)
D = np.tile(np.geomspace(1e6, 1e9, 6), 7)


def runs(loss=LAW, parameters=N, tokens=D, noise=0.003, **more):
    errors = noise * np.random.default_rng(0).standard_normal(len(tokens))
    losses = loss(parameters, tokens) * np.exp(errors)
    return Points(parameters, tokens, 6 * parameters * tokens, losses, **more)


def best_size(flops):
    scale = (LAW.alpha * LAW.A / (LAW.beta * LAW.B)) ** (1 / (LAW.alpha + LAW.beta))
    return scale * (flops / 6) ** LAW.size_exponent


def test_the_recommendation_is_the_closed_form():
    findings = analyse(runs(noise=0))
    plan = findings.recommendation
    assert plan.flops == 4 * 6e16 and plan.beyond == 4 and not plan.far and not plan.caution
    assert plan.parameters == pytest.approx(best_size(plan.flops), rel=1e-3)
    assert 6 * plan.parameters * plan.tokens == pytest.approx(plan.flops)
    assert findings.predict(1e8, 1e10) == pytest.approx([LAW(1e8, 1e10)] * 3)


def test_a_far_budget_is_flagged_and_results_repeat():
    findings = analyse(runs(trunks=N), flops=6e18)
    assert findings.recommendation.far and "100 times" in findings.summary
    assert "only 7 trunks" in findings.summary
    again = analyse(runs(trunks=N), flops=6e18).values
    assert json.dumps(findings.values, allow_nan=False) == json.dumps(again)
    law, one_run = (findings.recommendation.intervals[name] for name in ("loss", "run_loss"))
    assert one_run[0] < law[0] < law[1] < one_run[1]


def test_hours_count_the_fixed_cost_of_a_token():
    def seconds(parameters):
        return 2e-5 + 6 * parameters * 1e-12

    plan = analyse(runs(noise=0, seconds=seconds(N) * D), hours=10).recommendation
    best = minimize_scalar(lambda x: LAW(np.exp(x), 36_000 / seconds(np.exp(x))), bounds=(5, 25))
    assert plan.parameters == pytest.approx(np.exp(best.x), rel=1e-3)
    assert plan.tokens * seconds(plan.parameters) == pytest.approx(36_000)
    assert plan.parameters > 1.2 * best_size(plan.flops)


def test_size_is_not_free_when_time_does_not_yet_grow_with_it():
    plan = analyse(runs(seconds=1e-5 * D), hours=3).recommendation
    assert N.max() / 10 < plan.parameters < N.max() * 100


def test_flops_of_a_token_are_measured_and_tend_to_6n():
    def true(parameters):
        return 6 * parameters + 400 * parameters ** (2 / 3)

    sizes = np.geomspace(1e4, 1e10, 20)
    cost = flops_per_token(replace(runs(), flops=true(N) * D))
    assert cost(sizes) == pytest.approx(true(sizes), rel=0.01)
    assert flops_per_token(replace(runs(), flops=8 * N * D))(sizes) == pytest.approx(8 * sizes)


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"hours": 1}, "column of hours or seconds"),
        ({"hours": 1, "flops": 1e18}, "only one"),
        ({"flops": 0}, "0 FLOPs"),
        ({"flops": np.nan}, "nan FLOPs"),
        ({"hours": -1}, "-1 hours"),
    ],
)
def test_a_bad_budget_is_refused(budget, message):
    with pytest.raises(UserError, match=message):
        analyse(runs(), **budget)


@pytest.mark.parametrize("design", ["grid", "planned", "scattered"])
def test_isoflop_finds_the_best_sizes(design):
    rng = np.random.default_rng(0)
    if design == "grid":
        parameters, tokens = N, D
    else:
        planned = design == "planned"
        flops = (
            np.repeat([1e12, 1e13, 1e14, 1e15], 6) if planned else 10 ** rng.uniform(12, 15, 200)
        )
        parameters = best_size(flops) * 10 ** rng.uniform(-0.8, 0.8, len(flops))
        tokens = flops / (6 * parameters)
    found = isoflop(runs(LAW, parameters, tokens, noise=0))
    assert found.slope == pytest.approx(LAW.size_exponent, abs=0.04)
    for profile in (profile for profile in found.profiles if not profile.rejected):
        assert profile.best_parameters == pytest.approx(best_size(profile.flops), rel=0.2)


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda n, d: 1 + 20 / n**0.35, "vertex outside"),
        (lambda n, d: 30 - np.log(n / 3e5) ** 2, "not convex"),
    ],
)
def test_isoflop_rejects_profiles_without_a_best_size(loss, reason):
    parameters = np.tile(np.geomspace(1e4, 1e5, 5), 3)
    tokens = np.repeat([1e12, 1e13, 1e14], 5) / (6 * parameters)
    found = isoflop(runs(loss, parameters, tokens, noise=0))
    assert found.slope is None and len(found.profiles) == 3
    assert all(reason in profile.rejected for profile in found.profiles)


def test_the_check_does_not_see_the_largest_size():
    points, largest = runs(), N.max() == N
    check = analyse(points).check
    moved = analyse(replace(points, loss=points.loss * np.where(largest, 0.99, 1))).check
    assert [p.predicted for p in check.points] == [p.predicted for p in moved.points]
    assert [p.parameters for p in check.points] == [N.max()] * 6
    assert check.naive == points.loss[~largest].min()
    assert abs(check.miss) < 0.01 < check.naive_miss and check.inside >= 4


UNSUPPORTED = {
    "floor in model size": runs(lambda n, d: LAW(1e5, d)),
    "larger models do no better": runs(lambda n, d: LAW(np.minimum(n, 1e5), d)),
    "only in the longest runs": runs(lambda n, d: LAW(np.where(d == d.max(), n, 1e4), d)),
    "floor in tokens": runs(lambda n, d: LAW(n, 1e7)),
    "rises again with model size": runs(lambda n, d: LAW(n, d) + 0.02 * np.log(n / 1e4) ** 2),
    "rises again with more tokens": runs(lambda n, d: LAW(n, d) + 0.2 * (d > 5e8)),
    "overfit": runs(lambda n, d: LAW(n, d) + 0.2 * (d > 5e8) * (n > 2e6)),
    "does not extrapolate": runs(lambda n, d: LAW(n, d) * np.where(n > 5e6, 0.8, 1)),
    "scatter": runs(Law(0.01, 20, 200, 0.35, 0.4), noise=0.12),
    "edge of what is plausible": runs(lambda n, d: 1 - 0.005 * np.log(n) + 200 / d**0.4, noise=0),
    "cannot be told apart": runs(LAW, np.geomspace(1e4, 1e7, 12), np.geomspace(2e5, 2e8, 12)),
    "are 2, 6 and 12": runs()[N < 5e4],
    "are 1, 1 and 1": runs()[np.arange(1)],
    "are 0, 0 and 0": runs()[N < 0],
    "above zero": runs(lambda n, d: LAW(n, d) - 1),
    "reached a floor": runs(lambda n, d: np.ones(len(n)), noise=0, trunks=N),
}


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_points_that_support_no_law_get_no_recommendation(cause):
    findings = analyse(UNSUPPORTED[cause])
    values = json.loads(json.dumps(findings.values, allow_nan=False))
    assert not values["supported"] and values["recommendation"] is None
    assert cause in findings.summary
    assert (values["E"] is None) == (too_few(findings.points) is not None)


@pytest.mark.parametrize(
    "points",
    [
        runs(Law(0, 20, 200, 0.3, 0.3), noise=0.01, trunks=N),
        runs(Law(0.01, 2, 3, 0.08, 0.09), noise=0.005),
        runs(Law(5, 20, 200, 0.35, 0.4), noise=0.002),
        runs(lambda n, d: ((1e6 / n) ** 0.3 + (1e8 / d) ** 0.4) ** 0.25, noise=0.005, trunks=N),
        runs()[(N < 5e5) & (D < 3e7)],
    ],
    ids=["no floor", "shallow", "high floor", "Kaplan's form", "twelve points"],
)
def test_imperfect_laws_are_supported(points):
    assert analyse(points).doubts == []


def test_the_report_stands_alone_and_keeps_text_as_text():
    text = "<script>$x^$</script>"
    points = runs(title=text, labels=["_$x^$<b>"] * len(N), dropped=[text], synthetic=True)
    findings = analyse(points)
    page = html_report(
        findings, figures(findings) | {"forecast": Figure((1, 1))}, command=f"train {text}"
    )
    assert "<script" not in page and "<b>:" not in page and page.count("&lt;script&gt;") == 4
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert page.count("<img") == 5
    assert page.index("Which model") < page.index("How sure") < page.index("<img")
    assert "synthetic" in page and "synthetic" in findings.summary
    for figure in figures(findings).values():
        assert "synthetic" in figure.texts[0].get_text()


@pytest.mark.parametrize("cause", ["overfit", "are 1, 1 and 1", "are 0, 0 and 0", "above zero"])
def test_a_report_without_a_law_says_why(cause):
    findings = analyse(UNSUPPORTED[cause])
    page = html_report(findings, figures(findings), command="terratrain train")
    assert cause in page and "<img" in page
    assert "Which model" not in page and "terratrain train" not in page


def test_the_analysis_loads_no_heavy_library():
    code = "import sys, terratrain_sweeps.scaling.report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray", "mlflow", "matplotlib"} & set(loaded)


def test_a_coupled_law_is_recovered_and_predicts_where_the_plain_one_cannot():
    def loss(size, tokens):
        return 0.2 + (3.5 / size**0.5 + 6000 / tokens**0.85) ** 0.6

    size, tokens = (
        axis.ravel() for axis in np.meshgrid(np.geomspace(4e3, 2e5, 6), np.geomspace(5e5, 8e6, 5))
    )
    points = Points(size, tokens, 6 * size * tokens, loss(size, tokens))
    plain, coupled = analyse(points), analyse(points, coupled=True)
    expected = {"E": 0.2, "A": 3.5, "B": 6000, "alpha": 0.5, "beta": 0.85, "gamma": 0.6}
    assert {k: coupled.values["coupled"][k] for k in expected} == pytest.approx(expected, rel=1e-3)
    assert coupled.values["E"] == plain.values["E"] and plain.values["coupled"] is None
    assert coupled.predict(1e6, 4e7)[0] == pytest.approx(loss(1e6, 4e7), rel=1e-4)
    assert plain.predict(1e6, 4e7)[0] > 1.02 * loss(1e6, 4e7)
