"""Noise that runs along lines: each pixel sees only the earlier pixels of its own row or column."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.config import NoiseConfig
from structnoise_train.networks.noise.base import NoiseModel
from structnoise_train.networks.noise.whitening import PATCH

_NEAREST, _DILATIONS = 3, (2, 4, 8, 16)


class LineWise(NoiseModel):
    """It cannot explain anything that extends in two directions, so it cannot learn a specimen."""

    slant = 0

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__(config)
        width, self.down = config.channels, config.kind == "columns"
        self.first = nn.Conv2d(4, width, self._along(_NEAREST))
        self.here = nn.Parameter(torch.zeros(1, width, 1, 1))
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, self._along(2), dilation=self._along(step)) for step in _DILATIONS
        )
        self.value, self.gate = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.out = self.head(width)

    def prepare(self, darks: Tensor, noise: Tensor, rng: np.random.Generator) -> None:
        super().prepare(darks, noise, rng)
        # Between independent lines, the other taps hold nothing but chance.
        on_line = torch.zeros_like(self.whitener.kernel)
        on_line[(slice(None), PATCH) if self.down else 0] = 1
        self.whitener.kernel *= on_line

    def predict(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        residual, quiet, seen = self.views(noise, mask, typical)
        state = torch.addcmul(self.first(self._pad(seen, _NEAREST, -1)), self.here, 1 - quiet)
        for layer, step in zip(self.layers, _DILATIONS, strict=True):
            state = state + layer(self._pad(F.silu(state), step, 0))
        return noise - residual, self.out(torch.addcmul(state, self.value(state), self.gate(state).sigmoid()))

    def _along(self, length: int) -> tuple[int, int]:
        return (length, 1) if self.down else (1, length)

    def _pad(self, planes: Tensor, before: int, after: int) -> Tensor:
        return F.pad(planes, (0, 0, before, after) if self.down else (before, after))
