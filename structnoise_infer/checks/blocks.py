"""Statistics taken block by block, so that their scatter tells how far chance can move them."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    def of(cls, windows: Sequence[Window], maps: Sequence[Array]) -> "Blocks":
        """Average each window's (statistics, H, W) maps over blocks. Mostly missing blocks are dropped."""
        parts = []
        for window, planes in zip(windows, maps, strict=True):
            rows, columns = (_starts(length) for length in planes.shape[1:])
            present = np.isfinite(planes)
            sums = _block_sums(np.where(present, planes, 0), rows, columns)
            counts = _block_sums(present, rows, columns)
            kept = counts.min(axis=1) >= planes[0].size / len(counts) / 4
            corners = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2) + window.corner
            frames = np.full(kept.sum(), window.frame)
            parts.append((sums[kept] / counts[kept], frames, corners[kept], counts.max(axis=1)[kept]))
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def select(self, kept: Array) -> "Blocks":
        return Blocks(self.values[kept], self.frames[kept], self.corners[kept], self.pixels[kept])

    @property
    def independent(self) -> int:
        return count_independent(self.frames, self.corners)

    def frame_means(self) -> Array:
        return np.array([self.values[self.frames == frame].mean(axis=0) for frame in np.unique(self.frames)])


def count_independent(frames: Array, corners: Array) -> int:
    """How many of these pieces count as independent: a stripe can tie a whole row or column together."""
    return sum(min(len(set(axis)) for axis in corners[frames == frame].T) for frame in np.unique(frames))


def shifted(plane: Array, lag: tuple[int, int]) -> Array:
    """The value `lag` (rows down, columns right) from each pixel, and NaN where that is outside."""
    reach = max(map(abs, lag))
    top, left = (reach + step for step in lag)
    return np.pad(plane, reach, constant_values=np.nan)[top:, left:][: plane.shape[0], : plane.shape[1]]


def _starts(length: int) -> Array:
    count = max(1, round(length / SIDE))
    return np.arange(count) * length // count


def _block_sums(planes: Array, rows: Array, columns: Array) -> Array:
    sums = np.add.reduceat(np.add.reduceat(planes, columns, axis=2, dtype=np.float64), rows, axis=1)
    return sums.reshape(len(planes), -1).T
