"""TIFF in all its dialects: which pages make up which series."""

import json
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from tifffile import TiffFile, TiffFileError, TiffPage, TiffPageSeries

from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.readers.ome_xml import (
    Ome,
    check_declared,
    images_with_pixels,
    missing_member,
    read_ome,
)
from structnoise_infer.images.readers.prairie import with_prairie
from structnoise_infer.images.readers.scanimage import read_scanimage
from structnoise_infer.images.readers.tiff_damage import (
    broken_list,
    check_closed,
    check_first_page,
    page_count,
)
from structnoise_infer.images.readers.tiff_metadata import with_imagej, with_lsm, with_ome, with_resolution
from structnoise_infer.images.readers.tiff_pixels import Location, locate, page_array
from structnoise_infer.images.shortfall import flawed
from structnoise_infer.images.stored import Stored
from structnoise_infer.marks import OWN_MARK

# Files whose metadata tells tifffile how their pages are arranged.
_DIALECTS = {"ome", "imagej", "lsm", "mmstack", "ndtiff", "fluoview", "stk", "sis", "nih"}
_DIALECTS |= {"svs", "scn", "qpi", "ndpi", "bif", "avs", "eer", "philips", "mdgel"}
_SLIDE_PREVIEWS = ("Thumbnail", "Label", "Macro")


def read(path: Path, access: Access) -> list[Stored]:
    with _open(path) as tiff:
        check_first_page(tiff)
        first = tiff.pages.first
        check_size(first.samplesperpixel, first.imagelength, first.imagewidth)
        # Fiji keeps the LSM tag of a file that it converts, but not the thumbnail after every plane.
        is_lsm = first.is_lsm and tiff.pages.is_multipage and tiff.pages.get(1).aspage().is_reduced
        ome = read_ome(path, tiff.ome_metadata)
        if first.is_scanimage and not (ome or tiff.is_imagej):
            return [read_scanimage(tiff, path, access)]
        if not (ome or is_lsm):
            return _arrays(tiff, path, access, None)

    if ome:
        check_declared(ome)
    entry, xml = (ome.entry, ome.xml) if ome else (path, None)
    with TiffFile(
        entry, omexml=xml, is_lsm=is_lsm, is_scanimage=False, is_mmstack=False if ome else None
    ) as tiff:
        check_first_page(tiff)
        return _arrays(tiff, entry, access, ome)


def _open(path: Path) -> TiffFile:
    try:
        return TiffFile(path, is_lsm=False, is_scanimage=False)
    except (struct.error, TiffFileError) as error:
        # With these tifffile reports a header or a first directory that the file ends in.
        if isinstance(error, struct.error) or "corrupted" in str(error):
            raise RefusalError(f"is cut short or damaged in its first page; {COPY_AGAIN}") from error
        raise


