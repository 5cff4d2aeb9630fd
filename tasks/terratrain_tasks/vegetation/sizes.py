"""One dial for the model's size, and defaults that suit the amount of data."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from terratrain.errors import UserError
from terratrain_tasks.vegetation.settings import VegetationModel

_CONTEXT_LIMITS = (24, 96)
_MAX_SIZE = 20 * 10**9
# Chosen on the validation years of four real cubes, of 2,000 to 3 million values.
_SMALLEST_SIZE, _SIZE_A_ROOT_VALUE = 8_000, 25
_EPOCHS, _STEP_LIMITS, _TOKENS_A_PARAMETER = 32, (200, 1500), 100
_DECAY_LIMITS, _DECAY_EPOCH_STEPS = (0.05, 0.7), 14
TOKENS_A_STEP = 3072


def _ladder() -> Iterator[tuple[int, int]]:
    """Layers and widths, through the published 2x128, 4x256, 8x512, 12x768 and 24x1024."""
    for width in (*range(4, 128, 4), *range(128, 384, 16), *range(384, 8192, 64)):
        depth = np.interp(width, [128, 768, 1024, 8192], [2, 12, 24, 96])
        yield round(depth), width


def shape_for(size: int, context: int) -> tuple[int, int]:
    """The layers and width with the nearest number of parameters."""
    if size > _MAX_SIZE:
        raise UserError(f"model.size is {size:,}, and the limit is {_MAX_SIZE:,}. Lower it.")

    def distance(shape: tuple[int, int]) -> float:
        layers, width = shape
        return abs(math.log((layers * (12 * width + 13) + context + 35) * width / size))

    return min(_ladder(), key=distance)


def observed(facts: dict[str, Any]) -> int:
    """How many values of the target there are to train on."""
    return facts["sums"]["train"]["value_count"][0]


def settle(model: VegetationModel, facts: dict[str, Any]) -> None:
    """Fill in what the user left open, so that the stored settings are exact."""
    if model.size and (model.width or model.layers):
        raise UserError(
            "model.size sets the width and the layers, and these are set already, perhaps by a "
            "preset or init_from. Leave one or the other out."
        )
    span = min(facts["year"], facts["train_steps"])
    model.context = model.context or int(np.clip(span // 2, *_CONTEXT_LIMITS))
    size = model.size or max(int(_SIZE_A_ROOT_VALUE * observed(facts) ** 0.5), _SMALLEST_SIZE)
    layers, width = shape_for(size, model.context)
    model.size, model.layers, model.width = None, model.layers or layers, model.width or width


def default_steps(steps_an_epoch: float, parameters: int, tokens_a_step: int) -> int:
    """Small data is repeated. On large data, a model gets the tokens that its size calls for."""
    enough = min(_TOKENS_A_PARAMETER * parameters / tokens_a_step, 4 * steps_an_epoch)
    return int(max(np.clip(_EPOCHS * steps_an_epoch, *_STEP_LIMITS), enough))


def default_weight_decay(steps_an_epoch: float) -> float:
    """The sooner the data comes round again, the sooner the weights should forget it."""
    return float(np.clip(_DECAY_EPOCH_STEPS / steps_an_epoch, *_DECAY_LIMITS))
