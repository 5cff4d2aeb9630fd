"""A model's card: what it is, how it scored, where it came from and how to use it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from terratrain.config.overrides import flatten, text_of
from terratrain.tracking.markdown import items, number, paragraphs, text

if TYPE_CHECKING:
    from mlflow.entities import Run as TrackedRun

CARD = "MODEL_CARD.md"
_DESCRIPTION_LENGTH = 5000  # MLflow's limit

_USE = """\
## Use

```
terratrain predict models:/NAME/VERSION INPUT -o prediction.nc
mlflow models serve -m models:/NAME/VERSION --env-manager local
```

Its scores hold for data like the above. For other data, run `terratrain evaluate`."""


def model_card(model: dict[str, Any], run: TrackedRun) -> str:
    """From the model's description, and its run in MLflow."""
    config, tags, metrics = model["config"], run.data.tags, model["metrics"]
    lineage = {
        "run": f"{run.info.run_name} ({model['run_id']})",
        "sweep": tags.get("terratrain.sweep_id"),
        "fine-tuned from": tags.get("terratrain.init_from_run"),
        "data": config["data"]["source"] or config["data"]["shards"],
        "data fingerprint": tags["terratrain.data_fingerprint"],
        "steps": number(model["steps"]),
        "git commit": tags.get("mlflow.source.git.commit"),
        "uncommitted changes": tags.get("mlflow.source.git.dirty"),
        **{name: tags.get(f"version.{name}") for name in ("terratrain", "torch")},
    }
    settings = flatten({k: v for k, v in config.items() if k not in ("cluster", "tags")})
    return paragraphs(
        f"# A {text(config['task'])} model",
        text(tags.get("terratrain.about", "")),
        _headline(model),
        "**It was trained on synthetic data.**" * bool(model["facts"].get("synthetic")),
        model["failure"] and f"**It failed its check.** {text(model['failure'])}",
        "**Loading it runs its own network.py.**" * bool(config["model"]["network"]),
        "## Lineage",
        items({key: value for key, value in lineage.items() if value}),
        _USE,
        "## Metrics",
        items({name: number(metrics[name]) for name in sorted(metrics)}),
        "## Settings",
        items({k: text_of(v) for k, v in settings.items() if v is not None}),
    )


def _headline(model: dict[str, Any]) -> str:
    if not (merit := model["merit"]):
        return "It has no validation score."
    score, better = model["metrics"][merit["metric"]], {"min": "lower", "max": "higher"}
    return (
        f"Its {text(merit['metric'])} is **{number(score)}** ({better[merit['mode']]} is better)."
    )


def as_description(card: str) -> str:
    """As many whole sections as MLflow has room for."""
    if len(card) <= _DESCRIPTION_LENGTH:
        return card
    rest = f"\nThe rest is in {CARD}, among the model's artifacts."
    start = card[: _DESCRIPTION_LENGTH - len(rest)]
    return (start.rpartition("\n## ")[0] or start) + rest
