"""Refuse pairs that are not two separate recordings of one scene."""

from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks.windows import spread
from structnoise_infer.errors import InputError

_MOST_PAIRS, _SIDE, _SIGNIFICANT = 24, 512, 6


def check_pairs(inputs: Sequence[Float32], targets: Sequence[Float32]) -> None:
    if len(inputs) != len(targets):
        raise InputError(
            f"there are {len(inputs)} input planes and {len(targets)} target planes; give as many."
        )
    for number, (one, other) in enumerate(zip(inputs, targets, strict=True), 1):
        if one.shape != other.shape:
            raise InputError(
                "in pair {}, the input is {}×{} and the target {}×{}; give frames of one size.".format(
                    number, *one.shape, *other.shape
                )
            )
        both = np.isfinite(one) & np.isfinite(other)
        if both.any() and np.ptp(one[both]) and np.array_equal(one[both], other[both]):
            raise InputError(
                f"in pair {number}, the input and the target are identical, so the model would learn to keep "
                "the noise. Give separate recordings."
            )
    offsets = {n + 1: _offset(inputs[n], targets[n]) for n in spread(len(inputs), _MOST_PAIRS)}
    if np.mean([offset is None for offset in offsets.values()]) > 0.5:
        raise InputError("most targets do not show their input's scene. Give both in the same order.")
    for number, offset in offsets.items():
        if offset and any(offset):
            raise InputError(
                f"in pair {number}, the target is shifted by about {offset[0]} rows and {offset[1]} "
                "columns, so the model would learn to blur. Record a still scene, or register the frames by "
                "whole pixels."
            )


def _offset(one: Float32, other: Float32) -> tuple[int, ...] | None:
    """By how many whole pixels the scene has moved, or None if the scenes differ."""
    first, second = _tamed(one), _tamed(other)
    taper = np.outer(*(np.hanning(length) for length in first.shape)) ** 0.5
    a, b = fft.fft2(first * taper), fft.fft2(second * taper)
    # Whitening keeps stripes, which match at some shift by chance, from outvoting the scene.
    power = np.sqrt(
        uniform_filter(np.abs(a) ** 2, 3, mode="wrap") * uniform_filter(np.abs(b) ** 2, 3, mode="wrap")
    )
    radius = np.hypot(fft.fftfreq(len(a))[:, None], fft.fftfreq(a.shape[1]))
    match = fft.ifft2(a * b.conj() / (power + 1e-30) * np.exp(-20 * radius**2)).real
    chance = _SIGNIFICANT * 1.5 * np.median(np.abs(match))
    if match.max() - match[0, 0] > max(chance, 0.05 * match.max()) and match.max() > 1.5 * chance:
        peak = np.unravel_index(match.argmax(), match.shape)
        return tuple(int((n // 2 - at) % n - n // 2) for at, n in zip(peak, match.shape, strict=True))
    coarse = [uniform_filter(plane, min(plane.shape) // 8) for plane in (first, second)]
    agreement = np.sum(coarse[0] * coarse[1]) >= 0.7 * np.sqrt(
        np.sum(coarse[0] ** 2) * np.sum(coarse[1] ** 2)
    )
    return (0, 0) if match[0, 0] > chance or agreement else None


def _tamed(plane: Float32) -> Array:
    """The middle, about its mean, with outliers clipped and gaps at 0."""
    top, left = (max(0, (length - _SIDE) // 2) for length in plane.shape)
    middle = plane[top : top + _SIDE, left : left + _SIDE].astype(np.float64)
    present = np.isfinite(middle)
    if not present.any():
        return np.zeros(middle.shape)
    middle = np.clip(middle, *np.quantile(middle[present], [0.005, 0.995]))
    return np.where(present, middle - middle[present].mean(), 0)
