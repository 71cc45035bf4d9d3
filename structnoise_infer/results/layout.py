"""Pure geometry of a result: its images, chunks and pyramid, and the blocks in which it is computed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import isqrt, prod
from typing import Any

import numpy as np

from structnoise_infer.tiling import Box, extent, tiles, whole

CHUNK_SIDE = 1024
_MAX_DEPTH = 256
# For all images together, so that saved samples do not raise the memory in use.
_MAX_CHUNK_PIXELS = 2**24


@dataclass(frozen=True)
class Block:
    """A unit of work that fills whole chunks: `box` of `planes`, which index the leading axes."""

    planes: tuple[tuple[int, ...], ...]
    box: Box

    @property
    def pixels(self) -> int:
        return len(self.planes) * prod(extent(self.box))


@dataclass(frozen=True)
class Layout:
    """`axes` is an ordered subset of TCZYX. `dtype` is the mean's; the other images are float32."""

    axes: str
    shape: tuple[int, ...]
    saved_samples: int = 0
    variance: bool = True
    dtype: str = "float32"

    @cached_property
    def images(self) -> list[str]:
        """The group of each image: the mean, the variance, then the samples."""
        return [
            "",
            *["variance"] * self.variance,
            *(f"samples/{number}" for number in range(self.saved_samples)),
        ]

    @cached_property
    def levels(self) -> list[tuple[int, ...]]:
        """The shape of each level. Rows and columns halve until a plane fits a screen."""
        *leading, height, width = self.shape
        shapes = [self.shape]
        while max(height, width) > CHUNK_SIDE and min(height, width) > 1:
            height, width = -(-height // 2), -(-width // 2)
            shapes.append((*leading, height, width))
        return shapes

    @cached_property
    def side(self) -> int:
        """The longest side of a chunk, a power of two."""
        return min(CHUNK_SIDE, 1 << (isqrt(_MAX_CHUNK_PIXELS // len(self.images)).bit_length() - 1))

    @cached_property
    def depths(self) -> tuple[int, ...]:
        """A chunk's length along the leading axes. Small planes share a chunk, but channels never do."""
        depths = [1] * (len(self.shape) - 2)
        stacked = [n for n, axis in enumerate(self.axes[:-2]) if axis != "C" and self.shape[n] > 1]
        if stacked:
            length = self.shape[stacked[-1]]
            most = min(_MAX_DEPTH, self.side**2 // prod(self.chunk(0)))
            # Evened out, so that the last chunk is not mostly padding.
            depths[stacked[-1]] = -(-length // -(-length // most))
        return tuple(depths)

    @property
    def nbytes(self) -> int:
        """Before compression."""
        return self.pixel_bytes * sum(map(prod, self.levels))

    @property
    def pixel_bytes(self) -> int:
        """Of all images together."""
        return sum(self.dtype_of(image).itemsize for image in self.images)

    def dtype_of(self, image: str) -> np.dtype[Any]:
        return np.dtype("float32" if image else self.dtype).newbyteorder("<")

    def chunk(self, level: int) -> tuple[int, int]:
        """A chunk's rows and columns."""
        height, width = self.levels[level][-2:]
        return min(height, self.side), min(width, self.side)

    def channel(self, plane: tuple[int, ...]) -> int:
        return plane[self.axes.index("C")] if "C" in self.axes else 0

    def is_last(self, block: Block) -> bool:
        """Whether `block` completes its planes."""
        return tuple(span.stop for span in block.box) == self.shape[-2:]

    def squares(self, region: Box, side: int) -> Iterator[Box]:
        return (tile.core for tile in tiles(region, self.shape, side, 0, 1))

    def runs(self, spans: Sequence[range] = ()) -> Iterator[tuple[tuple[int, ...], ...]]:
        """All planes, or those within `spans` of the leading axes, as many at a time as share a chunk."""
        cut = (
            [span[at : at + depth] for at in range(0, len(span), depth)]
            for span, depth in zip(spans or map(range, self.shape), self.depths, strict=False)
        )
        return (tuple(product(*run)) for run in product(*cut))

    def blocks(self, most: int) -> Iterator[Block]:
        """Blocks that cover level 0 once, in a fixed order, each as near to `most` a side as chunks allow."""
        side = self.side * (1 if self.saved_samples else max(1, most // self.side))
        return (Block(planes, box) for planes in self.runs() for box in self.squares(whole(self.shape), side))
