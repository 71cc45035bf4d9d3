"""The mean and variance of a result, from the one-pass estimate and the moments of K ladder samples."""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.manifest import Blend

# Moments of few samples are noisy: at this many degrees of freedom they get half of their full weight.
_HALF_WEIGHT = 8
SQUARE = 4
"""The decoder spreads each square of this side over channels, and sums it in that form."""


@dataclass(frozen=True)
class Estimate:
    """A posterior mean, its variance (the expected squared error), and any samples, on a leading axis."""

    mean: Float32
    variance: Float32 | None = None
    samples: Float32 | None = None

    def transposed(self) -> "Estimate":
        return Estimate(
            self.mean.T, *(None if one is None else one.mT for one in (self.variance, self.samples))
        )


@dataclass(frozen=True)
class Sums:
    """The sum and the sum of squares of `count` deviations of ladder samples from the one-pass estimate.

    Deviations are small beside the signal, so float32 sums lose nothing that matters.
    """

    count: int
    total: Float32
    squares: Float32
    kept: Float32 | None = None

    def moments(self) -> tuple[Float32, Float32]:
        """The deviations' mean, and their unbiased variance, which is 0 for a single one."""
        mean = self.total / np.float32(self.count)
        spread = np.maximum(self.squares - self.total * mean, 0) / max(self.count - 1, 1)
        return np.asarray(mean, np.float32), np.asarray(spread, np.float32)


def combine(one_pass: Estimate, sums: Sums, blend: Blend) -> Estimate:
    """Blend the two estimates, and move and stretch the kept samples so that they have these moments."""
    assert one_pass.variance is not None
    shift, spread = sums.moments()
    trust = (sums.count - 1) / (sums.count - 1 + _HALF_WEIGHT)
    mean = one_pass.mean + np.float32(trust * blend.mean_weight) * shift
    weight = trust * blend.variance_weight
    variance = np.float32(1 - weight) * one_pass.variance + np.float32(weight * blend.spread_gain) * spread
    if sums.kept is None:
        return Estimate(mean, variance)
    stretch = np.sqrt(np.divide(variance, spread, out=np.zeros_like(spread), where=spread > 0))
    return Estimate(mean, variance, mean + stretch * (sums.kept - shift))
