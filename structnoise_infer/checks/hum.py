"""Find a peak in the spectrum that the reference lacks. Faint hum moves no other statistic."""

from dataclasses import dataclass, replace

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.checks.darks import Direct

_CHANCE = 1e-3
_LEAST_RATIO = 1.6
_LEAST_RMS = 0.065
_NARROW = 0.15
# In cycles per pixel. These cover the drift of a real laser scanner's ripple.
_WANDER, _WANDER_PER_PITCH = 0.02, 4.0
_GATHERED = 1.5
_RIDGE_REACH = 12


@dataclass(frozen=True)
class Peak:
    """`rms` is in noise sd, and the frequencies in cycles per pixel. A `misfit` above 1 fails."""

    rms: float
    down: float
    across: float
    misfit: float


def strongest_new_peak(found: Direct, known: Direct) -> Peak:
    now, before = found.covariance, known.covariance
    floor = 1e-4 * before.variance
    power, usual = now.spectrum(before), before.spectrum(now) + floor
    # Stripes make narrow ridges, which more blur would change.
    blurred = before.spectrum(replace(now, pairs=now.pairs**2 * before.pairs)) + floor
    narrow = np.abs(np.log(usual / blurred)) > _NARROW
    # A gain, or a stronger floor, is no peak.
    gain = max(float(np.median(power / usual)), now.variance / before.variance, 1)
    drifted = np.maximum(usual, _wander(usual, now.frequencies))
    draws = _draws(found, known, narrow), _draws(known, found, narrow)
    area = float(np.sum(now.pairs * before.pairs))
    peaks = [_strongest(power, gain * drifted, *draws, area, now.frequencies, now.frequencies)]
    # Lines that the reference's smaller frames blurred away would look new at a finer resolution.
    if (before.pairs > 0)[now.pairs > 0].all():
        steady = drifted <= _LEAST_RATIO * usual
        peaks += [_ridge_peak(found, known, steady, axis) for axis in (0, 1)]
    return max(peaks, key=lambda peak: 1 + peak.rms if peak.misfit > 1 else peak.misfit)


def _ridge_peak(found: Direct, known: Direct, steady: Array, axis: int) -> Peak:
    """Hum that is constant along `axis` hides among stripes that are too, unless it is seen unblurred.

    The spectrum of the stripes is smooth, so averaging the reference along it removes most of its scatter.
    """
    frequencies = found.covariance.frequencies
    power, reference = (
        np.fft.fftshift(np.fft.fft(np.fft.ifftshift(np.pad(one.covariance.sums.sum(axis), (1, 0)))).real)
        for one in (found, known)
    )
    nearby = np.stack([np.roll(reference, step) for step in range(-_RIDGE_REACH, _RIDGE_REACH + 1)])
    usual = np.maximum(nearby.mean(0), 1e-4 * known.covariance.variance)
    smooth = nearby.max(0) < usual * (1 + 5 / np.sqrt(known.independent))
    smooth &= steady.take(len(steady) // 2, axis) & (np.abs(np.sin(2 * np.pi * frequencies)) > 0.1)
    usual = np.maximum(usual, reference / _LEAST_RATIO) * max(float(np.median(power / usual)), 1e-6)
    # Neighbouring frequencies are independent only as far apart as a window resolves them.
    merged = max(1.0, len(nearby) * found.covariance.pairs.max(axis).sum() / len(frequencies))
    area, zero = float(found.covariance.pairs.sum()), np.zeros(1)
    return _strongest(
        np.expand_dims(np.where(smooth, power, 0), axis),
        np.expand_dims(usual, axis),
        found.independent,
        known.independent * merged,
        area,
        *((frequencies, zero) if axis else (zero, frequencies)),
    )


def _strongest(
    power: Array, usual: Array, n: Array | float, m: Array | float, area: float, downs: Array, acrosses: Array
) -> Peak:
    """`power` and `usual` are means of `n` and `m` exponential draws, from windows of about `area` pixels."""
    ratio = np.maximum(power / usual, 1)
    # The log-likelihood ratio against equal means.
    evidence = np.maximum((n + m) * np.log((n * ratio + m) / (n + m)) - n * np.log(ratio), 0)
    # A sinusoid puts half of its variance into each of two peaks, which grow with the windows' area.
    rms = np.sqrt(2 * (ratio - 1) * usual / area)
    chance = np.log(min(area, power.size) / _CHANCE)
    misfit = np.min([np.sqrt(evidence / chance), (ratio - 1) / (_LEAST_RATIO - 1), rms / _LEAST_RMS], axis=0)
    row, column = np.unravel_index(np.argmax(np.where(misfit > 1, 1 + rms, misfit)), misfit.shape)
    down, across = abs(float(downs[row])), abs(float(acrosses[column]))
    return Peak(float(rms[row, column]), down, across, float(misfit[row, column]))


def _wander(spectrum: Array, frequencies: Array) -> Array:
    """The power that the lines of a spectrum could bring to each frequency as they drift.

    In a raster scan, a tiny change of a ripple's pitch adds up along each row and moves its frequency
    down the frame, the more the higher the pitch. Stripes that are the same in every row stay put.
    """
    lines = np.where(np.abs(frequencies)[:, None] > _WANDER, spectrum, 0)
    reach = (_WANDER + _WANDER_PER_PITCH * np.abs(frequencies)) * len(frequencies)
    for step in range(1, len(frequencies) // 2):
        moved = np.maximum(np.roll(lines, 1, axis=0), np.roll(lines, -1, axis=0))
        moved *= step <= reach
        lines = np.maximum(lines, moved)
    # A line that drifts far was also spread out during the calibration, and is higher in a single frame.
    gathered: Array = reach / reach.min()
    lines *= gathered.clip(max=_GATHERED)
    return lines


def _draws(one: Direct, other: Direct, narrow: Array) -> Array:
    """How many independent draws make up each power in the spectrum of `one`, blurred like `other`."""
    pairs = one.covariance.pairs
    merged = pairs.sum() / np.sum(pairs * other.covariance.pairs**2)
    # On a ridge, the blur merges draws along one axis only, and windows may share their stripes.
    draws: Array = np.where(narrow, one.independent * np.sqrt(merged), one.windows * merged)
    # Near frequencies of 0 and 0.5 a wave has no phase, which halves its degrees of freedom.
    real = np.abs(np.sin(2 * np.pi * one.covariance.frequencies)) < 0.1
    draws[np.ix_(real, real)] /= 2
    return draws
