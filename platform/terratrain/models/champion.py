"""When the champion gives way, and the way back."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from terratrain.errors import UserError
from terratrain.tracking.store import is_refusal

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION = "champion"
MERIT_TAG = "terratrain.merit"
_LONGEST_HISTORY = 100


def contest(challenger: ModelVersion, champion: ModelVersion) -> tuple[bool, str]:
    """Whether the challenger is at least as good on the same validation data, and why."""
    ours, theirs = (json.loads(v.tags.get(MERIT_TAG, "null")) for v in (challenger, champion))
    other = f"version {champion.version}"
    if not ours or not theirs:
        return False, f"{other.capitalize() if ours else 'It'} has no validation score to compare."
    if difference := _difference(ours, theirs):
        return False, f"Its score does not compare with that of {other}: {difference}."
    gain = (ours["value"] - theirs["value"]) * (1 if ours["mode"] == "max" else -1)
    verdict = "worse than" if gain < 0 else "better than" if gain else "equal to"
    scores = f"{ours['metric']} of {ours['value']:.6g} is {verdict} the {theirs['value']:.6g}"
    return gain >= 0, f"Its {scores} of {other}, on the same data."


def _difference(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    if ours["task"] != theirs["task"]:
        return f"it is a model of {ours['task']}, and not of {theirs['task']}"
    if ours["fingerprint"] != theirs["fingerprint"]:
        return "the data, its preparation or its split differ"
    new, old = ({"the metric": one["metric"]} | one["conditions"] for one in (ours, theirs))
    return "; ".join(
        f"{key} is {new.get(key)}, and not {old.get(key)}"
        for key in new | old
        if new.get(key) != old.get(key)
    )


class Alias:
    """An alias of a registered model. A tag on the model lists the versions that it has left."""

    def __init__(self, client: MlflowClient, name: str, alias: str) -> None:
        self.client, self.name, self.alias = client, name, alias
        model = client.get_registered_model(name)
        self._tag = f"terratrain.before_{alias}"
        self._before: list[str] = model.tags.get(self._tag, "").split()
        self.version = str(model.aliases[alias]) if alias in model.aliases else None

    def move(self, version: str) -> None:
        if self.version not in (None, version):
            # First, so that an interrupted move cannot lose the way back.
            self._remember([*self._before, str(self.version)])
        self.client.set_registered_model_alias(self.name, self.alias, version)

    def move_back(self) -> ModelVersion:
        """To the last earlier version that still exists."""
        for place, version in reversed(list(enumerate(self._before))):
            if version != self.version and (found := self._existing(version)):
                self.client.set_registered_model_alias(self.name, self.alias, version)
                self._remember(self._before[:place])
                return found
        raise UserError(
            f"{self.name}@{self.alias} has no earlier version to go back to. To choose one, run: "
            "terratrain register RUN_ID --name NAME --force"
        )

    def _existing(self, version: str) -> ModelVersion | None:
        try:
            return self.client.get_model_version(self.name, version)
        except Exception as error:
            if is_refusal(error):
                return None
            raise

    def _remember(self, versions: list[str]) -> None:
        self.client.set_registered_model_tag(
            self.name, self._tag, " ".join(versions[-_LONGEST_HISTORY:])
        )
