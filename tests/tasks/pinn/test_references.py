"""The classical solvers, against published values and their orders of convergence."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from terratrain_tasks.pinn.lorenz.integrator import flow, flow_and_slopes
from terratrain_tasks.pinn.lorenz.settings import SyntheticOrbit
from terratrain_tasks.pinn.lorenz.shooting import Shooting
from terratrain_tasks.pinn.lorenz.synthetic import observe
from terratrain_tasks.pinn.riemann.exact import Exact
from terratrain_tasks.pinn.riemann.finite_volume import advance, centres
from terratrain_tasks.pinn.riemann.settings import RiemannProblem
from terratrain_tasks.pinn.square.potential_flow import PotentialFlow
from terratrain_tasks.pinn.square.settings import SquareProblem

START, TRUTH = np.array([-8.0, 7, 27]), np.array([10, 15, 8 / 3])
FANS = RiemannProblem()
SOD = RiemannProblem((1, 0, 1), (0.125, 0, 0.1), 0.2)
LAX = RiemannProblem((0.445, 0.698, 3.528), (0.5, 0, 0.571), 0.14)


def orders(errors):
    return np.log2(np.divide(errors[:-1], errors[1:]))


def test_the_integrator_and_the_generated_data_give_known_states():
    known = [[7.275116, 6.682990, 16.003951], [5.431851, 5.388413, 13.448648]]
    np.testing.assert_allclose([flow(START, TRUTH, t, 1000) for t in (1, 3)], known, atol=1e-6)
    generated = observe(SyntheticOrbit(count=4))[["x", "y", "z"]]
    np.testing.assert_allclose(generated.iloc[[1, 3]], known, atol=1e-6)


def test_the_integrator_is_of_fourth_order():
    def slope(_, s):
        return 10 * (s[1] - s[0]), s[0] * (15 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]

    end = solve_ivp(slope, (0, 1), START, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    errors = [np.abs(flow(START, TRUTH, 1, steps) - end).max() for steps in (200, 400, 800)]
    assert orders(errors) == pytest.approx(4, abs=0.15)


def test_the_sensitivities_give_known_standard_errors():
    _, slopes = flow_and_slopes(np.tile(START, (25, 1)), TRUTH, 0.12 * np.arange(1, 26), 600)
    by_parameters = slopes[..., 3:].reshape(-1, 3)
    errors = np.sqrt(np.diag(np.linalg.inv(by_parameters.T @ by_parameters)))
    assert errors == pytest.approx([0.438, 0.201, 0.0605], rel=3e-3)


def test_intervals_cover_the_truth_at_their_stated_rate_under_uneven_noise():
    fine = observe(SyntheticOrbit(rho=28, count=1201)).set_index("t")[["x", "y", "z"]]
    clean, truth = fine.iloc[::40], np.array([10, 28, 8 / 3])
    deviation = 0.02 * clean.abs().to_numpy()
    random, covered = np.random.default_rng(0), []

    def orbit(t):
        return np.stack([np.interp(t, fine.index, fine[name]) for name in fine], 1)

    for _ in range(100):
        seen = clean.to_numpy() + deviation * random.normal(size=clean.shape)
        fit = Shooting(clean.index.to_numpy(), seen, orbit, 1.05 * truth, rate=6)
        assert fit.converged
        covered.append(np.abs(fit.parameters - truth) < fit.half_widths())
    assert 0.91 < np.mean(covered) < 0.985


@pytest.mark.parametrize(
    ("problem", "pressure", "velocity", "densities"),
    [
        (FANS, 0.001893873, 0, (0.02185212, 0.02185212)),
        (SOD, 0.3031302, 0.9274526, (0.4263194, 0.2655737)),
        (LAX, 2.466098, 1.528723, (0.3445685, 1.304085)),
    ],
)
def test_the_exact_solver_gives_known_plateaus(problem, pressure, velocity, densities):
    found = Exact(problem)(0.5 + velocity + np.array([-1e-3, 1e-3]), np.ones(2))
    assert found["density"] == pytest.approx(densities, rel=1e-6)
    assert found["velocity"] == pytest.approx(velocity, abs=1e-6)
    assert found["pressure"] == pytest.approx(pressure, rel=1e-6)


def test_the_exact_solver_gives_a_known_state_inside_a_fan():
    found = Exact(FANS)(np.array([1.5]), np.ones(1))
    assert np.ravel(list(found.values())) == pytest.approx(
        [0.0848867, 0.5430571, 0.01266], abs=1e-7
    )


@pytest.mark.parametrize(
    ("problem", "known"),
    [(FANS, (1.34e-2, 4.55e-3)), (SOD, (7.73e-3, 2.38e-3)), (LAX, (2.69e-2, 9.23e-3))],
)
def test_finite_volumes_have_their_known_errors(problem, known):
    for cells, error in zip((100, 400), known, strict=True):
        x, exact = centres(cells), Exact(problem)
        found = advance(np.stack(list(exact(x, 0 * x).values())), problem.time, 1.4)[0]
        expected = exact(x, np.full(cells, problem.time))["density"]
        assert np.abs(found - expected).mean() == pytest.approx(error, rel=0.01)


def test_finite_volumes_are_of_second_order_on_a_smooth_front():
    def front(cells, middle):
        return np.stack([2 + np.tanh((centres(cells) - middle) / 0.06), *np.ones((2, cells))])

    errors = [
        np.abs(advance(front(n, 0.45), 0.1, 1.4) - front(n, 0.55)).mean() for n in (400, 800, 1600)
    ]
    assert orders(errors) == pytest.approx(2, abs=0.1)


def pressure_coefficients(flow, points):
    return 1 - np.square(flow.velocity(*np.transpose(points))).sum(0)


def test_potential_flow_gives_known_pressures():
    points = [(0.23, 0.18), (0.23, 0.30), (0.17, 0.15), (0.2, 0.15), (0.26, 0.15)]
    found = pressure_coefficients(PotentialFlow(SquareProblem(), 48), points)
    assert found == pytest.approx([-1.20, -0.30, 0.57, 1, 1], abs=0.01)


def test_potential_flow_is_of_second_order_despite_its_corners():
    problem = SquareProblem((0.4, 0.1), 0.1)
    flows = [PotentialFlow(problem, cells) for cells in (24, 48, 96)]
    on_shared_nodes = [flow.psi[:: 2**n, :: 2**n] for n, flow in enumerate(flows)]
    changes = np.abs(np.diff(on_shared_nodes, axis=0)).mean(axis=(1, 2))
    assert orders(changes) == pytest.approx(2, abs=0.15)
