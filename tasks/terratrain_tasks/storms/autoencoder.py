"""The masked autoencoder of He et al. (2021), for the sensors that share one image size."""

import torch
from torch import Tensor, nn

from terratrain_tasks.storms.grid import Grid
from terratrain_tasks.storms.settings import StormModel
from terratrain_tasks.storms.transformer import Transformer, learned, sine_cosine

_LEAST_SPREAD = 1e-3  # as a share of the training split's; about float16's resolution


class Encoder(nn.Module):
    positions: Tensor

    def __init__(self, grid: Grid, sensors: int, model: StormModel) -> None:
        super().__init__()
        width = model.encoder_width
        self.embed = nn.Linear(grid.patch**2, width)
        self.transformer = Transformer(width, model.encoder_layers)
        self.register_buffer("positions", sine_cosine(grid.rows, grid.columns, width), False)
        content = learned(sensors, width)  # drawn in any case, so that ablations start alike
        self.content = content if sensors > 1 and model.autoencoder_content else None

    def forward(self, patches: Tensor, sensor: int, places: Tensor | None = None) -> Tensor:
        """`sensor` numbers the images' among this encoder's. `places` are the patches' own."""
        x = self.embed(patches.nan_to_num())
        x = x + (self.positions if places is None else self.positions[places])
        return self.transformer(x if self.content is None else x + self.content[sensor])


class Decoder(nn.Module):
    positions: Tensor

    def __init__(self, grid: Grid, model: StormModel) -> None:
        super().__init__()
        width = model.decoder_width
        self.embed, self.mask_token = nn.Linear(model.encoder_width, width), learned(width)
        self.transformer = Transformer(width, model.decoder_layers)
        self.pixels = nn.Linear(width, grid.patch**2)
        nn.init.zeros_(self.pixels.weight)
        nn.init.zeros_(self.pixels.bias)
        self.register_buffer("positions", sine_cosine(grid.rows, grid.columns, width), False)
        self.contrast = nn.Linear(1, model.encoder_width)

    def forward(self, encoded: Tensor, spread: Tensor, order: Tensor) -> Tensor:
        """It is told the visible patches' `spread`: to the encoder, all faint scenes look alike."""
        encoded = encoded + self.contrast((spread + _LEAST_SPREAD).log() / 3)  # from -2.3 to 1
        visible = encoded.shape[1]
        masks = self.mask_token.expand(len(order), order.shape[1] - visible, -1)
        x = torch.cat([self.embed(encoded), masks], dim=1) + self.positions[order]
        return self.pixels(self.transformer(x, wanted=slice(visible, None)))


class Autoencoder(nn.Module):
    def __init__(self, grid: Grid, sensors: int, model: StormModel) -> None:
        super().__init__()
        self.grid = grid
        self.visible = min(max(round(grid.count * (1 - model.mask_share)), 1), grid.count - 1)
        self.encoder, self.decoder = Encoder(grid, sensors, model), Decoder(grid, model)

    def forward(self, images: Tensor, sensor: int, order: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The hidden patches: rebuilt, guessed as the mean of the visible ones, and true.

        `order` shuffles each image's patches, and the first are the visible ones. The decoder
        works in units of their mean and spread, which suits an empty sky as well as a storm.
        """
        patches = self.grid.patches(images).take_along_dim(order[..., None], dim=1)
        seen, hidden = patches[:, : self.visible], patches[:, self.visible :]
        mean, spread = _mean_and_spread(seen)
        encoded = self.encoder(seen, sensor, order[:, : self.visible])
        return mean + spread * self.decoder(encoded, spread, order), mean, hidden

    def loss(self, images: Tensor, sensor: int, order: Tensor) -> Tensor:
        """Relative to the image's variance, so that a calm scene counts as much as a storm."""
        rebuilt, _, truth = self(images, sensor, order)
        _, spread = _mean_and_spread(self.grid.coarsened(images).float())
        return squared_error(rebuilt, truth) / (spread.flatten().square() + _LEAST_SPREAD**2)

    def views(self, image: Tensor, rebuilt: Tensor, order: Tensor) -> Tensor:
        """Of a batch of one: the visible patches, those with the rebuilt ones, and the truth."""
        patches = self.grid.patches(image).repeat(3, 1, 1)
        hidden = order[0, self.visible :]
        patches[0, hidden], patches[1, hidden] = torch.nan, rebuilt[0]
        return self.grid.images(patches)


def _mean_and_spread(pixels: Tensor) -> tuple[Tensor, Tensor]:
    mean = pixels.nanmean((1, 2), keepdim=True).nan_to_num()
    return mean, (pixels - mean).square().nanmean((1, 2), keepdim=True).nan_to_num().sqrt()


def squared_error(guess: Tensor, truth: Tensor) -> Tensor:
    """Each image's mean over the pixels that are not missing."""
    known = ~truth.isnan()
    squares = ((guess - truth.nan_to_num()) * known).square()
    return squares.sum((1, 2)) / known.sum((1, 2)).clamp(min=1)
