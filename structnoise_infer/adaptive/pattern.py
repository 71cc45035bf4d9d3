"""The fixed pattern that a scan shares with its darks.

Each part of the darks' mean is subtracted as far as the scan really holds it. So a single averaged dark
serves too, and darks of another region, or a scan that was corrected already, print nothing onto the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structnoise_infer.adaptive.sample import Window
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.images import Image

_MOST_FRAME_PIXELS = 2**25
_TRIMMED_FROM, _CELL, _SIGNIFICANT = 5, 32, 4


@dataclass(frozen=True, eq=False)
class FrameMean:
    """The mean `frame` of `count` frames. `steady` is the share of its shading that is the same in all."""

    frame: Float32
    count: int
    steady: float

    @classmethod
    def of(cls, image: Image, indices: Sequence[tuple[int, ...]]) -> FrameMean | None:
        shape = image.shape[-2:]
        if np.prod(shape) > _MOST_FRAME_PIXELS:
            return None
        total, highest, cells = np.zeros(shape), np.full(shape, -np.inf, np.float32), []
        lowest = -highest
        for index in indices:
            frame = image.read(index)
            present = np.isfinite(frame)
            frame[~present] = np.median(frame[present]) if 0 < present.mean() < 1 else 0
            total += frame
            np.minimum(lowest, frame, out=lowest)
            np.maximum(highest, frame, out=highest)
            cells.append(_cells(frame - frame.mean()))
        count = len(indices)
        if count >= _TRIMMED_FROM:
            # A cosmic ray in one frame must not be printed onto every result.
            total -= lowest.astype(float) + highest
        mean = (total / (count - 2 * (count >= _TRIMMED_FROM))).astype(np.float32)
        varying = np.var(cells, axis=0, ddof=1).mean() / count if count > 1 else np.inf
        power = np.square(np.mean(cells, axis=0)).mean()
        return cls(mean, count, float(1 - varying / power) if power > 2 * varying else 0.0)

    def pattern(self, scan: list[Window], origin: tuple[int, int]) -> Float32 | None:
        """Offsets with a mean of 0, for a scan whose corner lies at `origin`. None if it holds none."""
        centred = self.frame - self.frame.mean(dtype=np.float64).astype(np.float32)
        shading = _enlarged(_cells(centred), centred.shape)
        rest = centred - shading
        columns, rows = rest.mean(axis=0, keepdims=True), rest.mean(axis=1, keepdims=True)
        rest -= columns + rows
        theirs = np.array([window.values for window in scan], np.float64)
        ours = np.array([centred[origin[0] :, origin[1] :][window.box] for window in scan], np.float64)
        ours[np.isnan(theirs)] = np.nan
        by_column, by_row, by_pixel = map(share_of, differences(theirs), differences(ours), strict=True)
        steady = self.steady if self.count > 1 else by_pixel
        if not (by_column or by_row or by_pixel or steady):
            return None
        found = steady * shading + by_column * columns + by_row * rows + by_pixel * rest
        return np.asarray(found - found.mean(), np.float32)


def differences(planes: Array) -> tuple[Array, Array, Array]:
    """They show the columns', the rows' and the pixels' offsets alone, and little of the specimen."""
    across, down = np.diff(planes, axis=2), np.diff(planes, axis=1)
    return np.nansum(across, axis=1), np.nansum(down, axis=2), np.nan_to_num(np.diff(down, axis=2))


def share_of(scan: Array, darks: Array) -> float:
    """The least-squares share of `darks` in `scan`, or 0 where it may be chance."""
    power = float(np.square(darks).sum())
    if not power:
        return 0.0
    share = float((scan * darks).sum()) / power
    # Windows overlap and planes repeat, so they are less independent than they are many.
    doubt = np.sqrt(np.square(scan - share * darks).mean() * len(darks) ** 0.5 / power)
    return min(share, 1.0) if share > _SIGNIFICANT * doubt else 0.0


def _cells(frame: Float32) -> Array:
    """The means of squares of about `_CELL` pixels a side."""
    found: Array = frame
    for axis, length in enumerate(frame.shape):
        edges = np.linspace(0, length, max(1, length // _CELL) + 1).astype(int)
        found = np.add.reduceat(found, edges[:-1], axis) / np.expand_dims(np.diff(edges), 1 - axis)
    return found


def _enlarged(cells: Array, shape: tuple[int, ...]) -> Float32:
    """Linear between the cells' centres."""
    down, across = (
        np.maximum(
            0,
            1
            - np.abs(((np.arange(n) + 0.5) * count / n - 0.5).clip(0, count - 1)[:, None] - np.arange(count)),
        )
        for n, count in zip(shape, cells.shape, strict=True)
    )
    return np.asarray(down @ cells @ across.T, np.float32)
