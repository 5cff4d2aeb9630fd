"""Settings with their defaults and meanings. A meaning is the comment after a field, or above it.

To write the manual's page: python -m terratrain.config.reference > docs/settings.md
"""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any, Literal, get_args, get_origin, get_type_hints

from terratrain.config.compose import PRESET_GROUPS
from terratrain.config.overrides import dump, flatten, text_of
from terratrain.config.presets import preset, preset_names
from terratrain.config.settings import Settings
from terratrain.errors import unknown
from terratrain.plugins import installed, load_plugin, settings_class, summary


@dataclass
class Setting:
    key: str
    default: str  # as an override would give it
    choices: list[str]
    meaning: str


def tasks(name: str | None = None) -> dict[str, Any]:
    """What is installed or, given the name of a task or a sweep, its settings."""
    if name:
        return _described(name)
    return {
        f"{kind}s": {one: summary(kind, one) for one in sorted(installed(kind))}
        for kind in ("task", "sweep")
    }


def _described(name: str) -> dict[str, Any]:
    """A task's or a sweep's own settings, those that it shares with all others, and its presets."""
    if name in installed("task"):
        kind, found, shared = "task", _of(settings_class(name), "task", name), _of(Settings)
        groups = {key: group.format(task=name) for key, group in PRESET_GROUPS.items()}
    elif name in installed("sweep"):
        schema, groups = load_plugin("sweep", name).Settings, {}
        kind, found, shared = "sweep", _of(schema, "sweep", name), _of(_root(schema), "sweep")
    else:
        raise unknown("task or sweep", name, [*installed("task"), *installed("sweep")])
    return {
        "name": name,
        "kind": kind,
        "about": summary(kind, name),
        "settings": [setting for setting in found if setting not in shared],
        "shared": [setting for setting in found if setting in shared],
        "presets": {key: names for key, group in groups.items() if (names := preset_names(group))},
    }


def _root(schema: type) -> type:
    return [cls for cls in schema.__mro__ if dataclasses.is_dataclass(cls)][-1]


def _of(schema: type, kind: str = "task", name: str = "") -> list[Setting]:
    chosen = flatten(preset(kind, name)) if name in preset_names(kind) else {}
    return [
        Setting(key, text_of(chosen.get(key, default)), _choices(annotation), meaning)
        for key, default, annotation, meaning in _fields(schema(), "sweep." * (kind == "sweep"))
        if key != "task"
    ]


def _fields(section: Any, prefix: str) -> Iterator[tuple[str, Any, Any, str]]:
    annotations = get_type_hints(type(section))
    for name, value in vars(section).items():
        if dataclasses.is_dataclass(value):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            meanings = (_comments(cls).get(name) for cls in type(section).__mro__)
            yield prefix + name, dump(value), annotations[name], next(filter(None, meanings), "")


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(text_of, get_args(annotation)))
    named = [choice for inner in get_args(annotation) for choice in _choices(inner)]
    return ["true", "false"] * bool(named and bool in get_args(annotation)) + named


@cache
def _comments(cls: type) -> dict[str, str]:
    source = "pass"
    with suppress(OSError, TypeError):  # a class from a notebook or a builtin has no file
        source = textwrap.dedent(inspect.getsource(cls))
    lines, found = source.splitlines(), {}
    for node in getattr(ast.parse(source).body[0], "body", ()):
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            own = lines[node.lineno - 1 : node.end_lineno]
            after = [line.rpartition("  # ")[2] for line in own if "  # " in line]
            earlier = map(str.strip, reversed(lines[: node.lineno - 1]))
            above = list(takewhile(lambda line: line.startswith("#"), earlier))[::-1]
            text = " ".join([*(line.lstrip("# ") for line in above), *after])
            found[node.target.id] = text
    return found


def page() -> str:
    """docs/settings.md, for the tasks and sweeps that come with terratrain."""
    shipped, sweeps = (
        [
            _described(name)
            for name, point in sorted(installed(kind).items())
            if point.dist and point.dist.name == "terratrain"
        ]
        for kind in ("task", "sweep")
    )
    every_sweep = _of(_root(load_plugin("sweep", sweeps[0]["name"]).Settings), "sweep")
    parts = [
        "# Settings",
        "Give a setting as `key=value`. `terratrain tasks NAME` lists those of any task or sweep. "
        "A default of `null` leaves the value to the task, which fits it to the data.",
        "Made from the code by `python -m terratrain.config.reference > docs/settings.md`.",
        *("## Every task", _table(_of(Settings))),
        *(part for task in shipped for part in _section(task)),
        *("## Every sweep", "A sweep also takes its task's settings.", _table(every_sweep)),
        *(part for sweep in sweeps for part in _section(sweep)),
    ]
    return "\n\n".join(parts) + "\n"


def _section(plugin: dict[str, Any]) -> Iterator[str]:
    yield f"### `{plugin['name']}`"
    yield plugin["about"]
    yield _table(plugin["settings"])
    if presets := [f"`{key}={name}`" for key, names in plugin["presets"].items() for name in names]:
        yield f"Presets: {', '.join(presets)}."


def _table(settings: Sequence[Setting]) -> str:
    rows = ["| key | default | meaning |", "|---|---|---|"]
    for one in settings:
        choices = ", ".join(f"`{choice}`" for choice in one.choices)
        meaning = one.meaning.replace("|", r"\|").replace("*", r"\*") + f" ({choices})" * bool(
            choices
        )
        rows.append(f"| `{one.key}` | `{one.default}` | {meaning} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(page(), end="")
