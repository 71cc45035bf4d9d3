"""Lazy arrays, put together from the blocks in which a file stores them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import MAX_CACHE_BYTES, Access
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError
from structnoise_infer.images.limits import check_block
from structnoise_infer.images.stored import Box

_RAW_BLOCK_BYTES, _BAND_BYTES = 2**18, 2**24
# An axis this short holds colours or channels, and reading past them costs little.
_FEW = 4


@dataclass(frozen=True, eq=False)
class Blocks:
    """An array on a regular grid of blocks: strips, tiles, chunks or frames.

    `decode` takes a block's place on the grid. A block at an edge may come cropped or padded.
    `read_part` reads a box within a block. Where a format allows that, little needs to be cached.
    """

    access: Access
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    block: tuple[int, ...]
    decode: Callable[[tuple[int, ...]], Array]
    read_part: Callable[[tuple[int, ...], Box], Array] | None = None
    _spilled: dict[tuple[int, ...], tuple[int, tuple[int, ...]]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        check_block(self.block, self.dtype.itemsize)

    def __getitem__(self, box: Box, /) -> Array:
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        overlaps = [_overlaps(span, size) for span, size in zip(box, self.block, strict=True)]
        with self.access.lock:
            if self.access.closed:
                raise RefusalError("is closed; read it inside the `with open_images(...)` block")
            read = self._way_to_read(out.shape, [len(axis) for axis in overlaps])
            for overlap in itertools.product(*overlaps):
                place, source, target = zip(*overlap, strict=True)
                part = read(place, source)
                if part.shape != out[target].shape:  # Assignment would broadcast a lone row.
                    raise RefusalError("is damaged: a block holds fewer pixels than its header declares")
                out[target] = part
        return out

    def _way_to_read(
        self, window: tuple[int, ...], counts: list[int]
    ) -> Callable[[tuple[int, ...], Box], Array]:
        """Plans for row-major windows like this one, plane after plane, so that no block is decoded twice."""
        spanned = [axis for axis, length in enumerate(window) if length > 1]
        shared = [axis for axis, length in enumerate(self.block) if length > 1 and axis not in spanned]
        # A sinogram cuts across the stored frames: it takes one row from each.
        cut = [axis for axis in shared if spanned and axis > spanned[0] and self.block[axis] > _FEW]
        if self.read_part and not (cut and cut[-1] > spanned[-1]):
            return self.read_part
        size = math.prod(self.block) * self.dtype.itemsize
        across = [-(-self.shape[axis] // self.block[axis]) for axis in spanned]
        plane = size * math.prod(across)
        if shared and plane <= MAX_CACHE_BYTES:
            self.access.reserve(plane + plane // 4)
        elif cut:
            return partial(self._from_scratch, cut[-1])
        else:
            band = size * math.prod(counts[axis] for axis in spanned[:-1]) * math.prod(across[-1:])
            self.access.reserve(band + band // 2)
        return self._from_cache

    def _from_cache(self, place: tuple[int, ...], part: Box) -> Array:
        return self.access.cached((self, place), partial(self.decode, place))[part]

    def _from_scratch(self, axis: int, place: tuple[int, ...], part: Box) -> Array:
        """The block is kept on disk with `axis` first, so that what one plane needs of it is one run."""
        if (axis, *place) not in self._spilled:
            block = self.decode(place).astype(self.dtype, copy=False).swapaxes(0, axis)
            self._spilled[axis, *place] = self.access.spill(block.tobytes()), block.shape
        offset, shape = self._spilled[axis, *place]
        swapped = list(part)
        swapped[0], swapped[axis] = part[axis], part[0]
        return _read_rows(self.access, None, offset, shape, self.dtype, tuple(swapped)).swapaxes(0, axis)


def _read_rows(
    access: Access, path: Path | None, offset: int, shape: Sequence[int], dtype: np.dtype[Any], part: Box
) -> Array:
    """`part` of the row-major array at `offset`, in one read of whole rows."""
    axis = next((axis for axis, length in enumerate(shape) if length > 1), 0)
    rows, row_bytes = range(shape[axis])[part[axis]], math.prod(shape[axis + 1 :]) * dtype.itemsize
    data = access.read_bytes(path, offset + rows.start * row_bytes, len(rows) * row_bytes)
    found = np.frombuffer(data, dtype).reshape(*shape[:axis], len(rows), *shape[axis + 1 :])
    return found[(slice(None),) * (axis + 1) + part[axis + 1 :]]


def _overlaps(span: slice, size: int) -> list[tuple[int, slice, slice]]:
    """For each block that `span` meets: its number, the shared part within it, and that within the span."""
    found = []
    for number in range(span.start // size, (span.stop - 1) // size + 1):
        origin = number * size
        start, stop = max(span.start, origin), min(span.stop, origin + size)
        found.append(
            (number, slice(start - origin, stop - origin), slice(start - span.start, stop - span.start))
        )
    return found


def flat_index(place: Sequence[int], grid: Sequence[int]) -> int:
    """The row-major number of `place`; axes past the end of `grid` are left out."""
    number = 0
    for at, length in zip(place, grid, strict=False):
        number = number * length + at
    return number


def uncompressed(
    access: Access, shape: tuple[int, ...], dtype: np.dtype[Any], runs: Sequence[tuple[Path | None, int]]
) -> Blocks:
    """A row-major array that lies in equal runs, each at (file, offset) and of whole trailing axes."""
    run = math.prod(shape) // len(runs)
    if run not in (math.prod(shape[axis:]) for axis in range(len(shape))):
        raise RefusalError(f"declares shape {shape}, which {len(runs):,} pages cannot make up")
    block = [1] * len(shape)
    for axis in reversed(range(len(shape))):
        inner = math.prod(block)
        # Small frames are not bundled: nothing is cached, so a bundle would be read once for each.
        if inner >= run or sum(length > _FEW for length in block) == 2:
            break
        block[axis] = max(1, min(shape[axis], _RAW_BLOCK_BYTES // (inner * dtype.itemsize)))
        if block[axis] < shape[axis]:
            break

    whole = (slice(None),) * len(shape)

    def read_part(place: tuple[int, ...], part: Box = whole) -> Array:
        corner = [at * size for at, size in zip(place, block, strict=True)]
        lengths = [min(size, length - at) for at, size, length in zip(corner, block, shape, strict=True)]
        number, within = divmod(flat_index(corner, shape), run)
        path, offset = runs[number]
        return _read_rows(access, path, offset + within * dtype.itemsize, lengths, dtype, part)

    return Blocks(access, shape, dtype, tuple(block), read_part, read_part)


def unpacked(
    access: Access, stream: IO[bytes] | BufferedIOBase, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Blocks:
    """The row-major array that comes next in a compressed stream, which allows no random access."""
    offset, left = access.spill(b""), math.prod(shape) * dtype.itemsize
    while left:
        piece = stream.read(min(left, _RAW_BLOCK_BYTES))
        if not piece:
            raise RefusalError(f"is cut short: {left:,} bytes of its pixels are missing; {COPY_AGAIN}")
        access.spill(piece)
        left -= len(piece)
    stream.read(1)  # The checksum is tested on reaching the end.
    return uncompressed(access, shape, dtype, [(None, offset)])


def band(shape: tuple[int, ...], dtype: np.dtype[Any], plane_axes: int) -> tuple[int, ...]:
    """A block of whole rows of one plane, for an array that has no blocks of its own."""
    rows, *row = shape[-plane_axes:]
    most = max(1, _BAND_BYTES // (math.prod(row) * dtype.itemsize))
    return (*[1] * (len(shape) - plane_axes), min(rows, most), *row)


def block_at(place: Sequence[int], block: Sequence[int]) -> Box:
    """The box of the block at `place` on the grid."""
    return tuple(slice(at * size, (at + 1) * size) for at, size in zip(place, block, strict=True))
