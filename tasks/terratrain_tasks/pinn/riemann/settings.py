import math
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, PositiveFloat

from terratrain.errors import UserError
from terratrain_tasks.pinn.settings import PINNSettings

State = tuple[float, ...]  # density, velocity, pressure
FIELDS = ("density", "velocity", "pressure")
JUMP = 0.5  # where the two states meet at the start


@dataclass
class RiemannProblem:
    left: State = (1.0, -2.0, 0.4)  # density, velocity and pressure left of the jump
    right: State = (1.0, 2.0, 0.4)  # the same on its right
    time: PositiveFloat = 0.15  # at which the solution ends
    gamma: Annotated[float, Field(gt=1, le=3)] = 1.4  # the gas's ratio of specific heats
    tolerance: PositiveFloat = 0.01  # the largest relative error that passes the check

    def sound_speeds(self) -> list[float]:
        return [math.sqrt(self.gamma * p / rho) for rho, _, p in (self.left, self.right)]

    def check(self) -> None:
        advice = "Write a state as [density,velocity,pressure]."
        for side, state in (("left", self.left), ("right", self.right)):
            if len(state) != len(FIELDS):
                raise UserError(f"problem.{side} needs 3 numbers, and has {len(state)}. {advice}")
            for name, value in (("density", state[0]), ("pressure", state[2])):
                if value <= 0:
                    raise UserError(
                        f"The {name} in problem.{side} is {value:g}, and must be positive. {advice}"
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
