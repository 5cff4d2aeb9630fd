from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from terratrain.config.settings import DataSettings, ModelSettings, Settings

MOST_CLASSES = 64

Level = Annotated[int, Field(ge=0, le=16)]
Classes = PositiveInt | Literal["auto"]
Scanned = Annotated[int, Field(ge=2, le=MOST_CLASSES)]


@dataclass
class BiomeData(DataSettings):
    compare_period: tuple[int | str, int | str] | None = None  # later years, to map the shift to
    region: tuple[float, float, float, float] | None = None  # west, south, east, north
    space_wavelet: str = "haar"  # a name in PyWavelets
    time_wavelet: str = "db2"  # a name in PyWavelets
    space_level: Level | None = None  # by default 1 on a grid, and 0 for stations
    time_level: Level | None = None  # by default, a coefficient spans up to a month
    epsilon: Annotated[int, Field(ge=0, le=100)] = 0  # cells of filled border that count too
    sqrt: list[str] = field(default_factory=list)  # variables to cluster by their square root
    align_hemispheres: bool | None = None  # by default, unless the data only straddles the tropics
    units: dict[str, str] = field(default_factory=dict)  # by variable, in place of the file's
    koppen: bool = True  # where there is precipitation and air temperature


@dataclass
class BiomeModel(ModelSettings):
    # classes, for all variables or for each; by default the paper's, or else auto
    k: Classes | list[Classes] | None = None
    scan: tuple[Scanned, Scanned] | None = (2, 8)  # the first and last k that are scored
    sample: Annotated[int, Field(ge=16, le=8192)] = 1024  # coarse cells, for starts and refits
    tries: Annotated[int, Field(ge=1, le=10_000)] = 200  # k-means++ draws on the sample, for a k
    starts: Annotated[int, Field(ge=1, le=100)] = 3  # of those, the most that go on to all cells
    # k-means stops once centres move less, as in scikit-learn
    tolerance: Annotated[float, Field(ge=0, le=1)] = 1e-4
    draws: Annotated[int, Field(ge=19, le=999)] = 99  # refits to years dealt at random
    block_years: PositiveInt | None = None  # dealt together; by default from their correlation
    alpha: Annotated[float, Field(ge=0.002, le=0.2)] = 0.05  # the chance of any false call


@dataclass
class BiomeSettings(Settings):
    data: BiomeData = field(default_factory=BiomeData)
    model: BiomeModel = field(default_factory=BiomeModel)


@dataclass
class PredictOptions:
    period: tuple[int | str, int | str] | None
    space_level: Annotated[int, Field(ge=0, le=8)] | None
    fitted: bool
