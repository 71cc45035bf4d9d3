"""Pure geometry: cut a region into tiles, each with the context that a network needs around it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """A tile's result covers `core`, and is computed from `window`. Both are (rows, columns)."""

    core: Box
    window: Box

    @property
    def inner(self) -> Box:
        """The core, counted from the window's corner."""
        return within(self.core, self.window)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def whole(shape: tuple[int, ...]) -> Box:
    return slice(0, shape[-2]), slice(0, shape[-1])


def extent(box: Box) -> tuple[int, int]:
    return box[0].stop - box[0].start, box[1].stop - box[1].start


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))
    return rows, columns


def surround(core: Box, shape: tuple[int, ...], halo: int, stride: int) -> Tile:
    """The tile for one core. Its window starts on the stride's grid, so every tile sees the same grid."""
    rows, columns = (
        slice(max(0, (span.start - halo) // stride * stride), min(length, round_up(span.stop + halo, stride)))
        for span, length in zip(core, shape[-2:], strict=True)
    )
    return Tile(core, (rows, columns))


def tiles(region: Box, shape: tuple[int, ...], size: int, halo: int, stride: int) -> Iterator[Tile]:
    """Tiles, in row-major order, whose cores of at most `size` a side cover `region` of a plane once."""
    rows, columns = (
        [slice(start, min(start + size, span.stop)) for start in range(span.start, span.stop, size)]
        for span in region
    )
    for core in product(rows, columns):
        yield surround(core, shape, halo, stride)


def even_tiles(region: Box, shape: tuple[int, ...], size: int, halo: int, stride: int) -> Iterator[Tile]:
    """As many tiles as `tiles` gives, but of nearly one size, so that they take the same time."""

    def cut(span: slice) -> list[slice]:
        length = span.stop - span.start
        count = -(-length // size)
        return [slice(*ends) for ends in pairwise(span.start + length * n // count for n in range(count + 1))]

    for core in product(cut(region[0]), cut(region[1])):
        yield surround(core, shape, halo, stride)


def halved(tile: Tile, shape: tuple[int, ...], halo: int, stride: int, most: int) -> Iterator[Tile]:
    """The tile, cut across its longer side until no window has over `most` pixels."""
    side = max(extent(tile.core))
    if prod(extent(tile.window)) <= most or side <= halo:
        yield tile
        return
    axis = extent(tile.core).index(side)
    span, other = tile.core[axis], tile.core[1 - axis]
    middle = span.start + side // 2
    for half in slice(span.start, middle), slice(middle, span.stop):
        core = (other, half) if axis else (half, other)
        yield from halved(surround(core, shape, halo, stride), shape, halo, stride, most)


def grown(tile: Tile, shape: tuple[int, ...], multiple: int, stride: int) -> Tile:
    """The tile with more context: each side, once padded to the stride, is a `multiple` or the plane's."""

    def grow(span: slice, length: int) -> slice:
        side = round_up(span.stop - span.start, round_up(multiple, stride))
        start = max(0, min(span.start, round_up(length, stride) - side))
        return slice(start, min(length, start + side))

    return Tile(tile.core, (grow(tile.window[0], shape[-2]), grow(tile.window[1], shape[-1])))
