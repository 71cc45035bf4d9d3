"""One DICOM file, of one frame or many, through pydicom."""

from pathlib import Path
from typing import Any

import pydicom
from pydicom.pixels.utils import pixel_array

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks
from structnoise_infer.images.guard import RefusalError, without_warnings
from structnoise_infer.images.limits import check_block, check_size
from structnoise_infer.images.stored import Stored, stated_steps


def read(path: Path, access: Access) -> list[Stored]:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise RefusalError("is a DICOM file with no image")
    if header.PhotometricInterpretation == "PALETTE COLOR" or "ModalityLUTSequence" in header:
        raise RefusalError("stores indices into a look-up table; export its values as TIFF")
    frames = int(header.get("NumberOfFrames") or 1)
    check_size(frames, header.Rows, header.Columns)
    check_block((header.Rows, header.Columns, header.SamplesPerPixel), header.BitsAllocated // 8)
    stack = frames > 1

    def decode(place: tuple[int, ...]) -> Array:
        with without_warnings():
            return pixel_array(path, index=place[0])[None] if stack else pixel_array(path)

    # A file that is cut short, or whose codec is not installed, fails here rather than hours later.
    last = decode((frames - 1,))
    shape = (frames, *last.shape[1:]) if stack else last.shape

    slopes = _values(header, "PixelValueTransformationSequence", "RescaleSlope") or [1]
    intercepts = _values(header, "PixelValueTransformationSequence", "RescaleIntercept") or [0]
    if len(slopes) > 1 or len(intercepts) > 1:
        raise RefusalError("rescales each frame differently; export its values as TIFF")
    spacings = _values(header, "PixelMeasuresSequence", "PixelSpacing")
    y, x = spacings[0] if len(spacings) == 1 else (None, None)
    depths = _values(header, "PixelMeasuresSequence", "SpacingBetweenSlices")
    z = depths[0] if len(depths) == 1 else None
    leading = "T" if "FrameTime" in header else "Z"
    return [
        Stored(
            Blocks(access, shape, last.dtype, last.shape, decode),
            (leading * stack + "YXS")[: last.ndim],
            (path,),
            name=str(header.get("SeriesDescription") or ""),
            steps=stated_steps(T=(header.get("FrameTime"), "ms"), Z=(z, "mm"), Y=(y, "mm"), X=(x, "mm")),
            bits=header.get("BitsStored"),
            slope=float(slopes[0]),
            intercept=float(intercepts[0]),
        )
    ]


def _values(header: pydicom.Dataset, sequence: str, keyword: str) -> list[Any]:
    """The distinct values of an attribute, which enhanced files keep in functional groups."""
    groups = [
        *header.get("SharedFunctionalGroupsSequence", ()),
        *header.get("PerFrameFunctionalGroupsSequence", ()),
    ]
    holders = [item for group in groups for item in group.get(sequence, ())] or [header]
    values = [holder.get(keyword) for holder in holders]
    return list({str(value): value for value in values if value not in (None, "")}.values())
