"""The published noise model: the gated PixelCNN of van den Oord et al. (2016), 5 layers of kernel 5."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.config import NoiseConfig
from structnoise_train.networks.noise.base import NoiseModel

_LAYERS, _REACH = 5, 2


def _gate(values: Tensor) -> Tensor:
    value, gate = values.chunk(2, 1)
    return value.tanh() * gate.sigmoid()


class _Layer(nn.Module):
    """The first layer shifts each stack by one pixel, so that no pixel sees itself."""

    def __init__(self, inputs: int, width: int, first: bool) -> None:
        super().__init__()
        self.shift = int(first)
        self.vertical = nn.Conv2d(inputs, 2 * width, (_REACH + 1, 2 * _REACH + 1))
        self.horizontal = nn.Conv2d(inputs, 2 * width, (1, _REACH + 1))
        self.link, self.out = nn.Conv2d(2 * width, 2 * width, 1), nn.Conv2d(width, width, 1)

    def forward(self, above: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        above = self.vertical(F.pad(above, (_REACH, _REACH, _REACH + self.shift, -self.shift)))
        joined = self.horizontal(F.pad(left, (_REACH + self.shift, -self.shift))) + self.link(above)
        update = self.out(_gate(joined))
        return _gate(above), update if self.shift else left + update


class GatedPixelCNN(NoiseModel):
    rows_seen, slant = _LAYERS * _REACH + 1, _LAYERS * _REACH

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__(config)
        width = config.channels
        self.layers = nn.ModuleList(_Layer(width if i else 2, width, first=not i) for i in range(_LAYERS))
        self.out = self.head(width)

    def predict(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        above = left = torch.cat([noise, mask], 1) * (self.floor / typical)
        for layer in self.layers:
            above, left = layer(above, left)
        return torch.zeros_like(noise), self.out(F.relu(left))
