"""Shell completion, of the names that only this installation and this home know."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from terratrain.environment import home

# No space after `key=`, and file names where nothing else fits.
_BASH = """
_terratrain() {
    _terratrain_completion "$@"
    if [[ ${COMPREPLY[0]} == *= ]]; then compopt -o nospace; fi
}
complete -o nosort -o default -F _terratrain terratrain
"""

Names = Callable[[click.Context, str], Iterable[str]]


def script(cli: click.Group, shell: str) -> str:
    completer = get_completion_class(shell)
    assert completer
    return completer(cli, {}, "terratrain", "_TERRATRAIN_COMPLETE").source() + _BASH * (
        shell == "bash"
    )


def _plugins(*kinds: str) -> Names:
    def names(context: click.Context, typed: str) -> Iterable[str]:
        from terratrain.plugins import installed

        return sorted(name for kind in kinds for name in installed(kind))

    return names


def _ids(context: click.Context, typed: str) -> Iterable[str]:
    return sorted(folder.name for folder in home().glob("runs/[!.]*"))


def _keys(context: click.Context, typed: str) -> Iterable[str]:
    from terratrain.config.overrides import keys
    from terratrain.config.settings import RESUMABLE_KEYS, Settings
    from terratrain.plugins import installed, load_plugin, settings_class

    words, sweep = context.params.get("overrides") or (), context.params.get("sweep")
    task = context.params.get("task")
    if "run_id" in context.params:
        known = list(RESUMABLE_KEYS)
    elif sweep in installed("sweep") and typed.startswith("sweep."):  # which imports torch
        known = [f"sweep.{key}" for key in keys(load_plugin("sweep", sweep).Settings)]
    else:
        if sweep in installed("sweep"):
            task = _task_of(
                sweep, "".join(f" {word}" for word in words).replace(" = ", "=").split()
            )
        schema: Any = settings_class(task) if task in installed("task") else Settings
        known = [key for key, kind in keys(schema).items() if not dataclasses.is_dataclass(kind)]
    # Bash splits key=value into three words, and a value is most often a file.
    return [] if words and words[-1] in ("=", *known) else [f"{key}=" for key in known]


def _task_of(sweep: str, overrides: list[str]) -> str | None:
    from terratrain.config.presets import preset, preset_names

    named = [word.removeprefix("task=") for word in overrides if word.startswith("task=")]
    if named or sweep not in preset_names("sweep"):
        return named[-1] if named else None
    return preset("sweep", sweep).get("task")


_BY_ARGUMENT: dict[str | None, Names] = {
    "task": _plugins("task"),
    "sweep": _plugins("sweep"),
    "task_or_sweep": _plugins("task", "sweep"),
    "overrides": _keys,
    **dict.fromkeys(("run_id", "run_ids", "model", "table_or_id"), _ids),
}


def _complete(names: Names, context: click.Context, typed: str) -> list[CompletionItem]:
    found = [CompletionItem(name) for name in names(context, typed) if name.startswith(typed)]
    return found or [CompletionItem(typed, "file")]


def complete_arguments(cli: click.Group) -> None:
    """By their names, so that a new command's arguments complete as the others' do."""
    for command in cli.commands.values():
        for parameter in command.params:
            if isinstance(parameter, click.Argument) and parameter.name in _BY_ARGUMENT:
                completer = partial(_complete, _BY_ARGUMENT[parameter.name])
                parameter.shell_complete = completer  # type: ignore[method-assign]
