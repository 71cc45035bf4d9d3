"""A file's periodograms, laid out for the network that splits them into noise and signal."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from structnoise_infer.arrays import Array, Float32

GRID = 128
"""Spectra are (GRID, GRID / 2 + 1), as `rfft2` orders them. White noise has its variance everywhere."""
FEATURES = 14
ROWS, COLUMNS = np.meshgrid(np.fft.fftfreq(GRID), np.fft.rfftfreq(GRID), indexing="ij")
RADIUS = np.hypot(ROWS, COLUMNS)
_RINGS = np.minimum(np.rint(RADIUS * GRID), GRID * 0.6).astype(int)
_RING_SIZES = np.bincount(_RINGS.ravel())
_TINY = 1e-12


@dataclass(frozen=True)
class Periodograms:
    """The power of each window, on the leading axis. `shape` is the windows' own, before padding."""

    power: Float32
    shape: tuple[int, ...]

    @classmethod
    def of(cls, planes: Iterable[Float32]) -> Periodograms:
        """From half-overlapping windows of planes of one shape. A NaN pixel counts as its window's mean."""
        windows = np.stack([plane[box] for plane in planes for box in product(*map(spans, plane.shape))])
        height, width = windows.shape[1:]
        weights = hann((height, width)) * np.isfinite(windows)
        windows = np.nan_to_num(windows)
        total = np.maximum(weights.sum((1, 2), keepdims=True), _TINY)
        windows = (windows - (windows * weights).sum((1, 2), keepdims=True) / total) * weights
        transform = np.fft.rfft2(windows, (GRID, GRID))
        energy = np.maximum(np.square(weights).sum((1, 2), keepdims=True), _TINY)
        return cls((transform.real**2 + transform.imag**2) / energy, (height, width))

    @property
    def mean(self) -> Float32:
        return np.asarray(self.power.mean(axis=0), np.float32)

    @property
    def typical(self) -> Float32:
        """The median window's power, scaled to the mean's. Structure in a few windows does not raise it."""
        count = len(self.power)
        expected = np.sum(1 / np.arange(count - count // 2, count + 1))
        return np.asarray(np.partition(self.power, count // 2, axis=0)[count // 2] / expected, np.float32)


def describe(scan: Periodograms, darks: Periodograms | None) -> tuple[Float32, Float32]:
    """The network's (FEATURES, rows, columns) input, and the spectrum that its outputs are shares of.

    Every feature is a ratio or a position, so none depends on the input's units.
    """
    mean = scan.mean
    tiny = _TINY + 1e-9 * float(mean.mean())
    base = _smooth(mean, 0.15) + tiny
    level = np.log(base)
    wide = np.log(_smooth(_smooth(mean, 1 / 3), 1 / 3) + tiny)
    floor = np.quantile(wide, 0.25)
    by_ring = wide.ravel()[np.lexsort((wide.ravel(), _RINGS.ravel()))]
    quiet = by_ring[np.cumsum(_RING_SIZES) - _RING_SIZES + _RING_SIZES // 4][_RINGS]
    features = [
        (level - floor) / 4,
        (level - wide),
        (np.log(_smooth(scan.typical, 0.15) + tiny) - level),
        (quiet - floor) / 4,
        (wide - quiet) / 2,
        (np.median(level, axis=0, keepdims=True) - floor) / 2,
        (np.median(level, axis=1, keepdims=True) - floor) / 2,
        np.log(RADIUS + 1 / GRID) / 2 + 1,
        np.exp(-GRID / 2 * np.minimum(np.abs(ROWS), COLUMNS)),
        len(scan.power) ** -0.5,
        *(np.log(GRID / side) / 2 for side in scan.shape),
        darks is not None,
        0 if darks is None else (np.log(_smooth(darks.mean, 0.15) + 1e-4 * base) - level) / 2,
    ]
    return np.array([np.broadcast_to(one, base.shape) for one in features], np.float32), base


def hann(shape: tuple[int, ...]) -> Float32:
    """A taper that is nowhere 0."""
    return np.outer(*(np.hanning(side + 2)[1:-1] for side in shape)).astype(np.float32)


def transposed(spectrum: Float32) -> Float32:
    """The spectrum of the transposed planes."""
    whole = np.concatenate([spectrum, spectrum[-np.arange(GRID), -2:0:-1]], 1)
    return whole[: GRID // 2 + 1].T.copy()


def spans(length: int) -> list[slice]:
    """Windows along one axis, which overlap by about half."""
    starts = np.linspace(0, max(0, length - GRID), max(1, round(2 * length / GRID) - 1)).astype(int)
    return [slice(start, min(start + GRID, length)) for start in starts.tolist()]


def _smooth(power: Array, weight: float) -> Float32:
    """Mix in `weight` of each neighbour, along both axes."""
    power = (1 - 2 * weight) * power + weight * (np.roll(power, 1, 0) + np.roll(power, -1, 0))
    # Past either edge lies the column just inside it, at the opposite row frequency.
    outside = np.roll(power[::-1, [1, -2]], 1, 0)
    padded = np.concatenate([outside[:, :1], power, outside[:, 1:]], axis=1)
    return np.asarray((1 - 2 * weight) * power + weight * (padded[:, :-2] + padded[:, 2:]), np.float32)
