"""Finds how far a scene has moved between two recordings, and moves it back."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.stats.periodograms import hann
from structnoise_train.detector.tiles import middle

_SIDE, _SIGNIFICANT = 512, 6


def registered(plane: Float32, reference: Float32) -> Float32:
    """Moved onto `reference` by whole pixels, which keeps its noise as it is. New pixels are NaN."""
    shift = find_shift(reference, plane) if plane.shape == reference.shape else None
    if not shift or not any(shift):
        return plane
    return np.asarray(ndimage.shift(plane, np.negative(shift), order=0, cval=np.nan))


def registered_repeats(repeats: Sequence[Float32]) -> list[Float32]:
    """What whole pixels leave of a shift adds the scene's gradient to a frame. That is taken off."""
    frames = [registered(frame, repeats[len(repeats) // 2]) for frame in repeats]
    if len({frame.shape for frame in frames}) != 1:
        return frames
    mean = np.mean(frames, axis=0)
    # The sharp gradient fits best where the noise is faint, and the blurred one elsewhere.
    scenes = (ndimage.uniform_filter(np.nan_to_num(mean), side) for side in (1, 3))
    gradients = np.stack([one for scene in scenes for one in np.gradient(scene)], -1)
    usable = ndimage.minimum_filter(np.isfinite(mean), 5)
    fit = np.linalg.pinv(gradients[usable])
    moved = (gradients @ (fit @ (frame - mean)[usable]) for frame in frames)
    return [
        np.where(usable, frame - part, np.float32("nan")) for frame, part in zip(frames, moved, strict=True)
    ]


def find_shift(one: Float32, other: Float32) -> tuple[int, ...] | None:
    """By how many whole pixels the scene has moved, or None if the scenes differ."""
    first, second = _tamed(one), _tamed(other)
    taper = hann(first.shape) ** 0.5
    a, b = fft.fft2(first * taper), fft.fft2(second * taper)
    # Whitening keeps stripes, which match at some shift by chance, from outvoting the scene.
    power = np.sqrt(
        ndimage.uniform_filter(np.abs(a) ** 2, 3, mode="wrap")
        * ndimage.uniform_filter(np.abs(b) ** 2, 3, mode="wrap")
    )
    radius = np.hypot(fft.fftfreq(len(a))[:, None], fft.fftfreq(a.shape[1]))
    match = fft.ifft2(a * b.conj() / (power + 1e-30) * np.exp(-20 * radius**2)).real
    chance = _SIGNIFICANT * 1.5 * np.median(np.abs(match))
    if match.max() - match[0, 0] > max(chance, 0.05 * match.max()) and match.max() > 1.5 * chance:
        peak = np.unravel_index(match.argmax(), match.shape)
        return tuple(int((n // 2 - at) % n - n // 2) for at, n in zip(peak, match.shape, strict=True))
    coarse = [ndimage.uniform_filter(plane, min(plane.shape) // 8) for plane in (first, second)]
    agreement = np.sum(coarse[0] * coarse[1]) >= 0.7 * np.sqrt(
        np.sum(coarse[0] ** 2) * np.sum(coarse[1] ** 2)
    )
    return (0, 0) if match[0, 0] > chance or agreement else None


def _tamed(plane: Float32) -> Array:
    """The middle, about its mean, with outliers clipped and gaps at 0."""
    part = middle(plane, _SIDE).astype(np.float64)
    present = np.isfinite(part)
    if not present.any():
        return np.zeros(part.shape)
    part = np.clip(part, *np.quantile(part[present], [0.005, 0.995]))
    return np.where(present, part - part[present].mean(), 0)
