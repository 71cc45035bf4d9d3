"""An image as the rest of structnoise sees it: float32 planes along axes in TCZYX order."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.images.guard import guarded
from structnoise_infer.images.metadata import Channel
from structnoise_infer.images.request import Request
from structnoise_infer.images.stored import Stored


class Fingerprints(dict[tuple[Path, ...], str]):
    """Shared by the series of one file, so that the file is hashed once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Image:
    """One series of a file, or an array. Pixels are read on demand.

    `axes` is an ordered subset of "TCZYX" that ends in "YX". `scales` and `units` are keyed by axis
    letter and hold only what the file states. `dtype` is the source's. `saturation` is the highest
    value that its type or bit depth can hold, and None for floats.

    Pixel n along an axis has its centre at `translation + n * scale`; a scale may be negative.
    `channel_details` has an entry for each channel. `padding` is the lowest and highest value that the
    file marks as lying outside the measurement. `declared_planes` is set if only part of them are read.

    If the planes cut across the stored frames, as sinograms do, `as_recorded` is the same series frame by
    frame. `request` opens the file again. `is_result` tells whether structnoise wrote it.
    """

    path: Path | None
    series: int
    name: str
    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scales: dict[str, float]
    units: dict[str, str]
    translation: dict[str, float]
    channel_details: tuple[Channel, ...] = field(repr=False)
    files: tuple[Path, ...] = field(repr=False)
    saturation: float | None
    padding: tuple[float, float] | None
    is_result: bool
    dataset: str | None
    declared_planes: int | None
    as_recorded: Image | None = field(repr=False)
    request: Request | None = field(repr=False)
    _stored: Stored = field(repr=False)
    # The stored dimensions behind each axis. Only C can have two: channels, each with colour samples.
    _dimensions: tuple[tuple[int, ...], ...] = field(repr=False)
    # Where this series lies along the stored dimensions that are none of its axes.
    _position: dict[int, int] = field(repr=False)
    _fingerprints: Fingerprints = field(repr=False)

    @property
    def label(self) -> str:
        """Its name in messages."""
        return str(self.path or "array") + (f", series {self.series}" if self.series else "")

    @property
    def channels(self) -> int:
        return self.shape[self.axes.index("C")] if "C" in self.axes else 1

    @property
    def channel_names(self) -> tuple[str, ...]:
        """Empty unless there is a C axis and the file names a channel."""
        names = tuple(channel.name for channel in self.channel_details)
        return names if "C" in self.axes and any(names) else ()

    @property
    def rescaled(self) -> bool:
        """Whether the file maps its stored numbers to other values, so that `dtype` is not theirs."""
        return (self._stored.slope, self._stored.intercept) != (1, 0)

    @property
    def swapped_axis(self) -> int:
        """The number of the axis that changes places with Y in `as_recorded`."""
        assert self.as_recorded is not None
        return self._dimensions.index(self.as_recorded._dimensions[-2])

    def read(
        self, index: tuple[int, ...], rows: slice = slice(None), columns: slice = slice(None)
    ) -> Float32:
        """A fresh 2-D window of the plane at `index` over the leading axes. Safe from several threads."""
        if len(index) != len(self.shape) - 2:
            raise IndexError(f"index {index} does not name a plane of {self.axes} {self.shape}")
        stored = self._stored
        position = dict(self._position)
        for at, length, dimensions in zip(index, self.shape, self._dimensions, strict=False):
            rest = range(length)[at]
            for dimension in reversed(dimensions):
                rest, position[dimension] = divmod(rest, stored.pixels.shape[dimension])
        box = {dimension: slice(at, at + 1) for dimension, at in position.items()}

        (y,), (x,) = self._dimensions[-2:]
        ys, xs = range(self.shape[-2])[rows], range(self.shape[-1])[columns]
        if not ys or not xs:
            return np.empty((len(ys), len(xs)), np.float32)
        for dimension, wanted in ((y, ys), (x, xs)):
            first, last = sorted((wanted[0], wanted[-1]))
            box[dimension] = slice(first, last + 1)

        with guarded(self.path):
            block = stored.pixels[tuple(box[dimension] for dimension in sorted(box))]
        window = block.transpose(*position, y, x)[(0,) * len(position)][:: ys.step, :: xs.step]
        if (stored.slope, stored.intercept) != (1, 0):
            window = window * np.float64(stored.slope) + stored.intercept
        # A float64 past the float32 range becomes Inf, which is then treated like any other Inf.
        with np.errstate(over="ignore", invalid="ignore"):
            return np.array(window, np.float32, order="C")

    @property
    def source_shape(self) -> tuple[int, ...]:
        return self._stored.pixels.shape

    @property
    def source_dimensions(self) -> tuple[tuple[int, ...], ...]:
        """The source's dimensions behind each axis."""
        return self._dimensions

    def restore_order(self, result: Array, shape: tuple[int, ...] | None = None) -> Array:
        """`result`, which ends in the image's shape or a region's `shape`, in the source's axis order."""
        shape = shape or self.shape
        extra = result.ndim - len(shape)
        if extra < 0 or result.shape[extra:] != shape:
            raise ValueError(f"a result of shape {result.shape} does not end in {shape}")
        order = [dimension for dimensions in self._dimensions for dimension in dimensions]
        lengths = [
            length if len(dimensions) == 1 else self.source_shape[dimension]
            for length, dimensions in zip(shape, self._dimensions, strict=True)
            for dimension in dimensions
        ]
        unmerged = result.reshape(*result.shape[:extra], *lengths)
        return unmerged.transpose(*range(extra), *(extra + np.argsort(order)))
