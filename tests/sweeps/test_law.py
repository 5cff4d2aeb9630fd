import numpy as np
import pytest
from scipy.optimize import curve_fit

from terratrain_sweeps.law import doubt, fit_law

SIZES = np.geomspace(1e3, 1e7, 6)


def test_it_recovers_planted_laws():
    random = np.random.default_rng(0)
    for floor, excess, alpha in random.uniform([0.01, 0.2, 0.1], [2, 2, 1], size=(20, 3)):
        losses = floor + excess * (1e3 / SIZES) ** alpha
        law = fit_law(SIZES, losses)
        assert (law.E, law.A, law.alpha) == pytest.approx(
            (floor, excess * 1e3**alpha, alpha), rel=1e-4
        )
        assert doubt(law, SIZES, losses) is None


def test_it_agrees_with_scipy_on_the_published_losses():
    sizes = np.array([526_853, 3_419_653, 25_740_293, 85_836_293, 303_351_813.0])
    losses = np.array([0.116, 0.098, 0.082, 0.076, 0.071])
    expected, _ = curve_fit(lambda n, e, a, k: e + a / n**k, sizes, losses, (0.05, 1, 0.2), losses)
    law = fit_law(sizes, losses)
    assert (law.E, law.A, law.alpha) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("losses", "reason"),
    [
        ([0.9, 0.8, 0.75], "three sizes"),
        ([0.9], "three sizes"),
        ([0.78, 0.77, 0.78, 0.79, 0.8, 0.82], "no better than the smallest"),
        ([0.9, 0.6, 0.95, 0.6, 0.9, 0.7], "scatter"),
        ([0.9, 0.89, 0.87, 0.85, 0.82, 0.79], "edge"),
    ],
)
def test_it_says_when_the_points_support_no_law(losses, reason):
    sizes, losses = SIZES[: len(losses)], np.array(losses)
    assert reason in doubt(fit_law(sizes, losses), sizes, losses)
