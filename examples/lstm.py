"""An LSTM in place of the vegetation task's GPT:

terratrain train vegetation data.source=cube.nc model.network=examples/lstm.py
"""

from torch import Tensor, nn


class LSTM(nn.Module):
    """(batch, time, inputs) to (batch, time, outputs). Output t must see inputs up to t only."""

    def __init__(self, inputs: int, outputs: int, width: int, layers: int) -> None:
        super().__init__()
        self.recurrent = nn.LSTM(inputs, width, layers, batch_first=True)
        self.head = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.recurrent(features)[0])
