from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from terratrain.config.settings import DataSettings, Location, ModelSettings, Settings, Share

Width = Annotated[int, Field(gt=0, multiple_of=8)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[list[str], Field(min_length=1)]


def _absolute_if_folder(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.absolute()) if name != "tiny" and path.is_dir() else name


Checkpoint = Annotated[str, AfterValidator(_absolute_if_folder)]


@dataclass
class StormData(DataSettings):
    sensors: Names | None = None  # by default SEVIR's four, or every image variable of a dataset
    labels: Location | None = None  # a table of events, for a NetCDF or Zarr source
    lead: NonNegativeInt = 0  # minutes from the images that are trained on to the event
    # minutes ahead at which it is scored too
    scored_leads: list[NonNegativeInt] = field(default_factory=lambda: [0, 30, 60, 90, 120])
    log_scaled: list[str] = field(default_factory=lambda: ["vil"])  # seen as log(1 + x)
    keep_incomplete: bool = False  # train on SEVIR's events that lack a sensor
    split: Literal["time", "random"] = "time"  # the latest events test, or random episodes do
    test_share: Share = 0.2  # of the events
    test_from: str | None = None  # a date, in place of the share
    gap_hours: NonNegativeFloat | None = None  # between splits; by default up to 24
    shuffle_labels: bool = False  # a control, which must score no better than chance


@dataclass
class StormModel(ModelSettings):
    """The defaults are the size `tiny`."""

    sensors: Names | None = None  # by default all of data.sensors

    autoencoders: bool = True  # false pools the patches themselves
    autoencoder_content: bool = True  # tell an autoencoder of several sensors which one it sees
    patch: PositiveInt | None = None  # pixels; by default an eighth of the largest image
    # Pixels a side that the autoencoders see as one. Without `patch`, enough for at most 64 a side.
    coarsen: PositiveInt | None = None
    mask_share: Share = 0.75  # of the patches that an autoencoder must rebuild
    encoder_width: Width = 32  # of each autoencoder's encoder
    encoder_layers: PositiveInt = 2  # of each autoencoder's encoder
    decoder_width: Width = 32  # of each autoencoder's decoder
    decoder_layers: PositiveInt = 1  # of each autoencoder's decoder
    autoencoder_steps: NonNegativeInt = 400  # training steps of each autoencoder
    autoencoder_lr: PositiveFloat = 3e-3  # the autoencoders' learning rate

    date: bool = True  # give the classifier vectors for the days of the year
    window: Annotated[int, Field(ge=0, le=182)] = 14  # T, in days before and after
    date_width: PositiveInt = 8  # of a day's vector
    date_steps: NonNegativeInt = 100  # training steps of the days' vectors
    # The share of training events whose date is hidden, or the classifier recalls them by it.
    date_dropout: Dropout = 0.5
    # added to the days' vectors in training, in their own spread
    date_noise: NonNegativeFloat = 0.5

    statistics: bool = True  # add each patch's mean, extremes and roughness to its token
    pool: PositiveInt = 8  # patches a side that are averaged into one of the classifier's tokens
    width: Width = 32  # of the classifier
    layers: PositiveInt = 1  # of the classifier
    content: bool = True  # tell the classifier which sensor, or date, a token is from
    positions: bool = False  # tell the classifier where in the image a token is
    sensor_dropout: Dropout = 0.05  # the chance that training hides a sensor
    # the remedy for storm types with few events
    rare_types: Literal["refit", "adjust", "weights", "none"] = "refit"
    classifier_steps: PositiveInt = 400  # training steps of the classifier
    classifier_lr: PositiveFloat = 3e-3  # the classifier's learning rate
    batch_size: PositiveInt = 32  # events a step, in every stage

    baseline: Literal["resnet", "vit"] | None = None  # in place of the whole method
    # A name on the Hugging Face Hub, a folder, or "tiny" for a small one that is not pretrained.
    resnet: Checkpoint = "tiny"
    vit: Checkpoint = "tiny"  # as for model.resnet
    pretrained_lr: PositiveFloat = 1e-4  # a pretrained baseline's learning rate
    architecture: str | None = None  # the baseline's, as JSON; filled in so that it loads offline


@dataclass
class StormSettings(Settings):
    data: StormData = field(default_factory=StormData)
    model: StormModel = field(default_factory=StormModel)
