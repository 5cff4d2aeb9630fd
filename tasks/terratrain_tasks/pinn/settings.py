from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from terratrain.config.settings import ModelSettings, Settings


@dataclass
class PINNModel(ModelSettings):
    """None leaves a value to the task."""

    form: Literal["tailored", "plain"] = "tailored"  # plain: one MLP from coordinates to fields
    method: Literal["levenberg-marquardt", "lbfgs", "adam"] = "levenberg-marquardt"
    width: Annotated[int, Field(gt=0, le=1024)] | None = None
    layers: Annotated[int, Field(gt=0, le=32)] | None = None  # hidden ones, of an MLP
    activation: Literal["tanh", "sine"] = "tanh"
    points: Annotated[int, Field(ge=8, le=10_000_000)] | None = None  # for collocation


@dataclass
class PINNSettings(Settings):
    model: PINNModel = field(default_factory=PINNModel)
