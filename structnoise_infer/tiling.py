"""Pure geometry: cut a region into tiles, each with the context that a network needs around it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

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
