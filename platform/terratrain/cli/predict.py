"""`terratrain predict`: from a file to a file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from terratrain.api import load
from terratrain.config.overrides import parse_options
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
    if source and output.resolve() == Path(source).resolve():
        raise UserError(f"The output would replace the input, {source}. Choose another name.")
    if plot and plot.suffix not in (".png", ".pdf", ".svg"):
        raise UserError(f"Cannot tell the format of {plot}. End its name in .png, .pdf or .svg.")
    model = load(model_uri)
    dataset = model.task.open(source)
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
    plot = plot or (output.with_suffix(".map.png") if tables else None)
    figure = model.task.plot(dataset, prediction) if plot else None
    if plot and figure:
        plot.parent.mkdir(parents=True, exist_ok=True)
        with atomic(plot) as draft:
            figure.savefig(draft, format=plot.suffix[1:], dpi=110)
    return {
        "output": str(output),
        "variables": list(prediction.data_vars),
        "sizes": dict(prediction.sizes),
        "tables": tables,
        "plot": str(plot) if figure else None,
    }
