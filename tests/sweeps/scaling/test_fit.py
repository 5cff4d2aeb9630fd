from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import huber as scipy_huber
from scipy.special import logsumexp

from law_coverage import coverage, simulate
from terratrain_sweeps.scaling.budget import flops_per_token, optimum
from terratrain_sweeps.scaling.check import predict_held_out
from terratrain_sweeps.scaling.findings import analyse
from terratrain_sweeps.scaling.intervals import bootstrap
from terratrain_sweeps.scaling.law import Law, effective_tokens, fit_law
from terratrain_sweeps.scaling.points import Points, read_points


def objective(law, points):
    return scipy_huber(1e-3, np.log(law(points.parameters, points.tokens) / points.loss)).sum()


@pytest.fixture(scope="module")
def csv(real_data):
    return real_data / "scaling" / "chinchilla_points.csv"


def test_chinchilla_matches_the_published_refit(csv):
    points = read_points(csv, drop_highest=5)
    findings = analyse(points)
    values, law = findings.values, findings.fit.law
    assert [values[name] for name in ("E", "alpha", "beta", "size_exponent")] == pytest.approx(
        [1.8172, 0.3473, 0.3672, 0.5139], abs=1e-4
    )
    assert (values["A"], values["B"]) == pytest.approx((477.8, 2143), rel=0.01)
    assert objective(law, points) == pytest.approx(0.00101827, abs=1e-8)
    hoffmann = Law(1.69, 406.4, 410.7, 0.34, 0.28)
    assert objective(hoffmann, points) == pytest.approx(0.0041210, abs=1e-7)
    assert values["supported"] and values["points"] == 240 and len(values["dropped"]) == 5
    assert values["isoflop"]["slope"] == pytest.approx(0.51, abs=0.05)
    for budget, best in {
        1e21: (2.79e9, 5.97e10, 2.3045),
        5.76e23: (7.32e10, 1.31e12, 1.9739),
    }.items():
        *sizes, loss = optimum(law, flops_per_token(points), budget)[:, 0]
        assert sizes == pytest.approx(best[:2], rel=0.003)
        assert loss == pytest.approx(best[2], abs=1e-4)
    # Ours are 90% and keep the design; the published ones are 95% and resample the points.
    published = {"E": (1.77, 1.87), "alpha": (0.32, 0.37), "beta": (0.33, 0.42)}
    for name, (low, high) in (published | {"size_exponent": (0.48, 0.56)}).items():
        ours = values["intervals"][name]
        assert low < ours[0] < ours[1] < high and np.ptp(ours) > (high - low) / 2


def test_chinchilla_keeps_and_names_its_outliers(csv):
    findings = analyse(read_points(csv))
    law = findings.fit.law
    assert (law.E, law.alpha, law.beta) == pytest.approx((1.8913, 0.3493, 0.4530), abs=1e-4)
    assert objective(law, findings.points) == pytest.approx(0.00182601, abs=1e-8)
    assert findings.supported and not findings.points.dropped
    assert "5.006" in findings.summary and "4.665" in findings.summary


def test_chinchilla_predicts_beyond_1e21_flops(csv):
    points = read_points(csv, drop_highest=5)
    check = predict_held_out("", points[points.flops <= 1e21], points[points.flops > 1e21])
    assert len(check.points) == 23
    assert check.mean_miss == pytest.approx(0.0105, abs=1e-4)
    assert max(abs(point.miss) for point in check.points) == pytest.approx(0.0278, abs=1e-4)


