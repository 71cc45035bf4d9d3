"""TIFF in all its dialects: which pages make up which series."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import RefusalError, missing_planes
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.ome_xml import Ome, check_declared, read_ome
from structnoise_infer.images.stored import Stored
from structnoise_infer.images.tiff_damage import check_closed, check_whole
from structnoise_infer.images.tiff_metadata import with_imagej, with_lsm, with_ome, with_resolution
from structnoise_infer.images.tiff_pixels import Location, in_colour, locate, page_pixels

# Files whose metadata tells tifffile how their pages are arranged.
_DIALECTS = {"ome", "imagej", "lsm", "mmstack", "ndtiff", "fluoview", "stk", "sis", "scanimage", "nih"}
_DIALECTS |= {"svs", "scn", "qpi", "ndpi", "bif", "avs", "eer", "philips", "mdgel"}
_SLIDE_PREVIEWS = ("Thumbnail", "Label", "Macro")


def read(path: Path, access: Access) -> list[Stored]:
    with TiffFile(path, is_lsm=False, is_scanimage=False) as tiff:
        if not len(tiff.pages):
            check_whole(tiff)
        first = tiff.pages.first
        check_size(first.samplesperpixel, first.imagelength, first.imagewidth)
        # Fiji keeps the LSM tag of a file that it converts, but not the thumbnail after every plane.
        is_lsm = first.is_lsm and tiff.pages.is_multipage and tiff.pages.get(1).aspage().is_reduced
        ome = read_ome(path, tiff.ome_metadata)
        if not (ome or is_lsm or first.is_scanimage):
            return _arrays(tiff, path, access, None)

    if ome:
        check_declared(ome)
    entry, xml = (ome.entry, ome.xml) if ome else (path, None)
    with TiffFile(entry, omexml=xml, is_lsm=is_lsm, is_mmstack=False if ome else None) as tiff:
        return _arrays(tiff, entry, access, ome)


def _arrays(tiff: TiffFile, path: Path, access: Access, ome: Ome | None) -> list[Stored]:
    check_whole(tiff)
    described = any(getattr(tiff, f"is_{dialect}") for dialect in _DIALECTS)
    arrays = [] if described else _plain_stacks(tiff, path, access)
    arrays = arrays or list(_described_series(tiff, access, ome))
    check_closed(tiff, math.prod(arrays[0].pixels.shape) // tiff.pages.first.size if arrays else 1)
    return arrays


def _plain_stacks(tiff: TiffFile, path: Path, access: Access) -> list[Stored]:
    """Pages of one layout as one stack, or nothing if tifffile's descriptions arrange them otherwise.

    tifffile itself makes a series of each appended page, and drops a half-size image as a pyramid level.
    """
    if tiff.is_shaped and not tiff.pages.is_multipage:
        return []
    stacks: dict[int, tuple[TiffPage, list[Location]]] = {}
    for number in range(len(tiff.pages)):
        page = tiff.pages.get(number, cache=False).aspage()
        if number and page.is_reduced:
            continue
        if tiff.is_shaped and not _stands_alone(page):
            return []
        stacks.setdefault(page.hash, (page, []))[1].append(locate(page, path))
    arrays = []
    for layout, pages in stacks.values():
        stack = len(pages) > 1
        shape, axes = (len(pages),) * stack + layout.shape, "Q" * stack + layout.axes
        arrays.append(with_resolution(_stored(access, shape, axes, layout, pages, palette=True), layout))
    return arrays


def _stands_alone(page: TiffPage) -> bool:
    """Whether a page that tifffile wrote is a whole, unnamed array."""
    description = page.shaped_description or ""
    if not description.startswith("{"):
        return False
    metadata = json.loads(description)
    return math.prod(metadata["shape"]) == page.size and "name" not in metadata


def _described_series(tiff: TiffFile, access: Access, ome: Ome | None) -> Iterator[Stored]:
    _check_arrangement(tiff, ome)
    for number, series in enumerate(tiff.series):
        layout = series.keyframe
        if number and not ome and (layout.is_reduced or series.name in _SLIDE_PREVIEWS):
            continue
        if series.transform:
            raise RefusalError(f"stores its values in the {series.kind} encoding; save it as a plain TIFF")
        palette = series.kind not in ("ome", "imagej", "lsm")
        stored = _stored(access, series.shape, _axes(series), layout, _pages(series), palette=palette)
        stored = replace(stored, name=series.name, files=ome.files if ome else stored.files)
        if ome:
            yield with_ome(stored, ome.images[number])
        elif series.kind == "lsm":
            yield with_lsm(stored, tiff.lsm_metadata or {})
        elif series.kind == "imagej":
            yield with_imagej(stored, layout, tiff.imagej_metadata or {})
        else:
            yield with_resolution(stored, layout)


def _check_arrangement(tiff: TiffFile, ome: Ome | None) -> None:
    """Where metadata and pages disagree, tifffile ignores one of them and goes on."""
    kinds = [series.kind for series in tiff.series]
    if ome and (kinds.count("ome") != len(ome.images) or not ome.images):
        raise RefusalError(f"declares {len(ome.images)} images and holds the pixels of {kinds.count('ome')}")
    if tiff.is_imagej and "generic" in kinds:
        raise missing_planes((tiff.imagej_metadata or {}).get("images", 1), len(tiff.pages))
    if not set(kinds) <= {"ome", "imagej", "shaped"}:
        return
    used: set[int] = set()
    for series in (level for full in tiff.series for level in full.levels):
        if _is_one_run(series):
            start = series.keyframe.index
            used.update(range(start, min(len(tiff.pages), start + series.size // series.keyframe.size)))
        else:
            here = tiff.filehandle.path
            used.update(page.index for page in series if page and page.parent.filehandle.path == here)
    shapes = {series.keyframe.shape for series in tiff.series}
    for number in sorted(set(range(len(tiff.pages))) - used):
        page = tiff.pages.get(number).aspage()
        if page.shape in shapes and not page.is_reduced:
            raise RefusalError(
                f"holds {len(tiff.pages):,} pages, but its metadata describes only {len(used):,}; "
                "save it again, so that none is left out"
            )


def _is_one_run(series: TiffPageSeries) -> bool:
    """Whether all planes follow the first page's, so that later pages need not even exist."""
    return series.kind in ("imagej", "shaped", "stk") and series.dataoffset is not None


