"""A grating looks like hum, and fibres like stripes. Blur, shot noise or darks show that they are light."""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.stats.periodograms import GRID, RADIUS, Periodograms, hann, transposed

# Of all that is removed, and of what stands above the white floor.
_LEAST_SHARE, _LEAST_STRUCTURED_SHARE = 0.05, 0.3
# In the grain's power.
_LARGE, _HUGE = 0.5, 4
# The median square over the mean square, which is 0.45 for a Gaussian.
_DENSE = 0.15
_LONGEST_PERIOD, _LOBE, _LOUD = 48, 2, 8
# Of the noise's sd. Uneven gains and faint shadows modulate it too, but they make no even wave.
_WAVE_MODULATION, _OTHER_MODULATION = 0.025, 0.08
# Bands of a spectrum: across lines, and along them.
_COARSE, _FINE, _SHORT, _SMOOTH = slice(3, 20), slice(44, None), slice(4, 7), 20
_SIGNIFICANT, _IN_DARKS = 4, 0.1


@dataclass(frozen=True)
class Structure:
    """What `is_light` reached the detector as such, so it may be the specimen.

    `period` is in pixels, and None unless one even wave makes up much of it.
    """

    is_light: bool
    period: float | None


def structure_in(removed: Float32, kept: Float32, darks: Float32 | None) -> Structure:
    """Judge what was removed from some windows, beside what was kept. All are in one unit."""
    power = Periodograms.of(removed).mean
    excess = power - np.median(power)
    theirs = None if darks is None else Periodograms.of(darks).mean
    if _is_smooth_across(power) and not (theirs is not None and _is_smooth_across(theirs)):
        return Structure(True, None)
    row, column = np.unravel_index(np.argmax(power * (RADIUS > 1 / _LONGEST_PERIOD)), power.shape)
    lobe = _LOBE * GRID // min(removed.shape[1:])
    columns = abs(np.arange(power.shape[1]) - column) <= lobe
    near = np.ix_(np.arange(row - lobe, row + lobe + 1) % GRID, columns)
    wave, grain = excess[near].sum(), power.sum() - excess.sum()
    # Of a bright line, a sliver may go. That is no reason to keep all structure.
    matters = wave > _LARGE * grain or wave > Periodograms.of(kept).mean[near].sum()
    if not (matters and wave > max(_LEAST_STRUCTURED_SHARE * excess.sum(), _LEAST_SHARE * power.sum())):
        # A few dead or hot lines change the noise in them too, but a bar code fills the frame.
        bars = excess.sum() > _HUGE * grain and _is_dense(removed)
        return Structure(bool(bars) and _modulates(removed, _OTHER_MODULATION), None)
    if theirs is None:
        is_light = _modulates(removed, _WAVE_MODULATION)
    else:
        is_light = bool((theirs - np.median(theirs))[near].sum() < _IN_DARKS * wave)
    return Structure(is_light, float(1 / RADIUS[row, column]))


def _is_smooth_across(power: Float32) -> bool:
    """Whether long rows or columns stand out that a lens has blurred. A readout's stripes stay rough."""
    for turned in (power, transposed(power)):
        coarse, fine, short = (
            np.median(part) for part in (turned[0, _COARSE], turned[0, _FINE], turned[_SHORT, _COARSE])
        )
        if coarse > _SMOOTH * max(fine, short):
            return True
    return False


def _is_dense(removed: Float32) -> bool:
    squares = np.square(removed[np.isfinite(removed)])
    return bool(np.median(squares) > _DENSE * squares.mean())


def _modulates(removed: Float32, least: float) -> bool:
    """Whether the rest of the noise rises and falls with the structured part, as shot noise does with light.

    The sign does not matter: where the model has strengthened a wave of light, it removed the opposite one.
    """
    shape = removed.shape[1:]
    window = hann(shape)
    spectra = np.fft.rfft2(window * np.nan_to_num(removed))
    power = np.square(np.abs(spectra)).mean(0)
    loud = power > _LOUD * np.median(power)
    structured, size = np.fft.irfft2(spectra * loud, shape), np.abs(np.fft.irfft2(spectra * ~loud, shape))
    # Uneven stripes have a mean of their own under the window, which would pass for a modulation.
    structured -= window * (structured * window).sum((1, 2), keepdims=True) / np.square(window).sum()
    products = size * structured
    needed = least * np.sqrt(size.sum() * (products * structured).sum())
    return bool(abs(products.sum()) > max(needed, _SIGNIFICANT * np.linalg.norm(products)))
