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
    scored_leads: list[NonNegativeInt] = field(default_factory=lambda: [0, 30, 60, 90, 120])
    log_scaled: list[str] = field(default_factory=lambda: ["vil"])  # seen as log(1 + x)
    keep_incomplete: bool = False  # train on SEVIR's events that lack a sensor
    split: Literal["time", "random"] = "time"
    test_share: Share = 0.2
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
    mask_share: Share = 0.75
    encoder_width: Width = 32
    encoder_layers: PositiveInt = 2
    decoder_width: Width = 32
    decoder_layers: PositiveInt = 1
    autoencoder_steps: NonNegativeInt = 400  # of each
    autoencoder_lr: PositiveFloat = 3e-3

    date: bool = True
    window: Annotated[int, Field(ge=0, le=182)] = 14  # T, in days before and after
    date_width: PositiveInt = 8
    date_steps: NonNegativeInt = 100
    # Without these two, the classifier recalls its training events by their day of the year.
    date_dropout: Dropout = 0.5
    date_noise: NonNegativeFloat = 0.5  # in the vectors' own spread

    statistics: bool = True  # add each patch's mean, extremes and roughness to its token
    pool: PositiveInt = 8  # patches a side
    width: Width = 32
    layers: PositiveInt = 1
    content: bool = True  # tell the classifier which sensor, or date, a token is from
    positions: bool = False
    sensor_dropout: Dropout = 0.05
    rare_types: Literal["refit", "adjust", "weights", "none"] = "refit"
    classifier_steps: PositiveInt = 400
    classifier_lr: PositiveFloat = 3e-3
    batch_size: PositiveInt = 32

    baseline: Literal["resnet", "vit"] | None = None  # in place of the whole method
    # A name on the Hugging Face Hub, a folder, or "tiny" for a small one that is not pretrained.
    resnet: Checkpoint = "tiny"
    vit: Checkpoint = "tiny"
    pretrained_lr: PositiveFloat = 1e-4
    architecture: str | None = None  # the baseline's, as JSON; filled in so that it loads offline


@dataclass
class StormSettings(Settings):
    data: StormData = field(default_factory=StormData)
    model: StormModel = field(default_factory=StormModel)
