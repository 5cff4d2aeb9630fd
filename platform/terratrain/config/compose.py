"""A run's settings, from the layers that make them. Later layers win:

defaults, the task's preset, the parent model, named presets, a DeepSpeed file, overrides
"""

from collections.abc import Mapping
from typing import Any

from terratrain.config.deepspeed_file import read_deepspeed_file
from terratrain.config.overrides import Config, check_keys, merge, parse, validate
from terratrain.config.presets import preset, preset_names
from terratrain.config.settings import ClusterSettings, Settings
from terratrain.errors import UserError
from terratrain.plugins import settings_class

PRESET_GROUPS = {
    "data": "data/{task}",
    "model": "model/{task}",
    "trainer": "trainer",
    "cluster": "cluster",
}


def compose(
    task: str, texts: Mapping[str, str], base: Config | None = None, values: Config | None = None
) -> Settings:
    """`texts` are overrides by key, and `values` parsed ones. `base` lies under the presets."""
    schema = settings_class(task)
    check_keys(schema, texts)  # before Hydra is loaded for the presets
    texts = dict(texts)
    if texts.pop("task", task) != task:
        raise UserError(f"The task is already {task!r}. Leave out task=.")
    layers = [preset("task", task)] if task in preset_names("task") else []
    layers.append(base or {})
    for key, group in PRESET_GROUPS.items():
        if key in texts and not texts[key].startswith("{"):
            layers.append(preset(group.format(task=task), texts.pop(key)))
    if "trainer.deepspeed" in texts:
        layers.append({"trainer": read_deepspeed_file(texts.pop("trainer.deepspeed"))})
    return validate(schema, merge(*layers, values or {}, parse(schema, texts), {"task": task}))


def compose_cluster(texts: Mapping[str, str], base: Config | None = None) -> ClusterSettings:
    """From overrides, for a command that has no task or whose task is settled."""
    texts = dict(texts)
    named = preset("cluster", texts.pop("cluster")) if "cluster" in texts else {}
    return validate(Settings, merge({"cluster": base or {}}, named, parse(Settings, texts))).cluster


def restore(config: Mapping[str, Any]) -> Settings:
    """Settings from their stored form."""
    return validate(settings_class(config["task"]), dict(config))
