"""Pixel-independent noise whose distribution changes with the signal: a Gaussian mixture, or a histogram."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.config import NoiseConfig
from structnoise_train.networks.noise.base import NoiseModel

_DEGREE = 3
_ROWS, _BINS = 12, 65
# Bin i lies at _KNEE · sinh(_STEP · i) sd: even near the middle, and ever wider towards 24 sd.
_KNEE, _STEP = 2.0, 0.1
# In bins. Narrower kernels would leave ripples in the density's slope.
_KERNEL = 0.7
_PRIOR_COUNT = 300


class Independent(NoiseModel):
    """The signal shows in the shot variance, which rises with it. The whitener stays the identity."""

    span: Tensor
    rows_seen, slant = 0, 0

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__(config)
        self.register_buffer("span", torch.ones(()))

    def prepare(self, darks: Tensor, noise: Tensor, rng: np.random.Generator) -> None:
        self.floor.copy_(darks.square().mean().sqrt())

    def fit_signal(self, noise: Tensor, shot: Tensor) -> None:
        """Take the range of signals from these pixels, which may have any shape."""
        top = shot.flatten().kthvalue(max(1, int(0.999 * shot.numel()))).values
        self.span.copy_((self.typical_sd(top) / self.floor).log().clamp(min=1e-3))

    def brightness(self, typical: Tensor) -> Tensor:
        """From 0 at the offset to 1 at the top of the range. Past it, the noise only grows with the gain."""
        return ((typical / self.floor).log() / self.span).clamp(0, 1)


class SmoothMixture(Independent):
    """Weights, means and widths are polynomials of the brightness."""

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__(config)
        self.out = self.head(_DEGREE)

    def predict(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        place = 2 * self.brightness(typical) - 1
        powers = torch.cat([place, place * place, place * place * place], 1)
        return torch.zeros_like(noise), self.out(powers)


class Histogram(Independent):
    """Counts of the noise by brightness. Rows are interpolated, and each bin is a small Gaussian."""

    kernels: Tensor
    closed_form = True

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__(config)
        places = _STEP * (torch.arange(_BINS) - _BINS // 2)
        centres, widths = _KNEE * places.sinh(), _KNEE * _STEP * places.cosh()
        self.register_buffer("kernels", torch.cat([centres, (_KERNEL * widths).log()]).view(1, -1, 1, 1))
        # Until it has counts, and in bins that get none, it is a distribution with heavy tails.
        prior = widths * (1 + centres.square() / 4) ** -3
        self.shares = nn.Parameter((prior / prior.sum()).view(-1, 1, 1, 1).repeat(1, _ROWS, 1, 1))

    @torch.no_grad()
    def fit_signal(self, noise: Tensor, shot: Tensor) -> None:
        super().fit_signal(noise, shot)
        typical = self.typical_sd(shot.flatten())
        places = (noise.flatten() / typical / _KNEE).asinh() / _STEP
        bins = (places.round().long() + _BINS // 2).clamp(0, _BINS - 1)
        rows = self._rows(typical.view(1, 1, 1, -1))[0, :, 0]
        counts = rows.new_zeros(_BINS, _ROWS).index_add_(0, bins, rows.T)
        # A brightness that is rare leans on all the others.
        pooled = counts.sum(1, keepdim=True) + _PRIOR_COUNT * self.shares[:, :1, 0, 0]
        counts += _PRIOR_COUNT * pooled / pooled.sum()
        self.shares.copy_((counts / counts.sum(0)).view_as(self.shares))

    def predict(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        zeros = torch.zeros_like(noise)
        return zeros, torch.cat([F.conv2d(self._rows(typical), self.shares).log(), self.kernels + zeros], 1)

    def _rows(self, typical: Tensor) -> Tensor:
        """Each pixel's weights on the rows: two of them, which add up to 1."""
        rows = torch.arange(_ROWS, device=typical.device).view(1, -1, 1, 1)
        return (1 - ((_ROWS - 1) * self.brightness(typical) - rows).abs()).clamp(min=0)
