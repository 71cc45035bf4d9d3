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
    usual = gain * np.maximum(usual, _wander(usual, now.frequencies))
    ratio = np.maximum(power / usual, 1)

    # Each power is a mean of exponential draws. This is the log-likelihood ratio against equal means.
    n, m = _draws(found, known, narrow), _draws(known, found, narrow)
    evidence = np.maximum((n + m) * np.log((n * ratio + m) / (n + m)) - n * np.log(ratio), 0)
    # A sinusoid puts half of its variance into each of two peaks, which grow with the windows' area.
    area = np.sum(now.pairs * before.pairs)
    rms = np.sqrt(2 * (ratio - 1) * usual / area)
    misfit = np.min(
        [np.sqrt(evidence / np.log(area / _CHANCE)), (ratio - 1) / (_LEAST_RATIO - 1), rms / _LEAST_RMS],
        axis=0,
    )
    at = np.unravel_index(np.argmax(np.where(misfit > 1, 1 + rms, misfit)), misfit.shape)
    down, across = (abs(float(now.frequencies[index])) for index in at)
    return Peak(float(rms[at]), down, across, float(misfit[at]))


def _wander(spectrum: Array, frequencies: Array) -> Array:
    """The power that the lines of a spectrum could bring to each frequency as they drift.

    In a raster scan, a tiny change of a ripple's pitch adds up along each row and moves its frequency
    down the frame, the more the higher the pitch. Stripes that are the same in every row stay put.
    """
    lines = np.where(np.abs(frequencies)[:, None] > _WANDER, spectrum, 0)
    reach = (_WANDER + _WANDER_PER_PITCH * np.abs(frequencies)) * len(frequencies)
    for step in range(1, len(frequencies) // 2):
        moved = np.maximum(np.roll(lines, 1, axis=0), np.roll(lines, -1, axis=0))
        lines = np.maximum(lines, moved * (step <= reach))
    # A line that drifts far was also spread out during the calibration, and is higher in a single frame.
    return np.asarray(lines * np.minimum(reach / reach.min(), _GATHERED))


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
