"""What each format's reader hands over: pixels and metadata in the file's own axis order."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from structnoise_infer.arrays import Array

Box: TypeAlias = tuple[slice, ...]

_UNIT_SPELLINGS = {
    "angstrom": "å a\u030a",
    "picometer": "pm",
    "nanometer": "nm",
    "micrometer": "um µm \u03bcm \\u00b5m micron",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "kilometer": "km",
    "inch": "in inches",
    "nanosecond": "ns",
    "microsecond": "us µs \u03bcs \\u00b5s usec",
    "millisecond": "ms msec",
    "second": "s sec",
    "minute": "min",
    "hour": "h hr",
    "day": "d",
}
_UNITS = {
    spelling: name
    for name, short in _UNIT_SPELLINGS.items()
    for spelling in (name, f"{name}s", name.replace("meter", "metre"), *short.split())
} | {"microns": "micrometer"}


class Pixels(Protocol):
    """An array that is read one box at a time: a slice, with both ends given, for every axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, box: Box, /) -> Array: ...


class Step(NamedTuple):
    """The distance between neighbours along an axis. The unit is its OME-Zarr name."""

    size: float
    unit: str | None


@dataclass(frozen=True, eq=False)
class Stored:
    """One array of a file.

    `axes` has a letter for each dimension: T, C, Z, Y or X; S for colour samples; Q where the file
    does not say; any other letter for positions, tiles and the like, which become separate series.
    """

    pixels: Pixels
    axes: str
    files: tuple[Path, ...] = ()
    name: str = ""
    steps: dict[str, Step] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    bits: int | None = None
    # The file's own map from stored numbers to values, such as Hounsfield units.
    slope: float = 1.0
    intercept: float = 0.0


def stated_steps(**stated: tuple[float | str | None, str | None]) -> dict[str, Step]:
    """Steps from (size, unit) by axis letter, without the blanks and zeros that stand for 'unknown'.

    Twelve digits are kept, so that 1.08e-7 m does not become 0.10799999999999998 µm.
    """
    return {
        axis: Step(float(f"{float(size):.12g}"), _UNITS.get((unit or "").strip().lower()))
        for axis, (size, unit) in stated.items()
        if size and 0 < float(size) < math.inf
    }
