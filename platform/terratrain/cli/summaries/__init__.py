"""Each command's result for people: what came of it, where it is, and what to type next.

Each module here mirrors a module of commands, function for function.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

Result = Mapping[str, Any]

ROWS_SHOWN = 40
_terminal = Console(markup=False, emoji=False, highlight=False)
_out = _terminal if _terminal.is_terminal else Console(markup=False, emoji=False, width=200)


def line(text: str = "") -> None:
    _out.print(text, soft_wrap=True)


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.6g}"
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    if isinstance(value, dict):
        return ", ".join(f"{key} {as_text(inner)}" for key, inner in value.items())
    return "" if value is None else str(value)


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    shown = Table(*header, box=None, show_header=bool(header))
    for row in rows:
        shown.add_row(*map(as_text, row))
    for column in shown.columns:
        column.overflow = "fold"
    _out.print(shown)


def suggest(*commands: str) -> None:
    line("\nNext:")
    for command in commands:
        line(f"  terratrain {command}")
