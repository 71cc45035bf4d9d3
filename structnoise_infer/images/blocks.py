"""Lazy arrays, put together from the blocks in which a file stores them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import MAX_CACHE_BYTES, Access
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import check_block
from structnoise_infer.images.stored import Box

_RAW_BLOCK_BYTES = 2**18


@dataclass(frozen=True, eq=False)
class Blocks:
    """An array on a regular grid of blocks: strips, tiles, chunks or frames.

    `decode` takes a block's place on the grid. A block at an edge may come cropped or padded.
    """

    access: Access
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    block: tuple[int, ...]
    decode: Callable[[tuple[int, ...]], Array]
    cache: bool = True

    def __post_init__(self) -> None:
        check_block(self.block, self.dtype.itemsize)

    def __getitem__(self, box: Box, /) -> Array:
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        overlaps = [_overlaps(span, size) for span, size in zip(box, self.block, strict=True)]
        with self.access.lock:
            if self.access.closed:
                raise RefusalError("is closed; read it inside the `with open_images(...)` block")
            if self.cache:
                self.access.reserve(self._needed_again(out.shape, [len(axis) for axis in overlaps]))
            for overlap in itertools.product(*overlaps):
                place, source, target = zip(*overlap, strict=True)
                decode = partial(self.decode, place)
                part = (self.access.cached((self, place), decode) if self.cache else decode())[source]
                if part.shape != out[target].shape:  # Assignment would broadcast a lone row.
                    raise RefusalError("is damaged: a block holds fewer pixels than its header declares")
                out[target] = part
        return out

    def _needed_again(self, window: tuple[int, ...], counts: list[int]) -> int:
        """Bytes of the blocks that row-major windows like this one, plane after plane, come back to."""
        spanned = [axis for axis, length in enumerate(window) if length > 1]
        size = math.prod(self.block) * self.dtype.itemsize
        across = [-(-self.shape[axis] // self.block[axis]) for axis in spanned]
        plane = size * math.prod(across)
        shared_by_planes = any(length > 1 for axis, length in enumerate(self.block) if axis not in spanned)
        if shared_by_planes and plane <= MAX_CACHE_BYTES:
            return plane + plane // 4
        band = size * math.prod(counts[axis] for axis in spanned[:-1]) * math.prod(across[-1:])
        return band + band // 2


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
    access: Access, shape: tuple[int, ...], dtype: np.dtype[Any], runs: Sequence[tuple[Path, int]]
) -> Blocks:
    """A row-major array that lies in equal runs, each at (file, offset) and of whole trailing axes."""
    run = math.prod(shape) // len(runs)
    if run not in (math.prod(shape[axis:]) for axis in range(len(shape))):
        raise RefusalError(f"declares shape {shape}, which {len(runs):,} pages cannot make up")
    block = [1] * len(shape)
    for axis in reversed(range(len(shape))):
        inner = math.prod(block)
        # Small frames are not bundled: nothing is cached, so a bundle would be read once for each.
        if inner >= run or sum(length > 4 for length in block) == 2:
            break
        block[axis] = max(1, min(shape[axis], _RAW_BLOCK_BYTES // (inner * dtype.itemsize)))
        if block[axis] < shape[axis]:
            break

    def decode(place: tuple[int, ...]) -> Array:
        corner = [at * size for at, size in zip(place, block, strict=True)]
        lengths = [min(size, length - at) for at, size, length in zip(corner, block, shape, strict=True)]
        number, within = divmod(flat_index(corner, shape), run)
        path, offset = runs[number]
        data = access.read_bytes(path, offset + within * dtype.itemsize, math.prod(lengths) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(lengths)

    # The operating system already caches these bytes.
    return Blocks(access, shape, dtype, tuple(block), decode, cache=False)


def check_length(path: Path, needed: int) -> None:
    size = path.stat().st_size
    if size < needed:
        raise RefusalError(
            f"is cut short: the header needs {needed:,} bytes and {path.name} has {size:,}; "
            "copy it again, or wait until it is written"
        )
