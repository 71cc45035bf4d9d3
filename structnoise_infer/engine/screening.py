"""Which pixels the general model may see. The others are masked for it, and copied to the result."""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.padding import counted_values, find_padding

_LEAST_SATURATED, _PILE, _LEAST_VALUES = 4, 5, 16
_PLATEAU = 0.25


@dataclass(frozen=True)
class Screened:
    """`values` are NaN where a pixel is missing, `padding` or `outlying`."""

    values: Float32
    padding: Array
    outlying: Array


@dataclass(frozen=True)
class Screen:
    """All in input units. A pixel is saturated if it reaches `saturation` or equals `ceiling`.

    Beyond `usual` it may be a stuck pixel, and beyond `limits` it is too far out for the networks.
    Flat areas with one of the values `counts` are measurements. With `copy_all`, nothing is.
    `padding` is the range of values that the file itself declares as such.
    """

    saturation: float = np.inf
    ceiling: float = np.inf
    counts: tuple[float, ...] = ()
    usual: tuple[float, float] = (-np.inf, np.inf)
    limits: tuple[float, float] = (-np.inf, np.inf)
    copy_all: bool = False
    padding: tuple[float, float] | None = None

    @classmethod
    def of(cls, windows: Float32, saturation: float | None) -> Screen:
        """From a sample of a file, whose type saturates at `saturation`."""
        counts, finite = counted_values(windows), windows[np.isfinite(windows)]
        few = len(np.unique(finite[:: 1 + finite.size // 2**16])) < _LEAST_VALUES
        if counts and few:
            # Single photons may be stored as 255.
            return cls(counts=counts)
        return cls(np.inf if saturation is None else saturation, np.inf if few else _ceiling(finite), counts)

    def apply(self, raw: Float32) -> Screened:
        finite = np.isfinite(raw)
        if self.copy_all:
            return Screened(np.full_like(raw, np.nan), finite, np.zeros_like(finite))
        values = np.where(finite, raw, np.float32("nan"))
        saturated = (values >= self.saturation) | (values == self.ceiling)
        padding = find_padding(values, self.counts)
        if self.padding:
            padding |= finite & ~_beyond(values, self.padding)
        _mend_stuck(values, ~padding & (saturated | _beyond(values, self.usual)))
        saturated &= values == raw
        outlying = saturated | (_beyond(values, self.limits) & ~padding)
        values[padding | outlying] = np.nan
        return Screened(values, padding & ~saturated, outlying)


def _beyond(values: Float32, limits: tuple[float, float]) -> Array:
    return np.asarray((values < limits[0]) | (values > limits[1]))


def _ceiling(values: Float32) -> float:
    """The highest value, if pixels pile up there, as they do at 4095 for a 12-bit camera."""
    top = values.max()
    count = int((values == top).sum())
    if count < _LEAST_SATURATED:
        return np.inf
    highest = np.partition(values, -(most := min(values.size, 9 * count)))[-most:]
    below = np.unique(highest, return_counts=True)[1][-9:-1]
    return float(top) if count > _PILE * below.mean() else np.inf


def _mend_stuck(values: Float32, suspect: Array) -> None:
    """Replace suspects that stand alone or in a line of one pixel. No lens gives so sharp a peak."""
    if not suspect.any() or min(values.shape) < 3:
        return
    rows, columns = np.nonzero(suspect)
    padded, own = np.pad(values, 2, "reflect"), values[rows, columns]
    for y, x in ((1, 0), (0, 1)):
        far_a, a, b, far_b = (
            padded[rows + 2 + n * y, columns + 2 + n * x].astype(float) for n in (-2, -1, 1, 2)
        )
        roughness = np.max(np.abs([far_a - a, a - b, b - far_b]), axis=0)
        stuck = roughness < _PLATEAU * np.abs(own - (a + b) / 2)
        values[rows[stuck], columns[stuck]] = ((a + b) / 2)[stuck]
