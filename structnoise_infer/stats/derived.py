"""Noise that was derived from lit frames, and its reduction to stand-ins for dark frames.

Training and `check` share this module, `lines` and `repeats`, so that both see the noise in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.images.windows import SIDE

# Of the white variance at the offset. A gain is not trusted to tell the variance further down than this.
LEAST_WHITE = 0.25
_SIGMAS, _BAND = 4.0, 5


@dataclass(frozen=True, eq=False)
class Derived:
    """Frames (count, H, W) of zero-mean noise, with NaN for gaps, and the signal's level under them."""

    noise: Float32
    levels: Float32

    def white(self, offset: float, gain: float, at_offset: float) -> Array:
        """The white variance that a gain predicts at each pixel."""
        return np.asarray(at_offset + gain * (blur(self.levels, 3, 3) - offset), np.float32)

    def evened(self) -> Array:
        """The noise over its rms at each level. Shot noise alone would outline the scene."""
        levels, present = self.levels, np.isfinite(self.noise)
        edges = np.quantile(levels.ravel()[::7], 1 - 0.75 ** np.arange(1, 24))
        ranges = np.searchsorted(edges, levels)
        sums, counts = (
            np.bincount(ranges[present], weights, len(edges) + 1)
            for weights in (self.noise[present] ** 2, None)
        )
        power: Array = sums / counts.clip(1)
        rms: Array = np.sqrt(power.clip(1e-30))
        return self.noise / rms[ranges]

    def as_darks(self, offset: float, gain: float, at_offset: float) -> Float32:
        """The noise as it would be at the level `offset`, where its white part has the variance `at_offset`.

        The white part is rescaled and not subtracted, so noise that is too strong stays too strong.
        """
        if not gain:
            return self.noise.copy()
        white, least = self.white(offset, gain, at_offset), LEAST_WHITE * at_offset
        typical = np.maximum(white.mean(axis=(1, 2), keepdims=True), least)
        noise, shape = np.nan_to_num(self.noise), self.noise.shape[1:]
        spectra = np.fft.rfft2(noise, norm="ortho")
        structure, strength = _split_spectrum(np.abs(spectra) ** 2, typical)
        total = structure + strength * typical
        stripes = np.fft.irfft2(spectra * (structure / total), shape, norm="ortho")
        grain = noise - stripes
        even = grain / np.sqrt(np.maximum(white, least))
        even *= _rms(grain) / _rms(even)
        response = np.sqrt((structure + strength * at_offset) / total)
        darks = np.fft.irfft2(np.fft.rfft2(stripes + even) * response, shape)
        return np.where(np.isnan(self.noise), np.nan, darks).astype(np.float32)


def pieces(planes: Sequence[Array], side: int = SIDE) -> list[Array]:
    """Views of one shape, at most `side` a side, that cover nearly all of the planes."""
    smallest: Array = np.min([plane.shape for plane in planes], axis=0)
    height, width = smallest // -(-smallest // side)
    return [
        plane[top : top + height, left : left + width]
        for plane in planes
        for top in range(0, plane.shape[0] - height + 1, height)
        for left in range(0, plane.shape[1] - width + 1, width)
    ]


def blur(planes: Array, rows: int, columns: int) -> Array:
    """The mean over a box of odd sides, on the last two axes. Edges are mirrored."""
    for side in (columns, rows):
        padded = np.pad(planes, [*[(0, 0)] * (planes.ndim - 1), (side // 2, side // 2)], "symmetric")
        total = np.zeros_like(planes)
        for start in range(side):
            total += padded[..., start : start + planes.shape[-1]]
        planes = (total / side).swapaxes(-2, -1)
    return planes


def _split_spectrum(power: Array, white: Array) -> tuple[Array, float]:
    """The power that stands out of the white floor, and that floor over the frames' predicted `white`."""
    count, unit = len(power), 1 / float(np.mean(1 / white))
    # Each frame counts alike, or a bright one's scatter would pass for structure.
    mean = np.mean(power / white, axis=0)
    floor = max(float(np.median(mean)) / (1 - 1 / (3 * count)), 1e-12)
    excess = mean / floor - 1
    narrow = excess > _SIGMAS * (count**-0.5 + 1 / count)
    broad = blur(np.where(narrow, 0, excess), _BAND, _BAND)
    broad[broad < _SIGMAS * count**-0.5 / _BAND + 0.05] = 0
    return np.where(narrow, excess, broad) * floor * unit, floor


def _rms(frames: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(frames**2, axis=(1, 2), keepdims=True)) + 1e-30)
