"""Statistics taken block by block, so that their scatter tells how far chance can move them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.checks.windows import Window

SIDE = 32


@dataclass(frozen=True)
class Blocks:
    """`values` is (blocks, statistics). Each block has a frame's number and a corner in that frame."""

    values: Array
    frames: Array
    corners: Array
    pixels: Array

    @classmethod
    def of(cls, windows: Sequence[Window], maps: Sequence[Array]) -> Blocks:
        """Average each window's (statistics, H, W) maps over blocks. Mostly missing blocks are dropped."""
        parts = []
        for window, planes in zip(windows, maps, strict=True):
            rows, columns = (_starts(length) for length in planes.shape[1:])
            present = np.isfinite(planes)
            sums = _block_sums(np.where(present, planes, 0), rows, columns)
            counts = _block_sums(present, rows, columns)
            kept = counts.min(axis=1) >= planes[0].size / len(counts) / 4
            corners = np.add(list(product(rows, columns)), window.corner)
            frames = np.full(kept.sum(), window.frame)
            parts.append((sums[kept] / counts[kept], frames, corners[kept], counts.max(axis=1)[kept]))
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def select(self, kept: Array) -> Blocks:
        return Blocks(self.values[kept], self.frames[kept], self.corners[kept], self.pixels[kept])

    @property
    def independent(self) -> int:
        return count_independent(self.frames, self.corners)

    def frame_means(self) -> Array:
        return np.array([self.values[self.frames == frame].mean(axis=0) for frame in np.unique(self.frames)])


def count_independent(frames: Array, corners: Array) -> int:
    """How many of these pieces count as independent: a stripe can tie a whole row or column together."""
    return sum(
        min(len(set(axis)) for axis in corners[frames == frame].T.tolist()) for frame in set(frames.tolist())
    )


def shifted(plane: Array, lags: Sequence[tuple[int, int]]) -> Array:
    """For each lag (rows down, columns right), the value that far from each pixel, or NaN outside."""
    reach, (height, width) = max(abs(step) for lag in lags for step in lag), plane.shape
    padded = np.full((height + 2 * reach, width + 2 * reach), np.nan, plane.dtype)
    padded[reach : reach + height, reach : reach + width] = plane
    return np.array([padded[reach + down :, reach + right :][:height, :width] for down, right in lags])


def median(values: Array) -> Array:
    """Along the first axis, of values without NaN. numpy's own takes five times as long."""
    ordered = np.sort(values, axis=0)
    middle: Array = np.add(ordered[(len(values) - 1) // 2], ordered[len(values) // 2], dtype=np.float64)
    return middle / 2


def _starts(length: int) -> list[int]:
    count = max(1, round(length / SIDE))
    return [block * length // count for block in range(count)]


def _block_sums(planes: Array, rows: list[int], columns: list[int]) -> Array:
    runs = np.add.reduceat(planes, columns, axis=2, dtype=np.result_type(planes, np.float32))
    sums = np.add.reduceat(runs, rows, axis=1, dtype=np.float64)
    return sums.reshape(len(planes), -1).T
