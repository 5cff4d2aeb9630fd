from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from terratrain.config.settings import DataSettings
from terratrain_tasks.pinn.settings import PINNModel, PINNSettings

STATES = ("x", "y", "z")
PARAMETERS = ("sigma", "rho", "beta")
MOST_ROWS = 200_000

Parameter = Annotated[float, Field(gt=0, le=1000)]
Coordinate = Annotated[float, Field(ge=-1000, le=1000)]


@dataclass
class SyntheticOrbit:
    """How observations are generated. The network sees only the table that comes of it."""

    sigma: Parameter = 10  # the true Prandtl number
    rho: Parameter = 15  # the true Rayleigh number
    beta: Parameter = 8 / 3  # the true geometric factor
    start: tuple[Coordinate, Coordinate, Coordinate] = (-8, 7, 27)  # x, y and z at t = 0
    duration: Annotated[float, Field(gt=0, le=500)] = 3  # of the orbit, in the equations' time
    count: Annotated[int, Field(gt=0, le=MOST_ROWS)] = 61  # observed times
    noise: NonNegativeFloat = 0  # its deviation, as a share of each state's
    irregular: bool = False  # random times, not even ones
    missing: Annotated[float, Field(ge=0, lt=1)] = 0  # the share of values left out
    seed: NonNegativeInt = 0  # of the noise, the times and the gaps


@dataclass
class LorenzData(DataSettings):
    period: tuple[float, float] | None = None  # type: ignore[assignment]  # the first and last t
    synthetic: SyntheticOrbit = field(default_factory=SyntheticOrbit)  # without a source


@dataclass
class LorenzModel(PINNModel):
    resolution: Annotated[float, Field(ge=0.1, le=20)] = 1  # scales the number of neurons


@dataclass
class LorenzProblem:
    tolerance: PositiveFloat = 0.01  # the largest relative difference from the integrator's fit


@dataclass
class LorenzSettings(PINNSettings):
    data: LorenzData = field(default_factory=LorenzData)
    model: LorenzModel = field(default_factory=LorenzModel)
    problem: LorenzProblem = field(default_factory=LorenzProblem)
