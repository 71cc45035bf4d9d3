"""The weights that mix the decoder's samples with the one-pass estimate."""

import torch
from torch import Tensor

from structnoise_infer.frozen.error_field import ErrorField
from structnoise_infer.frozen.manifest import Blend


def blend_of(pixels: Tensor, field: ErrorField | None = None) -> Blend:
    """`pixels` has four rows: the error, the one-pass variance, and the samples' mean and variance."""
    error, variance, shift, spread = pixels
    mean_weight = float(((error * shift).mean() / shift.square().mean()).clamp(0, 1))
    squared, spread_gain = (error - mean_weight * shift).square(), float(variance.mean() / spread.mean())
    variance_weight = best_share(variance, spread_gain * spread, squared, range(1, 10))
    return Blend(mean_weight, variance_weight, spread_gain, field)


def best_share(variance: Tensor, other: Tensor, squared: Tensor, tenths: range) -> float:
    """The share of `other` in a mix with `variance` whose best multiple makes the errors likeliest."""

    def misfit(share: float) -> float:
        mixed = torch.lerp(variance, other, share)
        return float(mixed.log().mean() + (squared / mixed).mean().log())

    return min((count / 10 for count in tenths), key=misfit)
