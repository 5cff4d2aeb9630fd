import math
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, PositiveFloat

from terratrain.errors import UserError
from terratrain_tasks.pinn.settings import PINNSettings

State = tuple[float, float, float]
FIELDS = ("density", "velocity", "pressure")
JUMP = 0.5  # where the two states meet at the start


@dataclass
class RiemannProblem:
    left: State = (1.0, -2.0, 0.4)  # density, velocity, pressure
    right: State = (1.0, 2.0, 0.4)
    time: PositiveFloat = 0.15
    gamma: Annotated[float, Field(gt=1, le=3)] = 1.4
    tolerance: PositiveFloat = 0.01  # the largest relative error that passes the check

    def sound_speeds(self) -> list[float]:
        return [math.sqrt(self.gamma * p / rho) for rho, _, p in (self.left, self.right)]

    def check(self) -> None:
        for side, (density, _, pressure) in (("left", self.left), ("right", self.right)):
            for name, value in (("density", density), ("pressure", pressure)):
                if value <= 0:
                    raise UserError(
                        f"The {name} in problem.{side} is {value:g}, and must be positive. "
                        "Write a state as [density,velocity,pressure]."
                    )
        parting = self.right[1] - self.left[1]
        limit = 2 * sum(self.sound_speeds()) / (self.gamma - 1)
        if parting >= limit:
            raise UserError(
                f"These states open a vacuum: they part at {parting:g}, and the gas can follow "
                f"only below {limit:.4g}. Lower the difference in velocity, or raise the pressures."
            )


@dataclass
class RiemannSettings(PINNSettings):
    problem: RiemannProblem = field(default_factory=RiemannProblem)
