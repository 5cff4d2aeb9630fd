from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from terratrain.config.settings import ModelSettings, Settings


@dataclass
class PINNModel(ModelSettings):
    """None leaves a value to the task."""

    form: Literal["tailored", "plain"] = "tailored"  # plain: one MLP from coordinates to fields
    method: Literal["levenberg-marquardt", "lbfgs", "adam"] = "levenberg-marquardt"  # the optimizer
    width: Annotated[int, Field(gt=0, le=1024)] | None = None  # neurons in a hidden layer
    layers: Annotated[int, Field(gt=0, le=32)] | None = None  # hidden layers of an MLP
    activation: Literal["tanh", "sine"] = "tanh"  # of an MLP's hidden layers
    points: Annotated[int, Field(ge=8, le=10_000_000)] | None = None  # collocation points


@dataclass
class PINNSettings(Settings):
    model: PINNModel = field(default_factory=PINNModel)
