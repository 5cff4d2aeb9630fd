"""The records that the stages train on, derived from those of data.py."""

from collections.abc import Sequence

import numpy as np
import torch

from terratrain.data.random import hashed
from terratrain.task import Arrays, SampleRandom
from terratrain_tasks.storms.autoencoder import squared_error
from terratrain_tasks.storms.model import Representation
from terratrain_tasks.storms.pretrained import Resize
from terratrain_tasks.storms.split import TRAIN

LABELS = ("day", "storm", "kind")


def some_images(sensors: Sequence[int], record: Arrays) -> Arrays:
    """So that a small autoencoder does not wait for large images to be read."""
    images = {f"image{sensor}": record[f"image{sensor}"][:, :1] for sensor in sensors}
    return {name: record[name] for name in (*LABELS, "present")} | images


@torch.no_grad()
def encoded(
    representation: Representation | Resize, device: torch.device, record: Arrays
) -> Arrays:
    """With `features{i}` in place of `image{i}`. Held-out events also get the autoencoders'
    `errors`, so that scoring needs no image."""
    arrays = {name: array for name, array in record.items() if not name.startswith("image")}
    errors = []
    for sensor in representation.sensors:
        images = torch.as_tensor(record[f"image{sensor}"], device=device)
        features = representation(sensor, images.flatten(0, 1)).clamp(-6e4, 6e4).half()
        arrays[f"features{sensor}"] = features.unflatten(0, images.shape[:2]).cpu().numpy()
        has_autoencoders = (
            isinstance(representation, Representation) and representation.autoencoders
        )
        if has_autoencoders and record["split"][0] != TRAIN:
            autoencoder, own = representation.autoencoder_of(sensor)  # type: ignore[operator]
            random = SampleRandom(hashed(record["date"], np.arange(len(images)), sensor))
            order = torch.as_tensor(autoencoder.grid.shuffled(random), device=device)
            *guesses, truth = autoencoder(images[:, 0], own, order)
            errors.append([squared_error(guess, truth).cpu().numpy() for guess in guesses])
            if record["pictured"]:
                shown = [int(record["storm"].argmax())]  # a storm, if there is one
                views = autoencoder.views(images[shown, 0], guesses[0][shown], order[shown])
                arrays[f"picture{sensor}"] = views.cpu().numpy()
    return arrays | ({"errors": np.array(errors).transpose(2, 0, 1)} if errors else {})