def _arrays(tiff: TiffFile, path: Path, access: Access, ome: Ome | None) -> list[Stored]:
    flaw = broken_list(tiff) or (ome and _missing_from_set(ome))
    try:
        # The file's own flags may read the second page, which a file that is cut short can end in.
        flagged = tiff if page_count(tiff) > 1 or not flaw else tiff.pages.first
        described = any(getattr(flagged, f"is_{dialect}", False) for dialect in _DIALECTS)
        arrays = _unfinished_stack(tiff, path, access, broken=bool(flaw)) if not ome else []
        arrays = arrays or ([] if described else _plain_stacks(tiff, path, access))
        arrays = arrays or list(_described_series(tiff, access, ome))
    except Exception as error:
        if flaw:  # Whatever went wrong, this is its cause.
            raise RefusalError(flaw) from error
        raise
    if flaw:
        return [flawed(stored, flaw) for stored in arrays]
    check_closed(tiff, math.prod(arrays[0].pixels.shape) // tiff.pages.first.size if arrays else 1)
    return arrays


def _missing_from_set(ome: Ome) -> str | None:
    if absent := [file for file in ome.files if not file.is_file()]:
        return missing_member(absent[0])
    held = len(images_with_pixels(ome))
    return (
        f"declares {len(ome.images)} images and holds the pixels of {held}"
        if held < len(ome.images)
        else None
    )


def _unfinished_stack(tiff: TiffFile, path: Path, access: Access, *, broken: bool) -> list[Stored]:
    """The stack that ImageJ or tifffile declared, if pages are missing. tifffile would drop its shape."""
    first, imagej, held = tiff.pages.first, tiff.imagej_metadata, page_count(tiff)
    if imagej and (broken or any(series.kind == "generic" for series in tiff.series)):
        sizes = {
            axis: imagej.get(key, 1)
            for axis, key in zip("TZC", ("frames", "slices", "channels"), strict=True)
        }
        sizes = {axis: size for axis, size in sizes.items() if size > 1} or {"Q": imagej.get("images", 1)}
        shape, axes, run = (*sizes.values(), *first.shape), "".join(sizes) + first.axes, broken or held == 1
    elif (first.shaped_description or "").startswith("{") and not imagej:
        metadata = json.loads(first.shaped_description or "")
        shape, run = tuple(metadata["shape"]), broken or metadata.get("truncated", False)
        axes = metadata.get("axes", first.axes.rjust(len(shape), "Q"))
        if math.prod(shape) <= held * first.size or (metadata.get("truncated") and held > 1):
            return []
    else:
        return []
    # Both may write all the pixels first, and the directories of the later pages last.
    run = run and (held == 1 or _follows(tiff.pages.get(1).aspage(), first))
    count = 1 if run else min(held, math.prod(shape) // first.size)
    pages = [tiff.pages.get(number, cache=False).aspage() for number in range(count)]
    found = [locate(page, path) if page.hash == first.hash else None for page in pages]
    stored = page_array(access, shape, axes, first, found, palette=not imagej, run=run)
    if not stored.shortfall and not broken:
        return []
    return [with_imagej(stored, first, imagej) if imagej else with_resolution(stored, first)]


def _follows(page: TiffPage, before: TiffPage) -> bool:
    return page.is_final and page.dataoffsets[0] == before.dataoffsets[0] + before.nbytes


def _plain_stacks(tiff: TiffFile, path: Path, access: Access) -> list[Stored]:
    """Pages of one layout as one stack, or nothing if tifffile's descriptions arrange them otherwise.

    tifffile itself makes a series of each appended page, and drops a half-size image as a pyramid level.
    """
    if tiff.is_shaped and not tiff.pages.is_multipage:
        return []
    stacks: dict[int, tuple[TiffPage, list[Location]]] = {}
    for number in range(page_count(tiff)):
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
        arrays.append(with_resolution(page_array(access, shape, axes, layout, pages, palette=True), layout))
    return arrays


def _stands_alone(page: TiffPage) -> bool:
    """Whether a page that tifffile wrote is a whole, unnamed array."""
    description = page.shaped_description or ""
    if not description.startswith("{"):
        return False
    metadata = json.loads(description)
    return math.prod(metadata["shape"]) == page.size and "name" not in metadata


def _described_series(tiff: TiffFile, access: Access, ome: Ome | None) -> Iterator[Stored]:
    images = images_with_pixels(ome) if ome else []
    _check_arrangement(tiff, len(images) if ome else None)
    for number, series in enumerate(tiff.series):
        layout = series.keyframe
        if number and not ome and (layout.is_reduced or series.name in _SLIDE_PREVIEWS):
            continue
        if series.transform:
            raise RefusalError(f"stores its values in the {series.kind} encoding; save it as a plain TIFF")
        palette = series.kind not in ("ome", "imagej", "lsm")
        stored = page_array(
            access,
            series.shape,
            _axes(series),
            layout,
            _pages(series),
            palette=palette,
            run=_is_one_run(series),
        )
        stored = replace(stored, name=series.name, is_result=layout.software.startswith(OWN_MARK))
        if ome:
            stored = replace(stored, files=tuple(file for file in ome.files if file.is_file()))
            yield with_prairie(with_ome(stored, images[number]), ome.entry)
        elif series.kind == "lsm":
            yield with_lsm(stored, tiff.lsm_metadata or {})
        elif series.kind == "imagej":
            yield with_imagej(stored, layout, tiff.imagej_metadata or {})
        else:
            yield with_resolution(stored, layout)


def _check_arrangement(tiff: TiffFile, ome_images: int | None) -> None:
    """Where metadata and pages disagree, tifffile ignores one of them and goes on."""
    kinds = [series.kind for series in tiff.series]
    if ome_images is not None and (kinds.count("ome") != ome_images or not ome_images):
        raise RefusalError(f"declares {ome_images} images and holds the pixels of {kinds.count('ome')}")
    if tiff.is_imagej and "generic" in kinds:
        raise RefusalError("has pages that its ImageJ description does not fit; save it again")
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


def _pages(series: TiffPageSeries) -> list[Location | None]:
    layout = series.keyframe
    declared, held = series.size // layout.size, len(layout.parent.pages) - layout.index
    if series.kind == "shaped" and held < declared and '"truncated": true' not in layout.description:
        raise RefusalError(f"declares {declared:,} planes in its last series and holds {held:,}")
    path_of = cache(Path)  # One object for all the pages of a file.
    pages = [layout] if _is_one_run(series) else series
    return [None if page is None else locate(page, path_of(page.parent.filehandle.path)) for page in pages]


def _axes(series: TiffPageSeries) -> str:
    axes = series.axes.replace("I", "Q")
    if series.kind == "shaped" and '"axes"' not in series.keyframe.description:
        # Given a stack of three or four planes and no hint, tifffile marks it as planar RGB.
        return axes.replace("SYX", "QYX")
    return axes
