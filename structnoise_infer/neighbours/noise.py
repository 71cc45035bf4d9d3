"""What the merger must know of a file's noise, from what a model removes in a few windows.

That residual is noise, and the specimen's faintest detail. The mean of several planes' residuals shows the
detail, but only at frequencies where the noise is low. So stripes, ripple and streaks are filtered out.
"""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.stats.periodograms import GRID, Periodograms
from structnoise_infer.tiling import round_up

WIDE = 64
"""The side of a region whose light stays that of the plane alone, unless structured noise has moved it."""
_REACH, _STRIP = 24, 4
_LAGS = np.abs(np.fft.fftfreq(GRID, 1 / GRID))
_SMOOTHING_LAG, _LOUD = 14, 1.4


@dataclass(frozen=True, eq=False)
class Noise:
    """`kernel` turns down the frequencies that are louder than the grain, whose sd is `grain_sd`.

    `wide_sd` is what the structured noise leaves in the mean of a square of WIDE pixels.
    """

    kernel: Float32
    grain_sd: float
    wide_sd: float

    @classmethod
    def of(cls, residuals: Float32) -> Noise:
        """From (N, H, W) residuals, with NaN where masked."""
        covariance = np.fft.irfft2(Periodograms.of(residuals).mean)
        near = np.exp(-0.5 * (_LAGS / _SMOOTHING_LAG) ** 2)
        power = np.abs(np.fft.rfft2(covariance * np.outer(near, near)))
        grain = float(np.median(power))
        gains = np.minimum(1, (_LOUD * grain + 1e-20) / (power + 1e-20))
        lags = np.arange(-_REACH, _REACH + 1)
        taper = np.cos(np.pi / 2 * lags / (_REACH + 1))
        kernel = np.fft.irfft2(gains)[np.ix_(lags, lags)] * np.outer(taper, taper)
        # Residuals lack the lowest frequencies. But a square is made of strips, and those show its noise.
        strip = np.outer(*(np.maximum(0, 1 - _LAGS / side) for side in (WIDE, _STRIP)))
        loudest = max(float((covariance * one).sum()) for one in (strip, strip.T))
        return cls(kernel.astype(np.float32), grain**0.5, max(0, loudest - _LOUD * grain) ** 0.5 / WIDE)

    def whitened(self, residuals: Float32) -> Float32:
        """The planes on the last two axes, filtered. NaN counts as 0, like what lies beyond the edges."""
        height, width = residuals.shape[-2:]
        size = [round_up(length + 2 * _REACH, 32) for length in (height, width)]
        spectra = np.fft.rfft2(np.nan_to_num(residuals), size) * np.fft.rfft2(self.kernel, size)
        found = np.fft.irfft2(spectra, size)[..., _REACH : _REACH + height, _REACH : _REACH + width]
        return np.asarray(found, np.float32)
