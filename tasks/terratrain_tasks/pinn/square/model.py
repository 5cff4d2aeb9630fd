"""Networks for the flow. Velocities are in units of the inflow."""

import math

import torch
from torch import Tensor, nn

from terratrain_tasks.pinn.derivatives import Fields
from terratrain_tasks.pinn.settings import PINNModel
from terratrain_tasks.pinn.square.settings import SquareProblem

_CORNER_POWER = 2 / 3  # flow that turns through 270 degrees varies as this power of the distance
_MIRRORED_HEIGHTS = 3  # so far along the channel, a disturbance has fallen below 1e-4


class ComplexLinear(nn.Module):
    """Weights are stored as real pairs."""

    def __init__(self, inputs: int, outputs: int, deviation: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(deviation * torch.randn(2, inputs, outputs, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        return values @ torch.complex(*self.weight)


class Stream(nn.Module):
    """The stream function `psi`, in sides of the square, less its learned value on the square.

    It is the imaginary part of a holomorphic MLP of z = x + iy, so for any weights the flow keeps
    its mass and has no vorticity. Mirror images keep it from crossing the walls, and keep the
    inflow and outflow even. It has one value at each point, so it does not circulate. What is left
    to learn is that nothing flows through the square.
    """

    def __init__(self, model: PINNModel, problem: SquareProblem) -> None:
        super().__init__()
        self.problem, width = problem, model.width or 24
        self.first = ComplexLinear(5, width, 0.3)
        self.last = ComplexLinear(width, 1, 0.01)
        self.level = nn.Parameter(torch.zeros((), dtype=torch.float64))
        (left, right), (bottom, top) = problem.edges()
        corners = [[x, y] for x in (left, right) for y in (bottom, top)]
        self.corners = nn.Buffer(torch.tensor(corners, dtype=torch.float64), persistent=False)

    def features(self, z: Tensor) -> Tensor:
        """One that behaves as the flow does at each corner, and one with a pole at the centre.

        They repeat every two heights of the channel, as its reflections do, and their branch cuts
        lie inside the square.
        """
        centre, rate = complex(*self.problem.position), math.pi / 2 / self.problem.channel[1]
        offsets = rate * (torch.view_as_complex(self.corners) - centre)
        pole = 1 / (rate * (z[..., None] - centre)).tanh()
        corners = (offsets.cosh() - offsets.sinh() * pole) ** _CORNER_POWER - 1
        return torch.cat([corners, pole * rate * self.problem.size / 2], -1)

    def forward(self, points: Fields) -> Fields:
        x, y, (length, height) = points["x"], points["y"], self.problem.channel
        reach = math.ceil(_MIRRORED_HEIGHTS * height / length)
        shifts = torch.arange(-reach, reach + 1).to(x)
        signs = 1 - 2 * (shifts % 2)
        mirrored = (shifts + 0.5) * length + signs * (x[:, None] - length / 2)
        z = torch.complex(mirrored, y[:, None].expand_as(mirrored))
        images = self.last(self.first(self.features(torch.stack([z, z.conj()]))).exp())[..., 0].imag
        uniform = (y - self.problem.position[1]) / self.problem.size
        return {"psi": uniform + (images[0] - images[1]) @ signs - self.level}
