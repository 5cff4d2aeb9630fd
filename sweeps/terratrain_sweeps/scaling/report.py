"""The findings as one HTML page that needs no network and runs no script."""

import base64
import io
from collections.abc import Mapping
from importlib.resources import files
from typing import TYPE_CHECKING

from jinja2 import Environment, StrictUndefined

from terratrain_sweeps.scaling import wording
from terratrain_sweeps.scaling.findings import Findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def html_report(
    findings: Findings, figures: "Mapping[str, Figure]", command: str | None = None
) -> str:
    """The page. `command` trains the recommended model."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "count": wording.count,
        "number": wording.number,
        "loss": wording.loss,
        "percent": "{:.1%}".format,
        "png": _data_url,
    }
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        findings=findings,
        points=findings.points,
        plan=findings.recommendation,
        values=findings.values,
        figures=figures,
        command=command,
        wording=wording,
    )


def _data_url(figure: "Figure") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
