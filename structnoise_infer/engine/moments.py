"""A result's mean, variance and samples, from the one-pass estimate and the ladder's draws."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.frozen.manifest import Blend
from structnoise_infer.tiling import Box

# Moments of few samples are noisy: at this many degrees of freedom they get half of their full weight.
_HALF_WEIGHT = 8
GROUP = 15
"""This many samples come from a fixed group of one more draws, so that a sample does not depend on K."""
SQUARE = 4
"""The decoder spreads each square of this side over channels, and sums it in that form."""


@dataclass(frozen=True)
class Estimate:
    """A posterior mean, and its variance (the expected squared error)."""

    mean: Float32
    variance: Float32 | None = None

    def transposed(self) -> Estimate:
        return Estimate(self.mean.T, None if self.variance is None else self.variance.T)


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
    """The mean and the variance."""
    assert one_pass.variance is not None
    shift, spread = sums.moments()
    if blend.plain:
        return Estimate(one_pass.mean + shift, spread if sums.count > 1 else one_pass.variance)
    trust = (sums.count - 1) / (sums.count - 1 + _HALF_WEIGHT)
    mean = one_pass.mean + np.float32(trust * blend.mean_weight) * shift
    weight = trust * blend.variance_weight
    variance = np.float32(1 - weight) * one_pass.variance + np.float32(weight * blend.spread_gain) * spread
    return Estimate(mean, variance)


def calibrated_samples(
    one_pass: Estimate, draws: Float32, blend: Blend, generators: Iterable[np.random.Generator], box: Box
) -> Iterator[Float32]:
    """A sample for each generator, from the GROUP + 1 `draws` for the pixels `box` of a plane.

    The ladder gives the error's local shape, the blend its size, and the field what reaches further.
    """
    group = Sums(GROUP, draws[:GROUP].sum(0), np.einsum("nyx,nyx->yx", draws[:GROUP], draws[:GROUP]))
    moments, (shift, spread) = combine(one_pass, group, blend), group.moments()
    assert moments.variance is not None and one_pass.variance is not None
    far = moments.variance * (blend.field.share(one_pass.variance) if blend.field else np.float32(0))
    stretch = np.sqrt(np.divide(moments.variance - far, spread, out=np.zeros_like(far), where=spread > 0))
    # Centred draws sum to 0. The spare one, scaled to the variance of their mean, makes them uncorrelated.
    spare = ((GROUP - 3) / (GROUP**2 - 1)) ** 0.5 * (draws[GROUP] - shift)
    centre, amplitude = moments.mean + stretch * (spare - shift), np.sqrt(far)
    for drawn, rng in zip(draws, generators, strict=False):
        sample = centre + stretch * drawn
        yield sample + amplitude * blend.field.draw(rng, box) if blend.field else sample
