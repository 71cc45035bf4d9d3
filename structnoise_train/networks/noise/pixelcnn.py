"""The compact autoregressive noise model: a linear predictor, corrected by a small two-stack PixelCNN."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.config import NoiseConfig
from structnoise_train.networks.noise.base import NoiseModel

_COLUMN_DILATIONS = (2, 4, 8, 16)
_ROW_DILATIONS = (2, 4, 8)


class PixelCNN(NoiseModel):
    """The vertical stack sees the rows above, on both sides, so there is no blind spot.

    The horizontal stack adds the pixels to the left.
    """

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__(config)
        width = config.channels
        self.above, self.left = nn.Conv2d(4, width, (2, 3)), nn.Conv2d(4, width, (1, 3))
        self.here = nn.Parameter(torch.zeros(1, width, 1, 1))
        self.vertical = nn.ModuleList(
            nn.Conv2d(width, width, (2, 1 if index else 3), dilation=(dilation, 1))
            for index, dilation in enumerate(_COLUMN_DILATIONS)
        )
        self.horizontal = nn.ModuleList(
            nn.Conv2d(width, width, (1, 2), dilation=(1, dilation)) for dilation in _ROW_DILATIONS
        )
        self.value, self.gate = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.out = self.head(width)

    def predict(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        residual, quiet, seen = self.views(noise, mask, typical)
        # A negative pad drops the pixel's own row or column, which is what makes the model causal.
        state = self.above(F.pad(seen, (1, 1, 2, -1)))
        for index, (layer, dilation) in enumerate(zip(self.vertical, _COLUMN_DILATIONS, strict=True)):
            side = 0 if index else 1
            state = state + layer(F.pad(F.silu(state), (side, side, dilation, 0)))
        state = torch.addcmul(state + self.left(F.pad(seen, (3, -1))), self.here, 1 - quiet)
        for layer, dilation in zip(self.horizontal, _ROW_DILATIONS, strict=True):
            state = state + layer(F.pad(F.silu(state), (dilation, 0)))
        return noise - residual, self.out(torch.addcmul(state, self.value(state), self.gate(state).sigmoid()))
