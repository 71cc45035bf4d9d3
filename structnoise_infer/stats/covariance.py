"""Autocorrelation and power spectra of noise, pooled over planes of any size. NaN pixels are left out."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Array


@dataclass(frozen=True)
class Covariance:
    """For each lag, the sum of the products of pixel pairs and their number, both per pixel.

    Both arrays are square, with lag (0, 0) at the centre and rows first.
    """

    sums: Array
    pairs: Array

    @classmethod
    def of(cls, planes: Iterable[Array], reach: int = 127) -> Covariance:
        """Pool lags of up to `reach` pixels, about the mean of all planes. Some pixel must be finite."""
        planes = list(planes)
        count = sum(int(np.isfinite(plane).sum()) for plane in planes)
        mean = sum(plane.sum(where=np.isfinite(plane), dtype=np.float64) for plane in planes) / count
        # Padding by the longest lag keeps the transform from wrapping around.
        sides = np.max([plane.shape for plane in planes], axis=0)
        held: Array = np.minimum(sides - 1, reach)
        size = tuple(int(side) for side in -(-(sides + held) // 32) * 32)
        power = np.zeros((2, size[0], size[1] // 2 + 1))
        whole: dict[tuple[int, ...], Array] = {}
        for plane in planes:
            present = np.isfinite(plane)
            power[0] += _power(np.where(present, plane - mean, 0), size)
            if present.all():
                if plane.shape not in whole:
                    whole[plane.shape] = _power(present, size)
                power[1] += whole[plane.shape]
            else:
                power[1] += _power(present, size)
        rows, columns = (np.arange(-lag, lag + 1) for lag in held.tolist())
        found = np.fft.irfft2(power, size)[:, rows[:, None], columns]
        sums, pairs = np.pad(found, [(0, 0), *((reach - lag, reach - lag) for lag in held.tolist())])
        return cls(sums / count, pairs.round() / count)

    @property
    def reach(self) -> int:
        return len(self.sums) // 2

    @property
    def variance(self) -> float:
        return float(self.sums[self.reach, self.reach])

    def correlation(self, reach: int) -> Array:
        """The autocorrelation for lags from -reach to reach. It is NaN where no pair exists."""
        near = (slice(self.reach - reach, self.reach + reach + 1),) * 2
        weights = self.pairs[near] * self.variance
        found: Array = np.divide(
            self.sums[near], weights, out=np.full(weights.shape, np.nan), where=weights > 0
        )
        return found

    def spectrum(self, like: Covariance | None = None) -> Array:
        """Power at `frequencies` on both axes. White noise has its variance everywhere.

        The size of the planes and their gaps blur a spectrum. `a.spectrum(like=b)` and
        `b.spectrum(like=a)` are blurred alike, so that the same noise gives the same values in both.
        """
        taper = np.bartlett(len(self.sums) + 2)[1:-1]
        lagged = self.sums * (np.outer(taper, taper) if like is None else like.pairs)
        power = np.fft.fft2(np.fft.ifftshift(np.pad(lagged, (1, 0)))).real
        return np.maximum(np.fft.fftshift(power), 0)

    @property
    def frequencies(self) -> Array:
        """In cycles per pixel, rising from -0.5."""
        return np.fft.fftshift(np.fft.fftfreq(len(self.sums) + 1))


def _power(plane: Array, size: tuple[int, ...]) -> Array:
    transform = np.fft.rfft2(plane.astype(np.float64), size)
    power: Array = transform.real**2 + transform.imag**2
    return power
