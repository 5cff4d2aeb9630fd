from dataclasses import dataclass, field

import numpy as np
from pydantic import PositiveFloat

from terratrain.errors import UserError
from terratrain_tasks.pinn.settings import PINNSettings

_LEAST_GAP = 0.01  # between the square and the channel's edges, as a share of its side
_LEAST_SIZE = 1e-4  # as a share of the channel's longer side
_TALLEST = 10  # channel, in its lengths


@dataclass
class SquareProblem:
    """The channel runs along x, from the origin."""

    position: tuple[float, float] = (0.23, 0.15)  # of the square's centre
    size: PositiveFloat = 0.06  # the square's side
    inflow: PositiveFloat = 0.1  # the speed of the undisturbed stream
    channel: tuple[PositiveFloat, PositiveFloat] = (1.0, 0.3)  # length and height
    density: PositiveFloat = 1.225  # of the fluid
    pressure: PositiveFloat = 10.0  # of the undisturbed stream
    tolerance: PositiveFloat = 0.05  # the largest relative error that passes the check

    def edges(self) -> list[tuple[float, float]]:
        """The square's, in x and in y."""
        return [(middle - self.size / 2, middle + self.size / 2) for middle in self.position]

    def is_solid(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The faces themselves belong to the fluid."""
        distance = np.maximum(np.abs(x - self.position[0]), np.abs(y - self.position[1]))
        return distance < self.size / 2 * (1 - 1e-5)

    def corner_distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """To the nearest, in sides."""
        across, up = (
            np.abs(v - middle) / self.size for v, middle in zip((x, y), self.position, strict=True)
        )
        return np.hypot(across - 0.5, up - 0.5)

    def check(self) -> None:
        for axis, (low, high), extent in zip("xy", self.edges(), self.channel, strict=True):
            gap = min(low, extent - high)
            if gap < _LEAST_GAP * self.size:
                trouble = "is outside" if gap < 0 else "all but touches the edge of"
                raise UserError(
                    f"The square {trouble} the channel: it spans {axis} from {low:g} to {high:g}, "
                    f"and the channel from 0 to {extent:g}. Move its centre with "
                    "problem.position=[x,y], or lower problem.size."
                )
        if self.channel[1] > _TALLEST * self.channel[0]:
            raise UserError(
                f"The channel is over {_TALLEST} times as high as it is long. "
                "Write it as problem.channel=[length,height]."
            )
        if self.size < (least := _LEAST_SIZE * max(self.channel)):
            raise UserError(f"The square is too small. Raise problem.size to {least:g} or more.")


@dataclass
class SquareSettings(PINNSettings):
    problem: SquareProblem = field(default_factory=SquareProblem)