def _pages(series: TiffPageSeries) -> list[Location]:
    layout = series.keyframe
    declared = series.size // layout.size
    if series.kind == "shaped":
        held = len(layout.parent.pages) - layout.index
        if held < declared and '"truncated": true' not in layout.description:
            raise missing_planes(declared, held)
    pages = [layout] if _is_one_run(series) else [page for page in series if page is not None]
    if len(pages) < declared and not _is_one_run(series):
        raise missing_planes(declared, len(pages))
    path_of = cache(Path)  # One object for all the pages of a file.
    return [locate(page, path_of(page.parent.filehandle.path)) for page in pages]


def _axes(series: TiffPageSeries) -> str:
    axes = series.axes.replace("I", "Q")
    if series.kind == "shaped" and '"axes"' not in series.keyframe.description:
        # Given a stack of three or four planes and no hint, tifffile marks it as planar RGB.
        return axes.replace("SYX", "QYX")
    return axes


def _stored(
    access: Access,
    shape: tuple[int, ...],
    axes: str,
    layout: TiffPage,
    pages: list[Location],
    *,
    palette: bool,
) -> Stored:
    """With `palette`, a colour table that is no ramp is applied: its indices then measure nothing."""
    pixels = page_pixels(access, shape, layout, pages)
    files = tuple(dict.fromkeys(page.path for page in pages))
    if palette and layout.photometric == PHOTOMETRIC.PALETTE and layout.colormap is not None:
        rises = np.diff(layout.colormap.astype(np.int32))
        if not ((rises >= 0).all() or (rises <= 0).all()):
            return Stored(in_colour(pixels, layout.colormap), axes + "S", files)
    return Stored(pixels, axes, files, bits=int(np.max(layout.bitspersample)))
