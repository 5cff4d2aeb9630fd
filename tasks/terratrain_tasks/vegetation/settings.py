from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from terratrain.config.settings import Count, DataSettings, ModelSettings, Settings


@dataclass
class VegetationData(DataSettings):
    region: tuple[float, float, float, float] | None = None  # west, south, east, north
    red: str | None = None  # with `nir`, the bands that a missing ndvi or kndvi comes from
    nir: str | None = None
    drop_interpolated: bool = False  # take the target's straight-line fills as gaps
    split: Literal["hexagon", "random"] = "hexagon"
    hexagon_level: Annotated[int, Field(ge=0, le=15)] | None = None  # by default to suit the extent
    buffer_km: NonNegativeFloat | None = None  # by default a third of a hexagon's edge
    validation_cells: PositiveInt = 4096  # about the most that are scored


@dataclass
class VegetationModel(ModelSettings):
    """None fits a value to the data."""

    size: Count | None = None  # parameters, as 50000 or 10M: it sets both width and layers
    width: Annotated[int, Field(gt=0, multiple_of=4)] | None = None
    layers: PositiveInt | None = None
    context: Annotated[int, Field(ge=2)] | None = None  # steps
    base_lr: PositiveFloat | None = None  # the learning rate at width 64; other widths follow


@dataclass
class VegetationSettings(Settings):
    data: VegetationData = field(default_factory=VegetationData)
    model: VegetationModel = field(default_factory=VegetationModel)
