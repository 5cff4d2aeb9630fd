"""The runs that a law is fitted to, from a sweep or from anyone's table."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from terratrain.data.table import Table, read_table
from terratrain.errors import UserError

MOST_POINTS = 5_000
LEAST_POINTS = 10
_SAME = 0.02  # sizes or budgets that differ by less count as one
_LEAST_SPREAD = 0.05  # of ln D about its line in ln N

_HEADINGS = {
    "parameters": "parameters params n_params num_params n_parameters num_parameters model_size "
    "model_params model_parameters total_params parameter_count param_count N size",
    "tokens": "tokens n_tokens num_tokens training_tokens train_tokens tokens_seen total_tokens "
    "token_count D dataset_size data_size",
    "flops": "flops flop training_flop training_flops train_flops total_flops compute "
    "training_compute compute_flops C",
    "loss": "val_loss validation_loss valid_loss eval_loss test_loss final_val_loss loss "
    "final_loss L train_loss training_loss",
    "seconds": "seconds device_seconds gpu_seconds",
    "hours": "hours device_hours gpu_hours",
    "unique_tokens": "unique_tokens",
    "trunk": "trunk trunk_id run run_id run_name",
}


@dataclass
class Points:
    parameters: np.ndarray
    tokens: np.ndarray
    flops: np.ndarray
    loss: np.ndarray
    trunks: np.ndarray | None = None  # points with one label branched from one run
    unique_tokens: float | None = None  # tokens beyond this are repeats
    seconds: np.ndarray | None = None  # on one device, as a run of its own
    labels: list[str] | None = None  # for legends
    dropped: list[str] = field(default_factory=list)  # a sentence each, with the rule
    synthetic: bool = False
    title: str = ""

    def __post_init__(self) -> None:
        for name in ("parameters", "tokens", "flops", "loss", "seconds"):
            if (values := getattr(self, name)) is not None:
                setattr(self, name, np.asarray(values, dtype=float))

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, keep: np.ndarray) -> "Points":
        return replace(
            self,
            parameters=self.parameters[keep],
            tokens=self.tokens[keep],
            flops=self.flops[keep],
            loss=self.loss[keep],
            trunks=None if self.trunks is None else np.asarray(self.trunks)[keep],
            seconds=None if self.seconds is None else self.seconds[keep],
            labels=None if self.labels is None else np.asarray(self.labels)[keep].tolist(),
        )

    def sizes(self) -> list[np.ndarray]:
        """The indices of each size's points, by rising size and then by rising tokens."""
        return [size[np.argsort(self.tokens[size])] for size in levels(self.parameters)]

    def families(self) -> list[np.ndarray]:
        """The indices of each trunk's points. There are none if no two points share a trunk."""
        if self.trunks is None:
            return []
        # A trunk has one size, even where a table gives several the same name.
        frame = pd.DataFrame({"trunk": self.trunks, "size": self.parameters})
        families = list(frame.groupby(["trunk", "size"], sort=False, dropna=False).indices.values())
        return families if len(families) < len(self) else []


def levels(values: np.ndarray) -> list[np.ndarray]:
    """The indices of each group of nearly equal values, in rising order."""
    groups: list[list[int]] = []
    for index in np.argsort(values):
        if not groups or values[index] > (1 + _SAME) * values[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    return [np.array(group) for group in groups]


def too_few(points: Points, least: int = LEAST_POINTS) -> str | None:
    """Why no law can be fitted to the points at all, if none can."""
    if not np.all(np.isfinite(points.loss) & (points.loss > 0)):
        return "A power law needs losses above zero. Use one such as the squared error."
    sizes, budgets = len(levels(points.parameters)), len(levels(points.tokens))
    if sizes < 3 or budgets < 3 or len(points) < least:
        return (
            f"A law needs at least 3 model sizes, 3 token counts and {least} points, and there "
            f"are {sizes}, {budgets} and {len(points)}. Train more sizes, each for several lengths."
        )
    size, data = np.log(points.parameters), np.log(points.tokens)
    if np.std(data - np.polyval(np.polyfit(size, data, 1), size)) < _LEAST_SPREAD:
        return (
            "The tokens follow from the model size (as when D is proportional to N, or all runs "
            "cost the same), so their effects cannot be told apart. "
            "Train each size for several lengths."
        )
    return None


def read_points(source: str | Path | pd.DataFrame, drop_highest: int = 0) -> Points:
    """Points from a table of parameters, loss, and tokens or FLOPs."""
    spellings = {name: headings.split() for name, headings in _HEADINGS.items()}
    table = read_table(source, spellings, MOST_POINTS)
    _require_columns(table)
    numbers = table.numbers([name for name in table.headings if name != "trunk"])
    table.refuse(numbers <= 0, "is not above zero. Correct it or delete the row")
    table.refuse(~numbers.map(lambda x: 1e-30 < x < 1e40), "is out of range. Check its unit")
    if "tokens" not in numbers:
        numbers["tokens"] = numbers["flops"] / (6 * numbers["parameters"])
    if "flops" not in numbers:
        numbers["flops"] = 6 * numbers["parameters"] * numbers["tokens"]
    if "hours" in numbers and "seconds" not in numbers:
        numbers["seconds"] = 3600 * numbers["hours"]
    if not 0 <= drop_highest < max(len(numbers), 1):
        raise UserError(
            f"Cannot drop the {drop_highest} highest of {len(numbers)} losses. "
            "Give a count from 0 to fewer than there are rows."
        )
    highest = numbers["loss"].nlargest(drop_highest)
    kept = numbers.drop(highest.index)
    return Points(
        **{name: kept[name].to_numpy() for name in ("parameters", "tokens", "flops", "loss")},
        trunks=_trunks(table, kept.index),
        unique_tokens=_unique_tokens(table, numbers),
        seconds=kept["seconds"].to_numpy() if "seconds" in kept else None,
        dropped=[
            f"Row {row} (loss {loss:.4g}) is left out on request, "
            f"as one of the {drop_highest} highest losses."
            for row, loss in highest.items()
        ],
        title="" if isinstance(source, pd.DataFrame) else table.name,
    )


def _require_columns(table: Table) -> None:
    needs = (["parameters"], ["tokens", "flops"], ["loss"])
    if missing := [" or ".join(need) for need in needs if not any(n in table for n in need)]:
        raise UserError(
            f"{table.name} has no column of {', nor of '.join(missing)}. Its header reads: "
            f"{', '.join(table.header)[:200]!r}. "
            "Name the columns parameters, loss, and tokens or flops."
        )


def _trunks(table: Table, rows: pd.Index) -> np.ndarray | None:
    if "trunk" not in table:
        return None
    names = table.cells.loc[rows, "trunk"]
    unnamed = ("", "nan", "None", "<NA>")
    return np.array([f"row {row}" if name in unnamed else name for row, name in names.items()])


def _unique_tokens(table: Table, numbers: pd.DataFrame) -> float | None:
    if "unique_tokens" not in numbers or numbers.empty:
        return None
    unique = numbers[["unique_tokens"]]
    table.refuse(unique != unique.iloc[0], "differs from the first row's. Fit each data set apart")
    return float(unique.iloc[0, 0])
