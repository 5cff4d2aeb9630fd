"""`terratrain predict`: from a file to a file."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from terratrain.api import load
from terratrain.config.overrides import parse_options
from terratrain.console import warn
from terratrain.data.paths import files_of
from terratrain.data.write import check_output, csv_text, write_dataset
from terratrain.errors import UserError
from terratrain.files import atomic


def predict_to_file(
    model_uri: str,
    source: str | None,
    output: Path,
    horizon: str | None = None,
    plot: Path | None = None,
    options: Sequence[str] = (),
) -> dict[str, Any]:
    check_output(output)
    if source and _is_part_of(output, source):
        raise UserError(f"The output would replace the input, {source}. Choose another name.")
    if plot and plot.suffix not in (".png", ".pdf", ".svg"):
        raise UserError(f"Cannot tell the format of {plot}. End its name in .png, .pdf or .svg.")
    model = load(model_uri)
    try:
        dataset = model.task.open(source)
    except UserError:
        if source is None:
            raise UserError("This model needs an input. Name a file after the model.") from None
        raise
    prediction = model.predict(
        dataset,
        int(horizon) if horizon and horizon.isdecimal() else horizon,
        **parse_options(options),
    )
    write_dataset(prediction, output)
    tables = {}
    for name, table in model.task.tables(prediction).items():
        path = output.with_suffix(f".{name}.csv")
        with atomic(path) as draft:
            draft.write_text(csv_text(table), encoding="utf-8")
        tables[name] = {"path": str(path), "rows": json.loads(table.to_json(orient="records"))}
    if plot:
        figures = {plot: model.task.plot(dataset, prediction)}
    else:
        unasked = model.task.figures(dataset, prediction)
        figures = {output.with_suffix(f".{name}.png"): one for name, one in unasked.items()}
    drawn = [_save(figure, path) for path, figure in figures.items() if figure]
    if plot and not drawn:
        warn(f"This task has no picture of a prediction, so {plot} was not written.")
    return {
        "output": str(output),
        "variables": list(prediction.data_vars),
        "sizes": dict(prediction.sizes),
        "tables": tables,
        "plot": drawn[0] if drawn else None,
        "warning": prediction.attrs.get("warning"),
    }


def _is_part_of(output: Path, source: str) -> bool:
    """The word `grid` and the like name no file."""
    with suppress(UserError):
        return "://" not in source and output.resolve() in {
            Path(n).resolve() for n in files_of(source)
        }
    return False


def _save(figure: Any, path: Path) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft:
        figure.savefig(draft, format=path.suffix[1:], dpi=110)
    return str(path)
