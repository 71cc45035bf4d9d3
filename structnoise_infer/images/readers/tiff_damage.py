"""Signs of an unfinished TIFF, which tifffile only logs before it reads what is left."""

import struct
from contextlib import suppress

from tifffile import TiffFile, TiffFileError, TiffFrame, TiffPage

from structnoise_infer.images.guard import COPY_AGAIN, RefusalError

# Layout, description, resolution, palette, and the metadata of LSM and ImageJ. Other private tags are
# often malformed in sound files.
_NEEDED_TAGS = {258, 270, 273, 279, 282, 283, 320, 324, 325, 339, 347, 34412, 50839}


def check_first_page(tiff: TiffFile) -> None:
    if not len(tiff.pages):
        raise RefusalError(f"is cut short before its first page; {COPY_AGAIN}")
    first = tiff.pages.first
    if (_directory(first)[0] & _NEEDED_TAGS) - set(first.tags.keys()):
        raise RefusalError(f"is cut short or damaged: part of its metadata is missing; {COPY_AGAIN}")


def page_count(tiff: TiffFile) -> int:
    """The pages before any directory that the file ends in. tifffile takes stray bytes there for more."""
    with suppress(TiffFileError):
        if _directory(tiff.pages[-1])[1] == 0:
            return len(tiff.pages)
    for number in range(1, len(tiff.pages)):
        try:
            page = tiff.pages.get(number, cache=False)
        except TiffFileError:
            return number
        if _directory(page)[1] is None:
            return number
    return len(tiff.pages)


def broken_list(tiff: TiffFile) -> str | None:
    """The reason to refuse a file whose last page points to one that is not there."""
    count = page_count(tiff)
    following = _directory(tiff.pages[count - 1])[1]
    # ScanImage points to where the next page would go before it knows whether there will be one.
    if following == 0 or (tiff.pages.first.is_scanimage and following == tiff.filehandle.size):
        return None
    return f"is cut short: its list of pages breaks off after {count:,}; {COPY_AGAIN}"


def _directory(page: TiffPage | TiffFrame) -> tuple[set[int], int | None]:
    """A page's tag codes and the offset of the next page, which is None if the file ends before it."""
    if not page.offset:  # tifffile inferred it, past the reach of 32-bit offsets.
        return set(), 0
    form, file = page.parent.tiff, page.parent.filehandle
    file.seek(page.offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    entries, pointer = file.read(count * form.tagsize), file.read(form.offsetsize)
    if len(pointer) < form.offsetsize:
        return set(), None
    codes = {code for (code,) in struct.iter_unpack(f"{form.byteorder}H{form.tagsize - 2}x", entries)}
    return codes, struct.unpack(form.offsetformat, pointer)[0]


def check_closed(tiff: TiffFile, planes: int) -> None:
    """tifffile streams planes behind one page, and only counts them in the header when it closes."""
    first = tiff.pages.first
    if len(tiff.pages) > 1 or first.subifds or not (first.is_final and (tiff.is_shaped or tiff.is_imagej)):
        return
    end = first.dataoffsets[0] + planes * first.nbytes
    metadata_follows = any(tag.valueoffset >= end for tag in first.tags.values())
    if not metadata_follows and tiff.filehandle.size - end >= first.nbytes:
        raise RefusalError(
            f"holds more pixels than its header declares, so its writer never finished it; {COPY_AGAIN}"
        )
