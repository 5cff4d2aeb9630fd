"""What `resume` may change: only what leaves the result as it is."""

from collections.abc import Mapping
from typing import Any

from terratrain.config.compose import compose_cluster, restore
from terratrain.config.overrides import Config, dump, flatten, merge, nest, parse
from terratrain.config.settings import RESUMABLE_KEYS
from terratrain.errors import UserError
from terratrain.plugins import load_plugin, settings_class


def checked_changes(began: Mapping[str, Any], texts: Mapping[str, str]) -> Config:
    """Overrides as values. `began` is a run's spec, or a request."""
    config = {key: value for key, value in began["config"].items() if key != "sweep"}
    texts, changes = dict(texts), []
    if "sweep" in began:
        changes.append(load_plugin("sweep", began["sweep"]).changes(_taken(texts, "sweep")))
    if cluster := _taken(texts, "cluster"):
        changes.append({"cluster": dump(compose_cluster(cluster, config["cluster"]))})
    changed = merge(config, parse(settings_class(config["task"]), texts))
    before, after = flatten(config), flatten(dump(restore(changed), redact=False))
    for key in texts:
        if key in RESUMABLE_KEYS:
            changes.append(nest(key, after[key]))
        elif after.get(key) != before.get(key):
            raise UserError(
                f"{key} is fixed at a run's start. To go on with another, start a new run with "
                f"init_from=RUN_ID. On resume you may change: {', '.join(RESUMABLE_KEYS)}."
            )
    return merge(*changes)


def _taken(texts: dict[str, str], section: str) -> dict[str, str]:
    return {key: texts.pop(key) for key in list(texts) if key.partition(".")[0] == section}
