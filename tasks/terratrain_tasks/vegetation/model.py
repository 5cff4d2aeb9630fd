"""The forecaster: a causal network predicts each variable's next departure from its normal."""

import torch
from torch import Tensor, nn

from terratrain.errors import UserError, explain
from terratrain.models.network import build_network
from terratrain_tasks.layers.gpt import GPT
from terratrain_tasks.vegetation.series import DOUBT, NORMAL, VALUE, Scales
from terratrain_tasks.vegetation.settings import VegetationModel


class Forecaster(nn.Module):
    """Takes windows series[cell, 3, step, variable] and season[cell, step, 2].

    A window of n + 1 steps gives n forecasts. Of the step to come, a forecast uses the normal
    and the season, which are known beforehand, and never the value.
    """

    anomaly_scale: Tensor

    def __init__(self, model: VegetationModel, context: int, scales: Scales) -> None:
        super().__init__()
        variables = len(scales.mean)
        inputs = 6 * variables + 2
        self.context = context
        self.network = build_network(
            model,
            GPT,
            inputs=inputs,
            outputs=variables,
            width=model.width,
            layers=model.layers,
            context=context,
        )
        if model.network:
            _check_causal(self.network, torch.randn(2, context, inputs), variables)
        scale = torch.tensor(scales.anomaly, dtype=torch.float32)
        self.register_buffer("anomaly_scale", scale, persistent=False)

    def features(self, series: Tensor, season: Tensor) -> tuple[Tensor, Tensor]:
        """The network's input, and the forecast that it corrects."""
        now, coming = series[:, :, :-1], series[:, :, 1:]
        observed = ~now[:, VALUE].isnan()
        value = torch.where(observed, now[:, VALUE], now[:, NORMAL])
        normal = torch.where(now[:, DOUBT] < 1, now[:, NORMAL], value)
        base = torch.where(coming[:, DOUBT] < 1, coming[:, NORMAL], value)
        anomaly, rise = (value - normal) / self.anomaly_scale, (base - normal) / self.anomaly_scale
        parts = [value, anomaly, base, rise, ~observed, coming[:, DOUBT], season[:, 1:]]
        return torch.cat(parts, dim=-1), base

    def forward(self, series: Tensor, season: Tensor) -> Tensor:
        features, base = self.features(series, season)
        return base + self.network(features).float() * self.anomaly_scale

    def roll_out(self, series: Tensor, season: Tensor, horizon: int) -> Tensor:
        """Fill in the values of the last `horizon` steps, each from those before it.

        It goes in stretches, each with a history that leaves it room in the position table.
        Their length is fixed, so a forecast does not depend on how far ahead one asks.
        """
        series, end = series.clone(), series.shape[2]
        stretch = max(1, self.context // 4)
        for first in range(end - horizon, end, stretch):
            start = first - (self.context - stretch + 1)
            memory = (
                self.network.new_memory(self.context) if isinstance(self.network, GPT) else None
            )
            for step in range(first, min(first + stretch, end)):
                window = slice(step - 1 if memory and step > first else start, step + 1)
                features, base = self.features(series[:, :, window], season[:, window])
                output = self.network(features, memory) if memory else self.network(features)
                series[:, VALUE, step] = base[:, -1] + output[:, -1] * self.anomaly_scale
        return series[:, VALUE, -horizon:]


@torch.no_grad()
def _check_causal(network: nn.Module, features: Tensor, outputs: int) -> None:
    """A user's network that looks ahead would score well and forecast nothing."""
    half, wanted = features.shape[1] // 2, (*features.shape[:2], outputs)
    changed = torch.cat([features[:, :half], features[:, half:] + 1], dim=1)
    try:
        before, after = network.eval()(features), network(changed)
    except Exception as error:
        raise UserError(
            f"model.network fails on input {tuple(features.shape)}. {explain(error)}"
        ) from None
    network.train()
    if getattr(before, "shape", None) != wanted:
        raise UserError(f"model.network must give the shape (batch, time, outputs), here {wanted}.")
    if not torch.allclose(before[:, :half], after[:, :half], atol=1e-6):
        raise UserError("model.network sees later steps. Output t may use inputs up to t only.")
