"""The records that the stages train on, derived from those of data.py."""

from collections.abc import Sequence

import numpy as np
import torch

from terratrain.data.random import hashed
from terratrain.task import Arrays, SampleRandom
from terratrain_tasks.storms.autoencoder import squared_error
from terratrain_tasks.storms.model import Representation
from terratrain_tasks.storms.pretrained import Resize

_LARGEST_HALF = 6e4


def without_images(record: Arrays) -> Arrays:
    return {name: array for name, array in record.items() if not name.startswith("image")}


def coarse_images(method: Representation, sensors: Sequence[int], record: Arrays) -> Arrays:
    """With only what one autoencoder sees, so that it does not wait for the rest to be read."""
    arrays = without_images(record)
    for sensor in sensors:
        images = method.grids[sensor].coarsened(torch.as_tensor(record[f"image{sensor}"][:, 0]))
        arrays[f"image{sensor}"] = images[:, None].half().numpy()
    return arrays


@torch.no_grad()
def encoded(method: Representation | Resize, device: torch.device, record: Arrays) -> Arrays:
    """`features{i}` for each `image{i}`."""
    arrays = {}
    for sensor in method.sensors:
        images = torch.as_tensor(record[f"image{sensor}"], device=device)
        features = method(sensor, images.flatten(0, 1)).clamp(-_LARGEST_HALF, _LARGEST_HALF)
        arrays[f"features{sensor}"] = features.half().unflatten(0, images.shape[:2]).cpu().numpy()
    return arrays


@torch.no_grad()
def rebuilt(method: Representation, device: torch.device, record: Arrays) -> Arrays:
    """`errors`, as (event, sensor, 2): the autoencoder's, and the visible mean's. The record that
    is `pictured` also gets a `picture{i}` of one event."""
    arrays, errors = {}, []
    for sensor in method.sensors:
        images = torch.as_tensor(record[f"image{sensor}"][:, 0], device=device)
        autoencoder, own = method.autoencoder_of(sensor)
        random = SampleRandom(hashed(record["identity"], sensor))
        order = torch.as_tensor(autoencoder.grid.shuffled(random), device=device)
        *guesses, truth = autoencoder(images, own, order)
        errors.append([squared_error(guess, truth).cpu().numpy() for guess in guesses])
        if record["pictured"]:
            shown = [int(record["storm"].argmax())]  # a storm, if there is one
            views = autoencoder.views(images[shown], guesses[0][shown], order[shown])
            arrays[f"picture{sensor}"] = views.cpu().numpy()
    return arrays | {"errors": np.array(errors).transpose(2, 0, 1)}
