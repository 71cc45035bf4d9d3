"""What all noise models share: the mixture, its likelihood, and drawing frames from it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from structnoise_train.config import NoiseConfig
from structnoise_train.networks.noise.whitening import LINE, PATCH, Whitener

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class Mixture:
    """Each pixel's distribution. Components lie along axis 1."""

    log_weights: Tensor
    means: Tensor
    log_sds: Tensor

    def nll(self, noise: Tensor) -> Tensor:
        densities = self.log_weights - self.log_sds - 0.5 * self._standardise(noise).square()
        return _LOG_SQRT_TAU - densities.logsumexp(1, keepdim=True)

    def cdf(self, noise: Tensor) -> Tensor:
        return self._average(0.5 + 0.5 * torch.erf(self._standardise(noise) / math.sqrt(2)))

    def innovation(self, noise: Tensor) -> Tensor:
        mean = self._average(self.means)
        variance = self._average((2 * self.log_sds).exp() + (self.means - mean).square())
        return (noise - mean) / variance.sqrt()

    def draw(self, uniform: Tensor, normal: Tensor) -> Tensor:
        chosen = (self.log_weights.exp().cumsum(1)[:, :-1] < uniform).sum(1, keepdim=True)
        return self.means.gather(1, chosen) + self.log_sds.gather(1, chosen).exp() * normal

    def _standardise(self, noise: Tensor) -> Tensor:
        return (noise - self.means) * (-self.log_sds).exp()

    def _average(self, values: Tensor) -> Tensor:
        return (self.log_weights.exp() * values).sum(1, keepdim=True)


class NoiseModel(nn.Module):
    """All planes are (N, 1, H, W), in units of the darks' sd.

    `mask` is 1 where a pixel exists. `shot` is the variance that the signal adds to each pixel, and
    all that the model learns of the signal; where it is 0, this is the published additive model.
    """

    floor: Tensor
    # How far a pixel's context reaches up, and to the right for each row up.
    rows_seen, slant = 2 * LINE, PATCH
    # Whether it is complete without a step of training.
    closed_form = False

    def __init__(self, config: NoiseConfig) -> None:
        super().__init__()
        self.components = config.components
        self.whitener = Whitener()
        self.register_buffer("floor", torch.ones(()))

    def prepare(self, darks: Tensor, noise: Tensor, rng: np.random.Generator) -> None:
        """Fit what has a closed form. `noise` is `darks` plus any shot noise."""
        self.whitener.fit(noise, rng)
        self.floor.copy_(self.whitener(darks).square().mean().sqrt())

    def typical_sd(self, shot: Tensor) -> Tensor:
        """Roughly the sd of what cannot be predicted of each pixel."""
        return (self.floor.square() + shot).sqrt()

    def views(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The linear prediction's error, the darks' share of `typical`, and four planes for a network."""
        residual = self.whitener(noise)
        surprise = residual * mask / typical
        quiet = self.floor / typical
        seen = torch.cat([noise * quiet, surprise, surprise.abs(), mask * quiet], 1)
        return residual, quiet, seen.contiguous(memory_format=torch.channels_last)

    def predict(self, noise: Tensor, mask: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        """A baseline for the means, and the mixture's parameters in units of `typical`."""
        raise NotImplementedError

    def forward(self, noise: Tensor, mask: Tensor, shot: Tensor) -> Mixture:
        typical = self.typical_sd(shot)
        baseline, parameters = self.predict(noise * mask, mask, typical)
        logits, means, log_sds = parameters.contiguous().chunk(3, 1)
        return Mixture(
            logits.log_softmax(1), baseline + typical * means, log_sds.clamp(-4, 5) + typical.log()
        )

    def nll(self, noise: Tensor, mask: Tensor, shot: Tensor) -> Tensor:
        """The mean over existing pixels, in nats. Gradients flow through each pixel's context too."""
        return masked_mean(self(noise, mask, shot).nll(noise * mask), mask)

    def head(self, channels: int) -> nn.Conv2d:
        """The last layer. Its components start as Gaussians of slightly different widths."""
        layer = nn.Conv2d(channels, 3 * self.components, 1)
        assert layer.bias is not None
        with torch.no_grad():
            layer.weight *= 0.1
            layer.bias.zero_()
            layer.bias[2 * self.components :] = torch.linspace(-0.4, 0.4, self.components + 2)[1:-1]
        return layer

    @torch.no_grad()
    def sample(self, count: int, height: int, width: int, seed: int = 0) -> Tensor:
        """Draw dark frames.

        Pixels on a slanted line do not depend on each other, so a frame takes one pass for each such line
        (a few times its side), and not one for each pixel.
        """
        generator = torch.Generator().manual_seed(seed)
        shape = (count, 1, height, width)
        uniform, normal = (
            draw(shape, generator=generator).to(self.floor) for draw in (torch.rand, torch.randn)
        )
        noise, ones, zeros = torch.zeros_like(normal), torch.ones_like(normal), torch.zeros_like(normal)
        lag = self.slant + 1
        line = (lag * torch.arange(height)[:, None] + torch.arange(width)).to(noise.device)
        for step in range(lag * (height - 1) + width):
            first, last = max(0, (step - width) // lag + 1), min(height, step // lag + 1)
            # Whole blocks of rows keep the number of distinct shapes, each of which is planned anew, small.
            rows = slice(max(0, first - self.rows_seen) // 16 * 16, -(-last // 16) * 16)
            part = (..., rows, slice(None))
            drawn = self(noise[part], ones[part], zeros[part]).draw(uniform[part], normal[part])
            noise[part] = torch.where(line[rows] == step, drawn, noise[part])
        return noise


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
