from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from terratrain.config.settings import Count, DataSettings, ModelSettings, Settings


def _absolute(text: str) -> str:
    return str(Path(text).expanduser().absolute()) if "." in text and "://" not in text else text


Map = Annotated[str, AfterValidator(_absolute)]  # a variable of the source, FILE or FILE:VARIABLE


@dataclass
class VegetationData(DataSettings):
    region: tuple[float, float, float, float] | None = None  # west, south, east, north
    red: str | None = None  # with `nir`, the bands that a missing ndvi or kndvi comes from
    nir: str | None = None  # the near-infrared band
    static: list[Map] = field(default_factory=list)  # maps such as elevation or land cover
    quality: str | None = None  # a variable of flags: the target is a gap where they are not good
    quality_keep: list[float] | None = None  # its good values; by default those flagged "good"
    drop_interpolated: bool = False  # take the target's straight-line fills as gaps
    split: Literal["hexagon", "random"] = "hexagon"  # hold out whole hexagons, or single cells
    split_mask: Map | None = None  # your own split: 0 trains, 1 validates, the rest is unused
    hexagon_level: Annotated[int, Field(ge=0, le=15)] | None = None  # by default to suit the extent
    buffer_km: NonNegativeFloat | None = None  # by default a third of a hexagon's edge
    validation_cells: PositiveInt = 4096  # about the most that are scored


@dataclass
class VegetationModel(ModelSettings):
    """None fits a value to the data."""

    size: Count | None = None  # parameters, as 50000 or 10M: it sets both width and layers
    width: Annotated[int, Field(gt=0, multiple_of=4)] | None = None  # of each layer
    layers: PositiveInt | None = None  # transformer blocks
    context: Annotated[int, Field(ge=2)] | None = None  # the steps that it looks back
    base_lr: PositiveFloat | None = None  # the learning rate at width 64; other widths follow


@dataclass
class VegetationSettings(Settings):
    data: VegetationData = field(default_factory=VegetationData)
    model: VegetationModel = field(default_factory=VegetationModel)
