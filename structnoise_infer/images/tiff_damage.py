"""Signs of an unfinished TIFF, which tifffile only logs before it reads what is left."""

import struct

from tifffile import TiffFile, TiffFrame, TiffPage

from structnoise_infer.images.guard import RefusalError

# Layout, description, resolution, palette, and the metadata of LSM and ImageJ. Other private tags are
# often malformed in sound files.
_NEEDED_TAGS = {258, 270, 273, 279, 282, 283, 320, 324, 325, 339, 347, 34412, 50839}
_ADVICE = "copy it again, or wait until it is written"


def check_whole(tiff: TiffFile) -> None:
    if not len(tiff.pages):
        raise RefusalError(f"is cut short before its first page; {_ADVICE}")
    first, last = tiff.pages.first, tiff.pages[-1]
    if (_directory(first)[0] & _NEEDED_TAGS) - set(first.tags.keys()):
        raise RefusalError(f"is cut short or damaged: part of its metadata is missing; {_ADVICE}")
    # Pages that tifffile inferred, past the reach of 32-bit offsets, have no directory.
    if last.offset and _directory(last)[1] != 0:
        raise RefusalError(f"is cut short: its list of pages breaks off after {len(tiff.pages):,}; {_ADVICE}")


def _directory(page: TiffPage | TiffFrame) -> tuple[set[int], int | None]:
    """A page's tag codes and the offset of the next page, which is None if the file ends before it."""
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
            f"holds more pixels than its header declares, so its writer never finished it; {_ADVICE}"
        )
