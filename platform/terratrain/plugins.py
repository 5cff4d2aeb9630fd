"""Tasks and sweeps are found through entry points, ours like anyone's."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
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
