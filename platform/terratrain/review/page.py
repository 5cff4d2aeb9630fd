"""Results as HTML, for notebooks. Whatever is a `str` stays text."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_ROWS = 60


def html(*parts: str) -> str:
    return "\n".join(
        Markup("<div style='margin: .5em 0; white-space: pre-wrap'>{}</div>").format(part)
        for part in parts
        if part
    )


def table(rows: pd.DataFrame) -> Markup:
    text = rows.to_html(index=False, max_rows=_MOST_ROWS, float_format="{:.4g}".format, na_rep="")
    return Markup(text.replace("\n", "") if len(rows) else "")


def drawing(figure: Figure | None) -> Markup:
    if figure is None:
        return Markup()
    figure.savefig(buffer := io.BytesIO(), format="png")
    return _image(buffer.getvalue(), "png", figure.get_suptitle())


def pictures(files: Iterable[str | Path]) -> list[Markup]:
    shown = (path for path in map(Path, files) if path.suffix in (".png", ".gif"))
    return [_image(path.read_bytes(), path.suffix[1:], path.stem) for path in shown]


def _image(content: bytes, kind: str, name: str) -> Markup:
    tag = Markup("<img alt='{}' style='max-width: min(100%, 60em)' src='data:image/{};base64,{}'>")
    return tag.format(name, kind, base64.b64encode(content).decode())
