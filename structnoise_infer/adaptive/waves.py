"""An even wave looks the same whether it is hum or a grating. Shot noise and darks can tell them apart."""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.stats.periodograms import GRID, RADIUS, Periodograms, hann

# Of all that is removed, and of what stands above the white floor.
_LEAST_SHARE, _LEAST_STRUCTURED_SHARE = 0.05, 0.3
_LONGEST_PERIOD, _LOBE, _LOUD = 48, 2, 8
_LEAST_MODULATION, _SIGNIFICANT, _IN_DARKS = 0.025, 4, 0.1


@dataclass(frozen=True)
class Wave:
    """`period` is in pixels. One that `is_light` reached the detector as such, so it may be the specimen."""

    period: float
    is_light: bool


def removed_wave(removed: Float32, darks: Float32 | None) -> Wave | None:
    """The wave that makes up much of what was removed from some windows, if any. Both are in one unit."""
    power = Periodograms.of(removed).mean
    excess = power - np.median(power)
    row, column = np.unravel_index(np.argmax(power * (RADIUS > 1 / _LONGEST_PERIOD)), power.shape)
    lobe = _LOBE * GRID // min(removed.shape[1:])
    columns = abs(np.arange(power.shape[1]) - column) <= lobe
    near = np.ix_(np.arange(row - lobe, row + lobe + 1) % GRID, columns)
    if not excess[near].sum() > max(_LEAST_STRUCTURED_SHARE * excess.sum(), _LEAST_SHARE * power.sum()):
        return None
    if darks is None:
        return Wave(float(1 / RADIUS[row, column]), _modulates(removed))
    theirs = Periodograms.of(darks).mean
    lacking = (theirs - np.median(theirs))[near].sum() < _IN_DARKS * excess[near].sum()
    return Wave(float(1 / RADIUS[row, column]), bool(lacking))


def _modulates(removed: Float32) -> bool:
    """Whether the rest of the noise is stronger on the wave's crests, as shot noise is."""
    shape = removed.shape[1:]
    spectra = np.fft.rfft2(hann(shape) * np.nan_to_num(removed))
    power = np.square(np.abs(spectra)).mean(0)
    loud = power > _LOUD * np.median(power)
    wave, size = np.fft.irfft2(spectra * loud, shape), np.abs(np.fft.irfft2(spectra * ~loud, shape))
    products = size * wave
    least = _LEAST_MODULATION * np.sqrt(size.sum() * (products * wave).sum())
    return bool(products.sum() > max(least, _SIGNIFICANT * np.linalg.norm(products)))
