"""Networks from time to the states. Each also gives the parameters, which train with it."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from terratrain.errors import UserError
from terratrain_tasks.pinn.derivatives import Fields
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS, STATES, LorenzModel
from terratrain_tasks.pinn.model import Plain

_PARAMETER_UNIT = 10
_SPACING = 0.35  # between neurons, in units of the time in which the states turn by a radian
_SLOWEST_RATE = 20
_FEWEST_NEURONS, _MOST_NEURONS = 60, 40_000
_WIDTH, _REACH = 1.5, 8  # in spacings: beyond its reach, a neuron is below 1e-12
_CROWD = 8  # more neurons near the start, where the states may fall quickly onto the attractor


class Scales:
    """From the observations alone."""

    def __init__(self, facts: dict[str, Any]) -> None:
        lowest, highest = np.array(facts["lowest"]), np.array(facts["highest"])
        self.first, self.last = facts["first"], facts["last"]
        self.middle = ((lowest + highest) / 2).tolist()
        self.size = float((highest - lowest).max() / 2)
        # y and z turn about each other at the rate x, and y's and z's ranges hint at x's.
        largest = np.maximum(-lowest, highest)
        self.rate = float(max(largest[0], 0.75 * largest[1], 0.9 * self.size, _SLOWEST_RATE))


def _first_guesses() -> nn.Parameter:
    return nn.Parameter(torch.full((3,), 1 / _PARAMETER_UNIT, dtype=torch.float64))


class PlainOrbit(nn.Module):
    def __init__(self, model: LorenzModel, scales: Scales) -> None:
        super().__init__()
        self.scales = scales
        self.states = Plain(model, {"t": (scales.first, scales.last)}, STATES)
        self.constants = _first_guesses()

    def forward(self, points: Fields) -> Fields:
        pairs = zip(self.states(points).items(), self.scales.middle, strict=True)
        states = {name: middle + self.scales.size * value for (name, value), middle in pairs}
        constants = (_PARAMETER_UNIT * self.constants)[:, None].expand(3, len(points["t"]))
        return states | dict(zip(PARAMETERS, constants, strict=True))


class RadialOrbit(nn.Module):
    """One hidden layer of Gaussian neurons, side by side in time.

    A point reaches only a few, so an error at one time does not spread to others, however chaotic
    the orbit, and the work grows in proportion to the duration.
    """

    def __init__(self, model: LorenzModel, scales: Scales) -> None:
        super().__init__()
        self.scales, duration = scales, scales.last - scales.first
        self.spacing = min(_SPACING / scales.rate, duration / _FEWEST_NEURONS) / model.resolution
        self.span = duration / self.spacing + _CROWD * math.log1p(duration / self.spacing / 4)
        if self.span > _MOST_NEURONS:
            raise UserError(
                f"The series lasts {duration:g}, and with states of this size the limit is "
                f"{_MOST_NEURONS * self.spacing:.3g}. Check that t, x, y and z are in the "
                "equations' own units, or choose a part with data.period=[first,last]."
            )
        neurons = math.ceil(self.span) + 2 * _REACH + 1
        self.weights = nn.Parameter(0.01 * torch.randn(neurons, 3, dtype=torch.float64))
        self.constants = _first_guesses()

    def place(self, t: Tensor) -> Tensor:
        """Time, counted in neurons."""
        spacings = (t - self.scales.first) / self.spacing
        return spacings + _CROWD * (spacings / 4).log1p()

    def near(self, t: Tensor) -> Tensor:
        """The neurons within reach of each time."""
        nearest = self.place(t.detach()).round().clamp(0, math.ceil(self.span)).long()
        return nearest[:, None] + torch.arange(2 * _REACH + 1, device=t.device)

    def own_weights(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """For each time, the weights that matter there, and their places among all weights."""
        everything = parameters_to_vector(self.parameters())
        three = torch.arange(3, device=t.device)
        neurons = (3 * self.near(t)[..., None] + three).flatten(1)
        places = torch.cat([neurons, (self.weights.numel() + three).expand(len(t), 3)], 1)
        return everything[places], places

    def forward(self, points: Fields) -> Fields:
        t = points["t"]
        own = points["own_weights"] if "own_weights" in points else self.own_weights(t)[0]
        distances = (self.place(t)[:, None] + _REACH - self.near(t)) / _WIDTH
        hidden = self.scales.size * (-distances.square()).exp()
        states = (hidden[..., None] * own[:, :-3].unflatten(1, (-1, 3))).sum(1)
        states = states + states.new_tensor(self.scales.middle)
        return dict(
            zip(STATES + PARAMETERS, [*states.T, *(_PARAMETER_UNIT * own[:, -3:]).T], strict=True)
        )

    def times(self, count: int | None) -> np.ndarray:
        """As closely spaced as the neurons, and more so at both ends."""
        fine = np.linspace(self.scales.first, self.scales.last, 20 * math.ceil(self.span))
        places = self.place(torch.from_numpy(fine)).numpy()
        ends = np.array([0.06, 0.15, 0.3, 0.7])
        wanted = np.r_[
            np.linspace(0, self.span, count or round(1.5 * self.span)), ends, self.span - ends
        ]
        return np.interp(np.sort(wanted), places, fine)
