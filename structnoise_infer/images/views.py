"""Lazy arrays made of other lazy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.stored import Box, Pixels


@dataclass(frozen=True)
class Cropped:
    """The part of `whole` that has `shape`, and begins at `start` along the first axis."""

    whole: Pixels
    shape: tuple[int, ...]
    start: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.whole.dtype

    def __getitem__(self, box: Box, /) -> Array:
        return self.whole[(slice(box[0].start + self.start, box[0].stop + self.start), *box[1:])]


@dataclass(frozen=True)
class Transposed:
    """`stored`, with its axes in reverse order."""

    stored: Pixels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape[::-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype

    def __getitem__(self, box: Box, /) -> Array:
        return self.stored[box[::-1]].T


class Joined:
    """Arrays that fill a larger one without gaps, each with its first element at one of `corners`."""

    def __init__(self, parts: Sequence[Pixels], corners: Sequence[Sequence[int]]) -> None:
        self._parts, self._starts = parts, np.array(corners)
        self._stops = self._starts + [part.shape for part in parts]
        self.shape: tuple[int, ...] = tuple(self._stops.max(axis=0).tolist())
        self.dtype = parts[0].dtype

    def __getitem__(self, box: Box, /) -> Array:
        start, stop = np.array([(span.start, span.stop) for span in box]).T
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        lows, highs = np.maximum(self._starts, start), np.minimum(self._stops, stop)
        for n in np.flatnonzero((lows < highs).all(axis=1)).tolist():
            source, target = (
                tuple(map(slice, (lows[n] - origin).tolist(), (highs[n] - origin).tolist(), strict=True))
                for origin in (self._starts[n], start)
            )
            out[target] = self._parts[n][source]
        return out
