"""Numbers and findings in words, for the terminal, the figures and the report alike."""

from collections.abc import Sequence

from terratrain_sweeps.scaling.check import Check
from terratrain_sweeps.scaling.law import Law
from terratrain_sweeps.scaling.recommendation import Recommendation


def count(value: float) -> str:
    """Such as 527k or 1.4B."""
    value = float(f"{value:.3g}")
    for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if unit <= value < 1000 * unit:
            return f"{value / unit:g}{suffix}"
    return number(value)


def number(value: float, digits: int = 3) -> str:
    """Such as 0.347, 2140 or 5.76e23."""
    text = f"{float(f'{value:.{digits}g}'):g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def loss(value: float) -> str:
    return f"{value:#.4g}".rstrip(".")


def formula(law: Law) -> str:
    e, a, b = (number(float(value), 4) for value in (law.E, law.A, law.B))
    terms = f"{a} / N^{law.alpha:.3f} + {b} / D^{law.beta:.3f}"
    return f"L = {e} + " + (terms if law.gamma == 1 else f"({terms})^{law.gamma:.3f}")


def discount(law: Law, refitted: bool) -> str:
    source = "refitted" if refitted else "the value for text, as these runs cannot refit it"
    return f"discounted at R0 = {law.R0:.4g} ({source})"


def duration(hours: float) -> str:
    if hours >= 0.5:
        return f"{number(hours)} device-hour{'s' * (number(hours) != '1')}"
    if hours >= 2 / 60:
        return f"{number(60 * hours, 2)} device-minutes"
    return f"{number(3600 * hours, 2)} device-seconds"


def budget(plan: Recommendation) -> str:
    flops = f"{number(plan.flops)} FLOPs"
    if plan.hours is None:
        return flops
    time = duration(plan.hours)
    return f"{time} ({flops})" if plan.budget == "hours" else f"{flops} (about {time})"


def advice(plan: Recommendation) -> str:
    sizes, losses = plan.intervals["parameters"], plan.intervals["loss"]
    epochs = f" ({number(plan.epochs, 2)} epochs)" if plan.epochs else ""
    caution = f"; but {plan.caution}, so treat it as a guess" if plan.caution else ""
    return (
        f"For {budget(plan)}, train {count(plan.parameters)} parameters "
        f"(90%: {count(sizes[0])} to {count(sizes[1])}) on {count(plan.tokens)} tokens{epochs}, "
        f"for a loss of {loss(plan.loss)} ({loss(losses[0])} to {loss(losses[1])})"
        f"{caution}."
    )


def verdict(check: Check | None) -> str:
    if check is None:
        return "There are too few points to hold any out, so the law is unchecked."
    last = check.points[-1]
    return (
        f"Fitted without {check.held_out}, the law predicts {loss(last.predicted)} "
        f"({loss(last.interval[0])} to {loss(last.interval[1])}) for the costliest, which reached "
        f"{loss(last.loss)}: a miss of {abs(check.miss):.1%}, against "
        f'{abs(check.naive_miss):.1%} for "no better than the best of the others".'
    )


def outliers(losses: Sequence[float]) -> str:
    named = ", ".join(map(loss, losses[:5])) + ", ..." * (len(losses) > 5)
    if len(losses) == 1:
        return f"One point lies far from the law and is kept in the fit (loss {named})."
    return f"{len(losses)} points lie far from the law and are kept in the fit (losses {named})."
