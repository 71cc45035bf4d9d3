"""Pixel-independent noise: one Gaussian, or a mixture of them."""

import numpy as np
import torch
from torch import Tensor

from structnoise_train.config import NoiseConfig
from structnoise_train.noise.base import NoiseModel


class Independent(NoiseModel):
    """The mixture's shape may change with the share of shot noise. The whitener stays the identity."""

    rows_seen, slant = 0, 0

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__(config)
        self.out = self.head(1)

    def prepare(self, darks: Tensor, noise: Tensor, rng: np.random.Generator) -> None:
        self.floor.copy_(darks.square().mean().sqrt())

    def predict(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(noise), self.out(1 - self.floor / typical)
