"""Pure geometry: cut a region into tiles, each with the context that a network needs around it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from math import inf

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


def fitted_tiles(
    region: Box, shape: tuple[int, ...], size: int, halo: int, stride: int, most: float = inf
) -> list[Tile]:
    """The grid of cores of at most `size` a side that wastes least on halos, with windows of `most` pixels.

    The windows are of nearly one size, so that they take the same time and memory.
    """

    def cuts(axis: int) -> Iterator[tuple[list[slice], int, int]]:
        """Ever finer ones: the cores, the longest window, and all windows together."""
        span, length = region[axis], shape[axis - 2]
        total = span.stop - span.start
        for count in range(fewest := -(-total // size), max(fewest, total // max(1, halo)) + 1):
            cores = _cut(span, length, count, halo, stride)
            if not all(0 < core.stop - core.start <= size for core in cores):
                cores = _cut(span, length, count, 0, 1)
            sides = [extent(surround((one, one), (length, length), halo, stride).window)[0] for one in cores]
            yield cores, max(sides), sum(sides)

    rows, columns = next(cuts(0)), next(cuts(1))
    if rows[1] * columns[1] > most:
        rows, columns = min(
            product(cuts(0), cuts(1)),
            key=lambda grid: (max(most, grid[0][1] * grid[1][1]), grid[0][2] * grid[1][2]),
        )
    return [surround(core, shape, halo, stride) for core in product(rows[0], columns[0])]


def _cut(span: slice, length: int, count: int, halo: int, stride: int) -> list[slice]:
    """A core at the plane's edge needs no halo there, so it is that much longer."""
    first, last = max(span.start, halo), min(span.stop, length - halo)
    edges = (round((first + (last - first) * n // count) / stride) * stride for n in range(1, count))
    return [slice(*ends) for ends in pairwise((span.start, *edges, span.stop))]


def grown(tile: Tile, shape: tuple[int, ...], multiple: int, stride: int) -> Tile:
    """The tile with more context: each side, once padded to the stride, is a `multiple` or the plane's."""

    def grow(span: slice, length: int) -> slice:
        side = round_up(span.stop - span.start, round_up(multiple, stride))
        start = max(0, min(span.start, round_up(length, stride) - side))
        return slice(start, min(length, start + side))

    return Tile(tile.core, (grow(tile.window[0], shape[-2]), grow(tile.window[1], shape[-1])))
