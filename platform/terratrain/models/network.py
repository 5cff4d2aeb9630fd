"""A user's `nn.Module` in one file, in place of a task's own network."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from terratrain.config.settings import ModelSettings
from terratrain.errors import UserError, explain, unknown
from terratrain.files import digest


def build_network(
    model: ModelSettings, default: Callable[..., nn.Module], **sizes: Any
) -> nn.Module:
    """A user's class gets those of `sizes` that its constructor names, and `model.options`."""
    if not model.network:
        if model.options:
            raise UserError("model.options is for a network of your own. Add model.network=FILE.")
        return default(**sizes)
    network = _load_class(model.network)
    signature = inspect.signature(network)
    arguments = {name: size for name, size in sizes.items() if name in signature.parameters}
    try:
        signature.bind(**arguments | model.options)
    except TypeError as error:
        raise UserError(
            f"Cannot build {network.__name__}: {error}. It may take {', '.join(sizes)}, "
            "and whatever you set as model.options.NAME=VALUE."
        ) from None
    return network(**arguments | model.options)


def split_reference(reference: str) -> tuple[Path, str]:
    """FILE.py:Class as the file and the class's name, which may be empty."""
    file, colon, name = reference.rpartition(".py:")
    return (Path(f"{file}.py"), name) if colon else (Path(reference), "")


def _load_class(reference: str) -> type[nn.Module]:
    path, name = split_reference(reference)
    try:
        source = path.read_bytes()
        module = ModuleType(f"terratrain_network_{digest(source)}")
        sys.modules[module.__name__] = module
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        raise UserError(f"Cannot load model.network from {path}. {explain(error)}") from None
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, nn.Module)
        and value.__module__ == module.__name__
    }
    if not name and len(classes) != 1:
        raise UserError(f"{path} has {len(classes)} nn.Module classes. Name one: {path.name}:Class")
    if name and name not in classes:
        raise unknown("network class", name, classes)
    return classes[name or next(iter(classes))]