@pytest.mark.parametrize(
    "case", ["grid of 20, heavy", "30 scattered, gaussian", "trunks, drifting"]
)
def test_the_fit_is_as_good_as_lbfgs(case):
    _, points = simulate(case, np.random.default_rng(1))
    size, data = np.log(points.parameters), np.log(points.tokens)
    observed = np.log(points.loss / points.loss.min())

    def loss_and_gradient(theta):
        a, b, e, alpha, beta = theta
        terms = np.stack([a - alpha * size, b - beta * data, np.full_like(size, e)])
        total = logsumexp(terms, axis=0)
        pulls = np.exp(terms - total) * (total - observed).clip(-1e-3, 1e-3)
        gradient = [*pulls.sum(axis=1), -pulls[0] @ size, -pulls[1] @ data]
        return scipy_huber(1e-3, total - observed).sum(), np.array(gradient)

    options = {"jac": True, "method": "L-BFGS-B", "options": {"ftol": 1e-15, "gtol": 1e-12}}
    starts = product((0, 5), (5, 10), [-0.5], [0.5], [0.5])
    best = min(minimize(loss_and_gradient, start, **options).fun for start in starts)
    assert objective(fit_law(points), points) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_scale_of_the_loss_does_not_matter(scale):
    _, points = simulate("grid of 35, gaussian", np.random.default_rng(0))
    law, scaled = fit_law(points), fit_law(replace(points, loss=scale * points.loss))
    assert (scaled.E / scale, scaled.A / scale, scaled.alpha, scaled.beta) == pytest.approx(
        (law.E, law.A, law.alpha, law.beta), rel=1e-4
    )


@pytest.mark.parametrize("case", ["grid of 20, gaussian", "trunks, 90% shared"])
def test_intervals_cover_the_truth(case):
    """Coarsely: benchmarks/law_coverage.py has the precise figures."""
    covered = coverage(case, simulations=80, draws=100)
    assert 0.83 <= np.mean(list(covered.values())) <= 0.95
    assert min(covered.values()) >= 0.78


def test_a_floor_of_zero_does_not_stall_the_refits():
    """Half of the draws end on the bound. Their spread must match that of whole new fits."""
    _, points = simulate("grid of 35, gaussian", np.random.default_rng(0))
    clean = Law(0, 3, 9, 0.1, 0.2)(points.parameters, points.tokens)
    errors = 0.005 * np.random.default_rng(0).standard_normal((20, len(points)))
    fits = [bootstrap(replace(points, loss=clean * np.exp(row)), draws=50) for row in errors]
    spread = np.std([fit.law.alpha for fit in fits])
    assert min(np.std(fit.draws.alpha) for fit in fits) > spread / 3
    assert any(fit.law.E == 0 for fit in fits)


def test_shared_luck_widens_the_interval_of_alpha():
    _, points = simulate("trunks, 90% shared", np.random.default_rng(0))
    branched, independent = (
        np.ptp(bootstrap(one).intervals()["alpha"])
        for one in (points, replace(points, trunks=None))
    )
    assert branched > 1.3 * independent


def test_repeats_are_worth_what_was_published():
    worth = effective_tokens(np.array([0.5, 1, 4, 16]), 1.0, 15.39)
    assert worth == pytest.approx([0.5, 1, 3.73, 10.58], abs=0.005)


@pytest.mark.parametrize(("unique", "r0", "refitted"), [(2e7, 4, True), (3e8, 15.39, False)])
def test_r0_is_refitted_only_when_the_points_can_tell(unique, r0, refitted):
    parameters = np.repeat(np.geomspace(1e4, 1e7, 6), 7)
    tokens = np.tile(1e7 * 2.0 ** np.arange(7), 6)
    loss = Law(0.5, 20, 200, 0.35, 0.35, r0, unique)(parameters, tokens)
    loss *= np.exp(0.0005 * np.random.default_rng(0).standard_normal(len(loss)))
    findings = analyse(Points(parameters, tokens, 6 * parameters * tokens, loss, None, unique))
    values = findings.values
    assert values["repeats"]["refitted"] == refitted == ("R0" in values["intervals"])
    assert (values["repeats"]["R0"], values["beta"]) == pytest.approx((r0, 0.35), rel=0.05)
    assert ("(refitted)" if refitted else "the value for text") in findings.summary
    plan = findings.recommendation
    assert plan.epochs == pytest.approx(plan.tokens / unique)
