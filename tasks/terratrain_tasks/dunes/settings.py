from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from terratrain.config.settings import DataSettings, ModelSettings, Settings, TrainerSettings


@dataclass
class DuneData(DataSettings):
    """Lengths are in metres."""

    # "zero" if heights are of sand alone. By default a `ground` variable, or what the data suggest.
    ground: Literal["auto", "zero", "estimate"] = "auto"
    dune_width: PositiveFloat = 60  # wider relief is taken for ground
    cover: PositiveFloat = 1  # the depth of sand that counts as cover
    cell_size: PositiveFloat | None = None  # for files that do not say
    frame_days: PositiveFloat | None = None  # from one ALTI file to the next
    rerun: Literal["first", "last"] | None = None  # which of an ALTI file's stacked frames to take

    horizon: str = "365D"  # at which runs are scored
    origins: PositiveInt | None = None  # scored forecasts of each sequence; by default up to 6
    first_origin: NonNegativeFloat = 0  # days into a sequence, at least


@dataclass
class DuneModel(ModelSettings):
    """None fits a value to the data and the hardware."""

    kind: Literal["flow", "gan", "automaton"] = "flow"
    width: Annotated[int, Field(gt=0, le=1024, multiple_of=2)] | None = None  # channels
    interval: PositiveFloat | None = None  # days between the frames that it reads
    cell_size: PositiveFloat | None = None  # metres
    history: Annotated[int, Field(ge=2, le=16)] = 4  # frames; the automaton reads one

    reach: PositiveFloat | None = None  # flow: the cells that dunes travel in one pass
    tallest: PositiveFloat | None = None  # gan, automaton: metres of sand that fill their range
    adversarial: NonNegativeFloat = 0.05  # gan: the weights of its loss's terms
    gradient_difference: NonNegativeFloat = 1
    power: Literal[1, 2] = 2
    variant: Annotated[int, Field(ge=1, le=6)] = 1  # automaton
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
