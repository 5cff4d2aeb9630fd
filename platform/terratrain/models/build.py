"""Make a task's networks: seeded, with a user's network and a parent's weights if any."""

import copy
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from terratrain.config.settings import Settings
from terratrain.errors import UserError
from terratrain.models.folder import INITIAL_WEIGHTS, NETWORK_FILE
from terratrain.models.network import split_reference
from terratrain.plugins import task_class
from terratrain.task import Task


def build_task(settings: Settings, facts: dict[str, Any], folder: Path | None = None) -> Task:
    """`folder` is a run's or a model's, and holds its own copy of a user's network."""
    settings = copy.deepcopy(settings)
    if folder and settings.model.network:
        _, name = split_reference(settings.model.network)
        settings.model.network = f"{folder / NETWORK_FILE}:{name}"
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        task = task_class(settings.task)(settings, facts)
    parameters = dict(task.named_parameters())
    for pattern in settings.freeze:
        names = [n for n in parameters if fnmatch(n, pattern) or n.startswith(f"{pattern}.")]
        if not names:
            parts = dict.fromkeys(".".join(name.split(".")[:2]) for name in parameters)
            raise UserError(f"freeze: nothing matches {pattern!r}. The parts: {', '.join(parts)}.")
        for name in names:
            parameters[name].requires_grad = False
    return task


def outline_task(settings: Settings, facts: dict[str, Any], folder: Path | None = None) -> Task:
    """Its weights take no memory, unless they are a user's network, which the task may try."""
    with torch.device("cpu" if settings.model.network else "meta"):
        return build_task(settings, facts, folder)


def initial_weights(folder: Path) -> dict[str, torch.Tensor]:
    path = folder / INITIAL_WEIGHTS
    return load_file(path) if path.exists() else {}
