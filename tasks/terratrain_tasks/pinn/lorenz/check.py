"""The network's fit beside the integrator's: intervals, scores and a verdict."""

import numpy as np
import pandas as pd

from terratrain.task import Report
from terratrain_tasks.pinn.check import WORST_ERROR, relative_error, timed
from terratrain_tasks.pinn.lorenz import plots
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS
from terratrain_tasks.pinn.lorenz.shooting import Orbit, Shooting

_INTEGRATOR_ERROR = 1e-7  # relative: no interval is narrower
_WIDEST_INTERVAL = 0.5  # of the value, on each side
# Of the observations' spread: beyond the first nothing fits, and below the second anything does.
_WORST_MISFIT, _SMALL_MISFIT = 0.3, 0.02
_ADVICE = "Raise trainer.steps or model.resolution, or give more observations."


def check(
    times: np.ndarray,
    seen: np.ndarray,
    orbit: Orbit,
    estimates: np.ndarray,
    rate: float,
    tolerance: float,
    synthetic: bool,
) -> Report:
    fit, seconds = timed(Shooting, times, seen, orbit, estimates, rate)
    known = pd.DataFrame(seen)
    misfit = _root_mean_square(seen - orbit(times)) / _root_mean_square(known - known.mean())
    report = Report(dict(zip(PARAMETERS, estimates.tolist(), strict=True)))
    if fit.converged:
        gaps = np.abs(estimates - fit.parameters)
        # About the network's values, and wide enough to hold the integrator's interval.
        widths = fit.half_widths() + gaps + _INTEGRATOR_ERROR * np.abs(estimates)
        columns = {"value": estimates, "low": estimates - widths, "high": estimates + widths}
        table = pd.DataFrame({"parameter": PARAMETERS, **columns, "classical": fit.parameters})
        for name, _, low, high, classical in table.itertuples(index=False):
            report.metrics |= {
                f"{name}_low": low,
                f"{name}_high": high,
                f"classical_{name}": classical,
            }
        errors = {
            "parameter_difference": float((gaps / np.abs(fit.parameters)).max()),
            "orbit_l2": relative_error(orbit(fit.nodes), fit.states),
        }
        report.metrics |= errors | {WORST_ERROR: max(errors.values())}
        report.tables["parameters"] = table.assign(origin="synthetic") if synthetic else table
        report.failure = _doubt(fit, errors, tolerance, misfit, widths / np.abs(estimates))
    else:
        report.failure = f"The integrator finds no orbit near the network's. {_ADVICE}"
    report.metrics |= {
        "misfit": misfit,
        "classical_seconds": seconds,
        "passed": float(not report.failure),
    }
    report.figures["check"] = plots.check(times, seen, orbit, fit, report.metrics, synthetic)
    return report


def _root_mean_square(values: np.ndarray | pd.DataFrame) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))


def _doubt(
    fit: Shooting, errors: dict[str, float], tolerance: float, misfit: float, widths: np.ndarray
) -> str:
    if not max(errors.values()) <= tolerance:
        return (
            f"Its fit differs from the integrator's by {max(errors.values()):.2g}, relative, "
            f"which is over {tolerance:g}. {_ADVICE}"
        )
    if misfit > _WORST_MISFIT or (misfit > _SMALL_MISFIT and _has_pattern(fit)):
        return (
            f"Its orbit misses the observations by {misfit:.0%} of their spread, in a way that "
            "does not look like noise. Check that they follow the Lorenz equations in their own "
            "units, or give more of them."
        )
    if not widths.max() <= _WIDEST_INTERVAL:
        return (
            f"The observations do not identify {PARAMETERS[widths.argmax()]}: its interval is "
            f"{widths.max():.0%} of it on each side. Give more, from a stretch with more motion."
        )
    return ""


def _has_pattern(fit: Shooting) -> bool:
    """Whether each state's misfit follows its last one more than noise could."""
    series = fit.misfits[np.argsort(fit.kinds, kind="stable")]
    correlation = series[1:] @ series[:-1] / (series @ series)
    return correlation > 0.2 + 3 / np.sqrt(len(series))
