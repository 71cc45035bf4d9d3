"""Noise frames from what the general model removes, for noise that no other recording shows."""

from dataclasses import replace

import numpy as np
from scipy import fft

from structnoise_infer import Denoised, Settings, denoise
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.catalog import BUILT_IN_DEFAULT
from structnoise_infer.engine.model import Model
from structnoise_infer.settings import Stripes
from structnoise_infer.stats.derived import Derived, blur, pieces
from structnoise_train.detector.tiles import sample_tiles, some, tapered_spectra

FAST = Settings(fast=True)
_SIDE, _MOST_PIXELS, _MOST_PLANES = 512, 2**20, 256
# `_SLOW` is in cycles a pixel.
_MOST_RESTORED, _SLOW = 2, 0.05
# A source misses noise where it has under 1 / _MARGIN of another's power, and that adds up to _MISSED.
_MARGIN, _MISSED, _COMPARED_SIDE = 1.5, 0.1, 32


def denoise_with(
    model: Model | str, planes: Float32, settings: Settings = FAST, darks: Float32 | None = None
) -> Denoised:
    """Denoise (N, H, W) planes that are no neighbours of each other, whether they fit the model or not."""
    alone = replace(settings, context=0)
    return denoise(planes, model=model, calibration=darks, settings=alone, axes="TYX", allow_mismatch=True)


def noise_from_residuals(images: list[Array], stripes: Stripes) -> Derived:
    """The images less the general model's estimates, at the strength of the noise itself."""
    cut = pieces(images, _SIDE)
    planes = np.array(some(cut, min(_MOST_PLANES, _MOST_PIXELS // cut[0].size)), np.float32)
    found = denoise_with(BUILT_IN_DEFAULT, planes, Settings(samples=2, save_samples=1, stripes=stripes))
    assert found.variance is not None and found.samples is not None
    # Padding is copied, with a variance of 0.
    removed = np.where(found.variance > 0, planes - found.mean, np.float32("nan"))
    estimates = np.where(np.isfinite(found.mean), found.mean, np.nanmedian(found.mean))
    parts = removed, estimates, np.nan_to_num(found.samples[0] - found.mean)
    residuals, levels, deviations = (np.array(pieces(list(part))) for part in parts)
    return Derived(_restored(residuals, levels, deviations), levels)


def covers(one: Derived, other: Derived) -> bool:
    """Whether `one` shows all the noise that `other` does."""
    side = min(_COMPARED_SIDE, *one.noise.shape[1:], *other.noise.shape[1:])
    known, removed = (
        np.mean(np.abs(tapered_spectra(sample_tiles(list(found.noise), side)[0])) ** 2, 0)
        for found in (one, other)
    )
    return bool(np.maximum(removed - _MARGIN * known, 0).mean() <= _MISSED * known.mean())


def _restored(residuals: Float32, estimates: Float32, deviations: Float32) -> Float32:
    """A residual lacks the noise that stayed in the estimate.

    For a posterior mean, the noise's spectrum is the cross-spectrum of the residual and the input. So it is
    the residual's own plus that of the residual and the estimate. At low frequencies the specimen drowns
    that, and a posterior sample's deviation stands in for what stayed.
    """
    removed = tapered_spectra(residuals)
    kept = tapered_spectra(estimates - estimates.mean((1, 2), keepdims=True))
    own, shared = (blur(np.mean(removed * one.conj(), 0).real, 3, 3) for one in (removed, kept))
    share = np.divide(shared, own, out=np.zeros_like(own), where=own > 0).clip(0, _MOST_RESTORED)
    slow = np.outer(*(np.exp(-((fft.fftfreq(length) / _SLOW) ** 2)) for length in share.shape))
    spectra = fft.fft2(np.nan_to_num(residuals)) * np.sqrt(1 + share * (1 - slow))
    restored = fft.ifft2(spectra - fft.fft2(deviations) * np.sqrt(slow)).real
    return np.asarray(np.where(np.isnan(residuals), np.nan, restored), np.float32)
