"""The pixels of a run of TIFF pages, as a lazy array. Nothing that is missing is filled in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import PHOTOMETRIC, TiffFrame, TiffPage

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, flat_index, uncompressed
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.metadata import rgb_channels
from structnoise_infer.images.shortfall import cut_short, first_planes, missing_planes
from structnoise_infer.images.stored import Shortfall, Stored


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


def page_array(
    access: Access,
    shape: tuple[int, ...],
    axes: str,
    layout: TiffPage,
    pages: Sequence[Location | None],
    *,
    palette: bool,
    run: bool = False,
) -> Stored:
    """Pages that are all laid out like `layout`, as one array. With `run`, raw planes follow a lone page.

    With `palette`, a colour table that is no ramp is applied: its indices then measure nothing.
    """
    pixels, shortfall = _pixels(access, shape, layout, pages, run)
    files = tuple(dict.fromkeys(page.path for page in pages if page))
    table = layout.colormap if palette and layout.photometric == PHOTOMETRIC.PALETTE else None
    if table is not None and not _is_ramp(table, layout):
        indexed = Stored(pixels, axes, files, shortfall=shortfall)
        shown = replace(indexed, pixels=_through_palette(pixels, table), indexed=indexed)
        if len(shown.pixels.shape) == len(shape):
            return shown
        return replace(shown, axes=axes + "S", channels=rgb_channels(3))
    is_rgb = layout.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and "S" in axes
    channels = rgb_channels(layout.samplesperpixel) if is_rgb else ()
    return Stored(
        pixels, axes, files, channels=channels, bits=int(np.max(layout.bitspersample)), shortfall=shortfall
    )


def _is_ramp(table: Array, layout: TiffPage) -> bool:
    grey = (table == table[0]).all(axis=0)
    # A Zeiss SEM gives a few entries of its grey ramp to the colours of annotations.
    rises = np.diff((table[:, grey] if layout.is_sem and grey.mean() > 0.5 else table).astype(np.int32))
    return bool((rises >= 0).all() or (rises <= 0).all())


def _pixels(
    access: Access, shape: tuple[int, ...], layout: TiffPage, found: Sequence[Location | None], run: bool
) -> tuple[Blocks, Shortfall | None]:
    if layout.dtype is None:
        raise RefusalError(f"has an unsupported pixel type of {layout.bitspersample} bits")
    first = next(page for page in found if page)
    declared = math.prod(shape) // layout.size
    check_size(declared, layout.imagelength, layout.imagewidth)
    grid = next((shape[:n] for n in range(len(shape)) if math.prod(shape[:n]) == declared), None)
    if grid is None:
        raise RefusalError(f"declares shape {shape}, which pages of shape {layout.shape} cannot make up")
    raw = layout.is_final and all(len(page.offsets) == 1 for page in found if page)
    if run and raw:
        start, pages = int(first.offsets[0]), [first]
        held = first_planes(grid, (first.path.stat().st_size - start) // layout.nbytes)
        reason = cut_short(first.path, start + declared * layout.nbytes)
        shortfall = Shortfall(reason, held) if reason else None
    else:
        found = [*found, *[None] * (declared - len(found))]
        shortfall = _shortfall(found, grid)
        # Missing pages are refused or cropped off, so what stands in for them is never read.
        pages = [page or first for page in found]

    if raw:
        dtype = layout.dtype.newbyteorder(layout.parent.byteorder)
        runs = [(page.path, int(page.offsets[0])) for page in pages]
        return uncompressed(access, shape, dtype, runs), shortfall
    return _segmented(access, shape, layout.dtype, layout, pages), shortfall


def _shortfall(pages: Sequence[Location | None], grid: tuple[int, ...]) -> Shortfall | None:
    size_of = cache(lambda path: path.stat().st_size)
    held, reason = np.zeros(len(pages), bool), None
    for number, page in enumerate(pages):
        if page:
            end = int((page.offsets + page.counts).max())
            held[number] = end <= size_of(page.path)
            reason = reason if held[number] else cut_short(page.path, end)
    return Shortfall(reason, held.reshape(grid)) if reason else missing_planes(held.reshape(grid))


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


def _through_palette(indices: Blocks, colormap: Array) -> Blocks:
    """Palette indices as RGB along a new last axis, or as one grey value if the palette has no colour."""
    # TIFF asks for 16-bit entries, but some writers store 8-bit ones.
    table = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T
    if (table == table[:, :1]).all():
        table = table[:, 0]
    return Blocks(
        indices.access,
        indices.shape + table.shape[1:],
        table.dtype,
        indices.block + table.shape[1:],
        lambda place: table.take(indices.decode(place[: len(indices.shape)]), axis=0),
    )
