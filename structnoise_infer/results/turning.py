"""Copy a result that was computed sinogram by sinogram into the order of its input's frames."""

from contextlib import closing
from dataclasses import replace
from itertools import groupby

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks
from structnoise_infer.results.layout import Block, Layout
from structnoise_infer.results.store import Store


def turned_layout(layout: Layout, axis: int) -> Layout:
    """With the rows and the leading `axis` swapped."""
    return replace(layout, shape=_swapped(layout.shape, axis))


def turn(source: Store, target: Store, axis: int) -> None:
    """It goes cube by cube, so that a chunk is decoded once and the scratch file stays bounded."""
    layout = target.layout

    def cube(block: Block) -> tuple[int, ...]:
        first = (at // layout.side if n == axis else at for n, at in enumerate(block.planes[0]))
        return (*first, *(span.start for span in block.box))

    blocks = sorted(layout.blocks(layout.side), key=cube)
    for image in layout.images:
        for _, group in groupby(blocks, cube):
            with closing(Access(scratch_folder=source.root)) as access:
                pixels = _pixels(source, image, access)
                for block in group:
                    boxes = ((*(slice(at, at + 1) for at in plane), *block.box) for plane in block.planes)
                    planes = [pixels[_swapped(box, axis)].swapaxes(axis, -2) for box in boxes]
                    values = np.reshape(planes, (len(planes), *planes[0].shape[-2:]))
                    target.write_chunk(image, 0, block.planes[0], block.box, values)
    for block in filter(layout.is_last, blocks):
        target.write_pyramid(block.planes[0])


def _swapped[T](entries: tuple[T, ...], axis: int) -> tuple[T, ...]:
    swapped = list(entries)
    swapped[axis], swapped[-2] = entries[-2], entries[axis]
    return tuple(swapped)


def _pixels(store: Store, image: str, access: Access) -> Blocks:
    layout = store.layout
    chunk = (*layout.depths, *layout.chunk(0))

    def decode(place: tuple[int, ...]) -> Array:
        *plane, row, column = (at * size for at, size in zip(place, chunk, strict=True))
        return store.read_chunk(image, 0, tuple(plane), row, column).reshape(chunk)

    return Blocks(access, layout.shape, layout.dtype_of(image), chunk, decode)
