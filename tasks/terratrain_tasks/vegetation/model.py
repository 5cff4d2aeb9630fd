"""The forecaster. A causal network reads the past, and a small decoder forecasts any lead from it.

Tensors are [cell, step, channel]. Those about later steps have an axis of leads after the cells.
"""

from collections.abc import Sequence
from itertools import accumulate
from urllib.parse import quote

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, softplus

from terratrain.errors import UserError, explain
from terratrain.models.network import build_network
from terratrain_tasks.layers.gpt import GPT
from terratrain_tasks.vegetation.series import BENDS, DOUBTS, NORMALS, SEASON, Scales
from terratrain_tasks.vegetation.settings import VegetationModel

LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
BASE_WIDTH = 64
LOW, MEDIAN, HIGH = map(LEVELS.index, (0.1, 0.5, 0.9))
_LEAST_DOUBT = 1 / 4  # or it would count the years, and the network would learn each by heart
_READ, _CALENDAR, _AHEAD, _GATES = 5, 4, 10, 4  # numbers of features; see where each is made


class Driver(nn.Module):
    """One driver's weights. They go by its name, so a fine-tuned model keeps those it shares."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.read = nn.Parameter(torch.zeros(width, _READ))
        self.write = nn.Parameter(torch.zeros(1, width))


class Forecaster(nn.Module):
    anomaly_scale: Tensor

    def __init__(
        self, model: VegetationModel, drivers: Sequence[str], scales: Scales, longest_lead: int
    ) -> None:
        super().__init__()
        assert model.width and model.context
        width, self.context, self.longest_lead = model.width, model.context, longest_lead
        # The learning rate falls as 1 / sqrt(width). With this gain on the way in and out, each
        # layer then changes its output at the same pace at any width, as in muP.
        self.gain = (width / BASE_WIDTH) ** 0.5
        self.read = nn.Linear(_CALENDAR + _READ, width)
        sizes = {"width": width, "layers": model.layers, "context": model.context}
        own = {"inputs": width, "outputs": width} if model.network else {}
        self.network = build_network(model, GPT, **sizes, **own)
        if model.network:
            _check_causal(self.network, torch.randn(2, self.context, width))
        self.read_ahead = nn.Parameter(torch.empty(width, _AHEAD))
        self.write = nn.Linear(width, _GATES + len(LEVELS))
        names = (f"of_{quote(name, safe='').replace('.', '%2E')}" for name in drivers)
        self.drivers = nn.ModuleDict({name: Driver(width) for name in names})
        for weight in (self.read.weight, self.read_ahead):
            nn.init.normal_(weight, std=0.5 / weight.shape[1] ** 0.5 / self.gain)
        for weight in (self.read.bias, self.write.weight, self.write.bias):
            nn.init.zeros_(weight)
        scale = torch.tensor(scales.anomaly, dtype=torch.float32)
        self.register_buffer("anomaly_scale", scale, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.anomaly_scale.device

    def _of_drivers(self, way: str) -> list[Tensor]:
        return [getattr(driver, way) for driver in self.drivers.values()]

    def forward(
        self, values: Tensor, outlook: Tensor, memory: list | None = None, last: bool = False
    ) -> Tensor:
        """What each step, or the `last`, knows as an origin: normals, values and a state."""
        values, outlook = channels_first(values), channels_first(outlook)
        missing, scale = values.isnan(), self.anomaly_scale[:, None, None]
        value = torch.where(missing, outlook[NORMALS], values)
        normal = torch.where(outlook[DOUBTS] < 1, outlook[NORMALS], value)
        anomaly = (value - normal) / scale
        doubt = outlook[DOUBTS].clamp(min=_LEAST_DOUBT)
        each = torch.stack([value, anomaly, anomaly.tanh(), missing.to(value), doubt], dim=1)
        features = torch.cat([outlook[SEASON], outlook[BENDS] / scale[0], each.flatten(0, 1)])
        weight = torch.cat([self.read.weight, *self._of_drivers("read")], dim=1)
        x = linear(features.flatten(1).T, weight * self.gain, self.read.bias * self.gain)
        x, known = x.unflatten(0, value.shape[1:]), torch.cat([normal, value]).movedim(0, -1)
        state = self.network(x, memory, last) if type(self.network) is GPT else self.network(x)
        return torch.cat([part[:, -1:] if last else part for part in (known, state)], dim=-1)

    def decode(self, origins: Tensor, ahead: Tensor, leads: Tensor) -> tuple[Tensor, Tensor]:
        """Each variable's mean, and how far the target's quantiles lie from its mean.

        `ahead` is the outlook of the steps to forecast, and `leads` is [cell or 1, lead].
        """
        count, scale = len(self.anomaly_scale), self.anomaly_scale[0]
        known, state = origins[:, None].split([2 * count, self.write.in_features], dim=-1)
        (normal, value), ahead = channels_first(known.detach()).chunk(2), channels_first(ahead)
        base = torch.where(ahead[DOUBTS] < 1, ahead[NORMALS], value)
        target, bends = base[:1], ahead[BENDS] / scale
        lead = leads.clamp(max=self.longest_lead)[..., None].float()
        nearness = torch.stack([1 / lead, (-lead / 6).exp(), lead.log() / 3])
        rise = ((target - normal[:1]) / scale).asinh()
        doubt = ahead[DOUBTS][:1].clamp(min=_LEAST_DOUBT)
        shape = target.shape[1:]
        parts = [ahead[SEASON], bends, doubt, target, rise, nearness.expand(-1, *shape)]
        later = linear(torch.cat(parts).flatten(1).T, self.read_ahead * self.gain)
        hidden = gelu(state + later.unflatten(0, shape)).flatten(0, -2)
        weight = torch.cat([self.write.weight, *self._of_drivers("write")])
        output = (weight / self.gain @ hidden.T).float()
        own, drivers = output.unflatten(1, shape).split([len(self.write.bias), count - 1])
        gates, steps = (own + self.write.bias[:, None, None, None]).split([_GATES, len(LEVELS)])
        # Gates on the last anomaly and on the bends put the usual baselines one weight away.
        last = ((value[:1] - normal[:1]) / scale).expand_as(target)
        departure = (gates * torch.cat([torch.ones_like(last), last, bends])).sum(0, True)
        mean = base + torch.cat([departure, drivers]) * self.anomaly_scale[:, None, None, None]
        return mean.movedim(0, -1), (_ordered(steps) * scale).movedim(0, -1)


def channels_first(tensor: Tensor) -> Tensor:
    """On a CPU, arithmetic on a few channels is several times faster with each in one piece."""
    return tensor.movedim(-1, 0).contiguous()


def _ordered(steps: Tensor) -> Tensor:
    """A median, and positive steps outwards from it, so that quantiles never cross."""
    rows = steps.unbind()
    gaps = [softplus(row) * 0.6 for row in rows[:MEDIAN] + rows[MEDIAN + 1 :]]
    below = list(accumulate(gaps[:MEDIAN], torch.sub, initial=rows[MEDIAN]))
    above = list(accumulate(gaps[MEDIAN:], torch.add, initial=rows[MEDIAN]))
    return torch.stack(below[::-1] + above[1:])


@torch.no_grad()
def _check_causal(network: nn.Module, features: Tensor) -> None:
    """A user's network that looks ahead would score well and forecast nothing."""
    half, wanted = features.shape[1] // 2, tuple(features.shape)
    changed = torch.cat([features[:, :half], -features[:, half:]], dim=1)
    try:
        before, after = network.eval()(features), network(changed)
    except Exception as error:
        raise UserError(f"model.network fails on input {wanted}. {explain(error)}") from None
    network.train()
    if getattr(before, "shape", None) != wanted:
        raise UserError(f"model.network must give the shape (batch, time, outputs), here {wanted}.")
    if not torch.allclose(before[:, :half], after[:, :half], atol=1e-6):
        raise UserError("model.network sees later steps. Output t may use inputs up to t only.")
