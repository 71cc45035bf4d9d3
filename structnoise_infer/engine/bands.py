"""Split a plane by how far each frequency stands above the noise. The network then sees any noise alike."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.stats.periodograms import GRID, transposed

FILTERED, BANDS, FIGURES = 4, 5, 14
REACH = GRID // 2
# A stripe that lasts is measured by the median of so many runs of so many pixels.
_RUNS, _RUN = 17, 16
HALO = 2 * REACH + _RUN * (_RUNS // 2 + 1)
"""The context that `Filters.split` needs on each side."""
# The Wiener filters for a signal this many times weaker and stronger than the file's.
_STEP = 8
_LAGS = np.arange(1 - REACH, REACH)
_TAPER = np.sin(np.pi / 2 * np.minimum(1, 2 * (1 - np.abs(_LAGS) / REACH))) ** 2
_SIZES = sorted(m * 2**n for m in (8, 9, 10, 12, 15) for n in range(1, 16))


@dataclass(frozen=True, eq=False)
class Filters:
    """Made from a file's noise and signal spectra, in any one unit."""

    noise: Float32
    signal: Float32

    @functools.cached_property
    def unit(self) -> float:
        """About the error of a Wiener filter. The network works in this unit."""
        error = np.mean(self.noise * self._wiener(1))
        return float(np.sqrt(error + 0.02 * self._floor + 1e-6 * self.signal.mean()))

    @functools.cached_property
    def figures(self) -> Float32:
        """(FIGURES,): the log sd of the noise in each band, in the Wiener estimate, and of the signal.

        The rest are correlations of the noise's loud part, down the columns and along the rows.
        """
        powers = [np.mean(self.noise * response**2) for response in (*self._responses, self._wiener(1))]
        sizes = np.log(np.array([*powers, self.signal.mean()]) / self.unit**2 + 0.01) / 2
        lags = [1, 4, 12, 36]
        return np.array([*sizes, *2 * self._loud[lags, 0], *2 * self._loud[0, lags]], np.float32)

    @functools.cached_property
    def turned(self) -> Filters | None:
        """The filters for the transposed file, if its noise runs along rows: the network knows columns."""
        down, along = (np.square(lags[1:REACH]).sum() for lags in (self._loud[:, 0], self._loud[0]))
        if along <= down:
            return None
        return Filters(transposed(self.noise), transposed(self.signal))

    def split(self, planes: Float32) -> Float32:
        """(..., BANDS, H, W) from (..., H, W), in which NaN is missing.

        The first band is what the Wiener estimate only just keeps. It lacks the next three: what it only just
        drops, and the rest, in the noise's quiet and in its loud directions. These filters are too short to
        tell a line from a stripe, so the last band is the second and the fourth, less the stripes that last.
        """
        height, width = planes.shape[-2:]
        size = (_fast(height + 2 * REACH), _fast(width + 2 * REACH))
        responses = _transforms(self, size)
        spectrum = np.fft.rfft2(self._extended(planes, size), size)
        inside = (..., slice(REACH, REACH + height), slice(REACH, REACH + width))
        bands = [np.fft.irfft2(spectrum * one, size)[inside] for one in responses[:FILTERED]]
        return np.stack([*bands, _passing(_passing(bands[1] + bands[3], -2), -1)], axis=-3)

    def _extended(self, planes: Float32, size: tuple[int, int]) -> Float32:
        """Mirror the planes at their edges, but let waves run on: a mirrored one would pass its notch."""
        present = np.isfinite(planes)
        peaks, _, wide, narrow = _transforms(self, size)[FILTERED:]
        values = np.fft.rfft2(_framed(np.where(present, planes, 0)), size)
        leak, reach, cover, near = (
            _whole_plane(self, planes.shape[-2:], size) if present.all() else _coverage(self, present, size)
        )

        def filtered(response: Float32) -> Array:
            return np.fft.irfft2(values * response, size)[..., : leak.shape[-2], : leak.shape[-1]]

        # Beyond the edge lie zeros, and the step down to them is no wave.
        waves = (filtered(peaks) - leak * filtered(wide) / np.maximum(cover, 1e-3)) / np.maximum(reach, 0.05)
        inside = (..., slice(REACH, -REACH), slice(REACH, -REACH))
        rest = planes - waves[inside]
        if not present.all():
            rest = np.where(present, rest, (filtered(narrow) / np.maximum(near, 1e-3))[inside])
        return np.asarray(_framed(rest, "symmetric") + waves, np.float32)

    def _wiener(self, strength: float) -> Array:
        response: Array = self.signal / (self.signal + self.noise / strength)
        return response

    @functools.cached_property
    def _floor(self) -> float:
        return float(np.quantile(self.noise, 0.25))

    @functools.cached_property
    def _loud(self) -> Array:
        covariance: Array = np.fft.irfft2(np.maximum(self.noise - 1.5 * self._floor, 0))
        return np.asarray(covariance / (covariance[0, 0] + 0.2 * self._floor))

    @functools.cached_property
    def _responses(self) -> list[Array]:
        weak, usual, strong = (self._wiener(strength) for strength in (1 / _STEP, 1, _STEP))
        quiet = np.minimum(1, 1.5 * self._floor / self.noise)
        return [usual - weak, strong - usual, (1 - strong) * quiet, (1 - strong) * (1 - quiet)]

    @functools.cached_property
    def kernels(self) -> Float32:
        """The bands'; then the noise's peaks, that kernel's envelope, and a wide and a narrow blur."""
        lines = np.maximum(np.median(self.noise, axis=0), np.median(self.noise, axis=1, keepdims=True))
        peaks = np.maximum(self.noise - 4 * lines, 0) / (self.signal + self.noise)
        taper = np.outer(_TAPER, _TAPER)
        kernels = np.fft.irfft2([*self._responses, peaks])[:, _LAGS[:, None], _LAGS] * taper
        # No band has a mean, so the level of the image stays in the Wiener estimate.
        kernels -= kernels.sum((1, 2), keepdims=True) * taper / taper.sum()
        smoothers = np.abs(kernels[-1]) + 1e-12, taper, taper / (1 + _LAGS[:, None] ** 2 + _LAGS**2) ** 1.5
        return np.array([*kernels, *(kernel / kernel.sum() for kernel in smoothers)], np.float32)


