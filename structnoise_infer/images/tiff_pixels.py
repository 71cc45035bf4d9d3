"""The pixels of a run of TIFF pages, as a lazy array. Nothing that is missing is filled in."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import TiffFrame, TiffPage

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, check_length, flat_index, uncompressed
from structnoise_infer.images.guard import RefusalError, missing_planes


class Location(NamedTuple):
    """Where a page's strips or tiles lie: far lighter than the page, of which there can be millions."""

    path: Path
    offsets: Array
    counts: Array
    jpeg_tables: bytes | None


def locate(page: TiffPage | TiffFrame, path: Path) -> Location:
    layout = page.keyframe
    assert layout is not None
    offsets, counts = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
    if not (len(offsets) and len(offsets) == len(counts) and offsets.all() and counts.all()):
        raise RefusalError(f"page {page.index + 1} of {path.name} was not fully written")
    # LSM files hold byte counts that are not to be trusted.
    if layout.is_final and counts.sum() < layout.nbytes and not layout.parent.is_lsm:
        raise RefusalError(
            f"is damaged: page {page.index + 1} claims {layout.nbytes:,} bytes of pixels "
            f"and holds {counts.sum():,}"
        )
    if layout.is_final and (layout.parent.is_lsm or (offsets[1:] == (offsets + counts)[:-1]).all()):
        offsets, counts = offsets[:1].copy(), np.array([layout.nbytes])
    return Location(path, offsets, counts, page.jpegtables)


def page_pixels(
    access: Access, shape: tuple[int, ...], layout: TiffPage, pages: Sequence[Location]
) -> Blocks:
    """`pages`, all laid out like `layout`, as one array. A lone page may be followed by raw planes."""
    if layout.dtype is None:
        raise RefusalError(f"has an unsupported pixel type of {layout.bitspersample} bits")
    raw = layout.is_final and all(len(page.offsets) == 1 for page in pages)
    declared = math.prod(shape) // layout.size
    if declared != len(pages) and not (raw and len(pages) == 1):
        raise missing_planes(declared, len(pages))

    ends: dict[Path, int] = {}
    for page in pages:
        counts = page.counts * (declared // len(pages))
        ends[page.path] = max(ends.get(page.path, 0), int((page.offsets + counts).max()))
    for path, end in ends.items():
        check_length(path, end)

    if raw:
        dtype = layout.dtype.newbyteorder(layout.parent.byteorder)
        return uncompressed(access, shape, dtype, [(page.path, int(page.offsets[0])) for page in pages])
    return _segmented(access, shape, layout.dtype, layout, pages)


def _segmented(
    access: Access, shape: tuple[int, ...], dtype: np.dtype[Any], layout: TiffPage, pages: Sequence[Location]
) -> Blocks:
    if layout.is_tiled:
        segment = (1, layout.tiledepth, layout.tilelength, layout.tilewidth, layout.shaped[4])
    else:
        segment = (1, 1, layout.rowsperstrip, *layout.shaped[3:])
    # The series' last axes are the page's, but either may have axes of length 1 that the other lacks.
    inner = [axis for axis, length in enumerate(layout.shaped) if length > 1]
    outer = [axis for axis, length in enumerate(shape) if length > 1][::-1][: len(inner)][::-1]
    if [shape[axis] for axis in outer] != [layout.shaped[axis] for axis in inner]:
        raise RefusalError(f"declares shape {shape}, which pages of shape {layout.shape} cannot make up")
    sizes = {axis: segment[own] for axis, own in zip(outer, inner, strict=True)}
    block = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    grid = [-(-length // size) for length, size in zip(shape, block, strict=True)]
    per_page = math.prod(grid) // len(pages)
    if any(len(page.offsets) < per_page for page in pages):
        raise RefusalError("is damaged: a page has fewer strips or tiles than its size needs")
    decode_segment: Callable[..., Any] = layout.decode

    def decode(place: tuple[int, ...]) -> Array:
        number, at = divmod(flat_index(place, grid), per_page)
        page = pages[number]
        data = access.read_bytes(page.path, int(page.offsets[at]), int(page.counts[at]))
        pixels: Array = decode_segment(data, at, jpegtables=page.jpeg_tables, jpegheader=layout.jpegheader)[0]
        pixels = pixels[np.newaxis][tuple(slice(length) for length in layout.shaped)]
        lengths = {axis: pixels.shape[own] for axis, own in zip(outer, inner, strict=True)}
        return pixels.reshape([lengths.get(axis, 1) for axis in range(len(shape))])

    return Blocks(access, shape, dtype, block, decode)


def in_colour(indices: Blocks, colormap: Array) -> Blocks:
    """Palette indices as RGB, along a new last axis."""
    # TIFF asks for 16-bit entries, but some writers store 8-bit ones.
    colours = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T
    return Blocks(
        indices.access,
        (*indices.shape, 3),
        colours.dtype,
        (*indices.block, 3),
        lambda place: colours.take(indices.decode(place[:-1]), axis=0),
    )
