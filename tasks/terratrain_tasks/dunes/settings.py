from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from terratrain.config.settings import DataSettings, ModelSettings, Settings, TrainerSettings


@dataclass
class DuneData(DataSettings):
    """Lengths are in metres."""

    # "zero" if heights are of sand alone. By default a `ground` variable, or what the data suggest.
    ground: Literal["auto", "zero", "estimate"] = "auto"
    dune_width: PositiveFloat = 60  # metres; wider relief is taken for ground
    cover: PositiveFloat = 1  # the depth of sand that counts as cover, in metres
    cell_size: PositiveFloat | None = None  # metres, for files that do not say
    frame_days: PositiveFloat | None = None  # from one ALTI file to the next
    rerun: Literal["first", "last"] | None = None  # which of an ALTI file's stacked frames to take

    horizon: str = "365D"  # how far ahead runs are scored
    origins: PositiveInt | None = None  # scored forecasts of each sequence; by default up to 6
    # the fewest days into a sequence at which a scored forecast starts
    first_origin: NonNegativeFloat = 0


@dataclass
class DuneModel(ModelSettings):
    """None fits a value to the data and the hardware."""

    # a U-Net that moves sand, or one of two published models
    kind: Literal["flow", "gan", "automaton"] = "flow"
    width: Annotated[int, Field(gt=0, le=1024, multiple_of=2)] | None = None  # channels
    interval: PositiveFloat | None = None  # days between the frames that it reads
    cell_size: PositiveFloat | None = None  # metres, of the cells that it reads
    history: Annotated[int, Field(ge=2, le=16)] = 4  # frames; the automaton reads one

    reach: PositiveFloat | None = None  # flow: the cells that dunes travel in one pass
    tallest: PositiveFloat | None = None  # gan, automaton: metres of sand that fill their range
    adversarial: NonNegativeFloat = 0.05  # gan: the weight of its adversarial loss
    gradient_difference: NonNegativeFloat = 1  # gan: the weight of its loss on slopes
    power: Literal[1, 2] = 2  # gan: the power of its loss on heights
    variant: Annotated[int, Field(ge=1, le=6)] = (
        1  # automaton: which published one; 4 to 6 add noise
    )
    layers: Annotated[int, Field(ge=1, le=32)] = 3  # automaton: 1 x 1 convolutions


@dataclass
class DuneSettings(Settings):
    data: DuneData = field(default_factory=DuneData)
    model: DuneModel = field(default_factory=DuneModel)
    trainer: TrainerSettings = field(default_factory=lambda: TrainerSettings(cooldown=0.9))


@dataclass
class PredictOptions:
    maps: Annotated[int, Field(ge=1, le=1000)] | None = None  # evenly spaced up to the horizon
    history: Annotated[int, Field(ge=2, le=16)] | None = None
    cover: PositiveFloat | None = None
    ground: Literal["auto", "zero", "estimate"] | None = None
    frame_days: PositiveFloat | None = None