def _passing(planes: Array, axis: int) -> Array:
    """The planes less what lasts along `axis`."""
    length = planes.shape[axis]
    starts = np.arange(0, length, _RUN)
    sizes = np.diff(starts, append=length).astype(np.float32)
    means = np.moveaxis(np.add.reduceat(planes, starts, axis), axis, -1) / sizes
    count = min(_RUNS, len(starts))
    ranked = np.sort(sliding_window_view(means, count, -1))
    medians = np.moveaxis((ranked[..., count // 2] + ranked[..., (count - 1) // 2]) / 2, -1, axis)
    found: Array = planes - medians.take(np.arange(length) // _RUN - count // 2, axis, mode="clip")
    return found


@functools.lru_cache(maxsize=2)
def _transforms(filters: Filters, size: tuple[int, int]) -> Float32:
    """The kernels' responses on a grid of this size. They are even, so two small products do for an FFT."""
    rows, columns = (
        2 * np.pi * np.outer(frequencies, _LAGS).astype(np.float32)
        for frequencies in (np.fft.fftfreq(size[0]), np.fft.rfftfreq(size[1]))
    )
    kernels = filters.kernels
    even, odd = (wave(rows) @ kernels @ wave(columns).T for wave in (np.cos, np.sin))
    return np.asarray(even - odd, np.float32)


def _coverage(filters: Filters, present: Array, size: tuple[int, int]) -> list[Array]:
    """What each kernel after the bands' gives for a plane that is 1 wherever it has a pixel."""
    known = _framed(present.astype(np.float32))
    spectrum, (height, width) = np.fft.rfft2(known, size), known.shape[-2:]
    return [
        np.fft.irfft2(spectrum * one, size)[..., :height, :width]
        for one in _transforms(filters, size)[FILTERED:]
    ]


@functools.lru_cache(maxsize=2)
def _whole_plane(filters: Filters, shape: tuple[int, ...], size: tuple[int, int]) -> list[Array]:
    return _coverage(filters, np.ones(shape, bool), size)


def _framed(planes: Array, mode: Literal["constant", "symmetric"] = "constant") -> Array:
    return np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(REACH, REACH)] * 2, mode)


def _fast(length: int) -> int:
    return int(next(size for size in _SIZES if size >= length))
