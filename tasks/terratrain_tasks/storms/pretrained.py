"""The baselines ResNet-50 and ViT-Base, from `transformers`. Sensors are their channels."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from terratrain.errors import UserError
from terratrain_tasks.storms.model import Heads
from terratrain_tasks.storms.settings import StormModel

_TINY: dict[str, dict[str, Any]] = {
    "resnet": {
        "embedding_size": 16,
        "hidden_sizes": [16, 32],
        "depths": [1, 1],
        "layer_type": "basic",
    },
    "vit": {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 128,
        "patch_size": 8,
    },
}
_TINY_SIDE, _USUAL_SIDE = 32, 224


def _transformers() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import transformers
    except ImportError:
        raise UserError(
            "model.baseline needs transformers. Run: pip install '.[baselines]'"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextmanager
def _loading(kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise UserError(
            f"Cannot load {name} ({cause}). Without a network, download its config.json and "
            f"model.safetensors to a folder, and set model.{kind}=FOLDER."
        ) from None


def _architecture(kind: str, name: str) -> dict[str, Any]:
    if name == "tiny":
        return _TINY[kind] | {"model_type": kind, "image_size": _TINY_SIDE}
    with _loading(kind, name):
        config = _transformers().PreTrainedConfig.get_config_dict(name)[0]
    if config.get("model_type") != kind:
        raise UserError(f"{name} is not a {kind} from transformers. Change model.{kind}.")
    return {key: value for key, value in config.items() if key not in ("id2label", "label2id")}


class Resize(nn.Module):
    """What a baseline has in place of the autoencoders."""

    def __init__(self, sensors: Sequence[int], side: int) -> None:
        super().__init__()
        self.sensors, self.side, self.key = sensors, side, [sensors, side]

    def forward(self, sensor: int, images: Tensor) -> Tensor:
        filled = images.float().nan_to_num()[:, None]
        return interpolate(filled, (self.side, self.side), mode="bilinear", antialias=True)[:, 0]


class Pretrained(nn.Module):
    def __init__(self, channels: int, types: int, model: StormModel) -> None:
        """Writes the architecture into the settings, so that a saved model needs no download."""
        super().__init__()
        self.kind = str(model.baseline)
        self.name: str = getattr(model, self.kind)
        origin, architecture = json.loads(model.architecture or "[null, null]")
        if origin != [self.kind, self.name]:
            architecture = _architecture(self.kind, self.name)
            model.architecture = json.dumps([[self.kind, self.name], architecture])
        self.side = architecture.get("image_size", _USUAL_SIDE)
        library = _transformers()
        self._class = library.ResNetModel if self.kind == "resnet" else library.ViTModel
        self._options = {} if self.kind == "resnet" else {"add_pooling_layer": False}
        config = self._class.config_class.from_dict(architecture | {"num_channels": channels})
        self.backbone = self._class(config, **self._options)
        self.description_width = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        self.heads = Heads(self.description_width, types)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Batch normalisation keeps its statistics, or a sample would depend on its batch."""
        super().train(mode)
        self.backbone.eval()
        return self

    def published_weights(self) -> dict[str, Tensor]:
        """The first layer sees every sensor as it saw a grey image."""
        if self.name == "tiny":
            return {}
        with _loading(self.kind, self.name):
            published = self._class.from_pretrained(
                self.name, use_safetensors=True, **self._options
            )
        own, weights = self.backbone.state_dict(), published.state_dict()
        stem = next(name for name, weight in own.items() if weight.ndim == 4)
        channels = own[stem].shape[1]
        weights[stem] = weights[stem].sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels
        return {f"backbone.{name}": weight for name, weight in weights.items()}

    def forward(self, images: Sequence[Tensor], present: Tensor) -> tuple[Tensor, Tensor]:
        channels = torch.stack(list(images), dim=1).float() * present[..., None, None]
        hidden = self.backbone(channels).last_hidden_state
        summary = hidden.mean((2, 3)) if self.kind == "resnet" else hidden[:, 0]
        return self.heads(summary), summary
