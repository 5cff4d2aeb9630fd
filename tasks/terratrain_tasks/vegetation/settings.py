from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, PositiveInt

from terratrain.config.settings import DataSettings, ModelSettings, Settings


@dataclass
class VegetationData(DataSettings):
    hexagon_level: Annotated[int, Field(ge=0, le=15)] | None = None  # by default to suit the extent
    validation_cells: PositiveInt = 4096  # about the most that are scored


@dataclass
class VegetationModel(ModelSettings):
    width: Annotated[int, Field(gt=0, multiple_of=4)] = 32
    layers: PositiveInt = 2
    context: Annotated[int, Field(ge=2)] | None = None  # steps; by default about two years


@dataclass
class VegetationSettings(Settings):
    data: VegetationData = field(default_factory=VegetationData)
    model: VegetationModel = field(default_factory=VegetationModel)
