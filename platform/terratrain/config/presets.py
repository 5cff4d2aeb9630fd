"""Hydra's config groups: named sets of settings, such as `model=85m` or `trainer=large`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

from terratrain.config.overrides import Config
from terratrain.errors import unknown


@contextmanager
def _hydra() -> Iterator[Any]:
    from hydra import initialize_config_module
    from hydra.core.global_hydra import GlobalHydra

    # The caller may be a Hydra application itself.
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module("terratrain_conf", version_base="1.3"):
            yield GlobalHydra.instance()
    finally:
        GlobalHydra.instance().hydra = callers


@cache
def preset_names(group: str) -> list[str]:
    with _hydra() as hydra:
        return hydra.config_loader().get_group_options(group)


@cache
def preset(group: str, name: str) -> Config:
    from hydra import compose
    from omegaconf import OmegaConf

    if name not in preset_names(group):
        raise unknown(f"{group.partition('/')[0]} preset", name, preset_names(group))
    with _hydra():
        composed = compose(overrides=[f"+{group}='{name}'"])
    return cast(Config, OmegaConf.to_container(composed, resolve=True))
