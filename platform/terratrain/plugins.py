"""Tasks and sweeps are found through entry points, ours like anyone's."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from terratrain.environment import confine_caches
from terratrain.errors import unknown

if TYPE_CHECKING:
    from terratrain.task import Task


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """The installed plugins of a kind, "task", "sweep" or "tool", by name."""
    return {point.name: point for point in entry_points(group=f"terratrain.{kind}s")}


def load_plugin(kind: str, name: str) -> Any:
    if name not in installed(kind):
        raise unknown(kind, name, installed(kind))
    confine_caches()
    return installed(kind)[name].load()


def task_class(name: str) -> "type[Task]":
    return load_plugin("task", name)
