"""What each format's reader hands over: pixels and metadata in the file's own axis order."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.metadata import Channel, Step

type Box = tuple[slice, ...]


class Pixels(Protocol):
    """An array that is read one box at a time: a slice, with both ends given, for every axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, box: Box, /) -> Array: ...


class Shortfall(NamedTuple):
    """Why an array is not whole. `held` spans its leading dimensions, and is true for the planes it has."""

    reason: str
    held: Array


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
    channels: tuple[Channel, ...] = ()
    bits: int | None = None
    # The file's own map from stored numbers to values, such as Hounsfield units.
    slope: float = 1.0
    intercept: float = 0.0
    # The lowest and highest stored number that marks a pixel as lying outside the measurement.
    padding: tuple[float, float] | None = None
    shortfall: Shortfall | None = None
    # Its name in a file that holds arrays by name.
    dataset: str | None = None
    # The stored numbers, where `pixels` are what a palette makes of them.
    indexed: Stored | None = None
    # Whether structnoise wrote it.
    is_result: bool = False


def plane_letters(shape: tuple[int, ...]) -> str:
    """The axes of an unlabelled array. A last axis of 3 or 4, after two longer ones, is colour."""
    colour = len(shape) in (3, 4) and shape[-1] in (3, 4) and min(shape[-3:-1]) > 4
    return ("YXS" if colour else "YX").rjust(len(shape), "Q")
