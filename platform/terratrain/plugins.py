"""Tasks and sweeps are found through entry points, ours like anyone's."""

import ast
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terratrain.environment import confine_caches, space_out_collections
from terratrain.errors import unknown

if TYPE_CHECKING:
    from terratrain.task import Task


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """The installed plugins of a kind, "task", "schema", "sweep" or "tool", by name."""
    return {point.name: point for point in entry_points(group=f"terratrain.{kind}s")}


def load_plugin(kind: str, name: str) -> Any:
    if name not in installed(kind):
        raise unknown(kind, name, installed(kind))
    confine_caches()
    space_out_collections()
    return installed(kind)[name].load()


def summary(kind: str, name: str) -> str:
    """The first line of a plugin's docstring. Importing it for that would take seconds."""
    point = installed(kind)[name]
    origin = getattr(find_spec(point.module), "origin", None) or ""
    body = ast.parse(Path(origin).read_bytes()).body if origin.endswith(".py") else []
    own = [node for node in body if isinstance(node, ast.ClassDef) and node.name == point.attr]
    text = ast.get_docstring(own[-1]) if own else load_plugin(kind, name).__doc__
    return (text or "").strip().partition("\n")[0]


def task_class(name: str) -> "type[Task]":
    return load_plugin("task", name)


def settings_class(task: str) -> type[Any]:
    """A task that names its `Settings` in a `terratrain.schemas` entry point as well has its keys
    checked at once, before torch is imported."""
    return load_plugin("schema", task) if task in installed("schema") else task_class(task).Settings


def implements(name: str, method: str) -> bool:
    """Whether a task has its own version of one of `Task`'s methods."""
    from terratrain.task import Task

    return next(cls for cls in task_class(name).__mro__ if method in vars(cls)) is not Task
