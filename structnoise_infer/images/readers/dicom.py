"""DICOM through pydicom: one file of one frame or many, and the order of the files of a series."""

import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import pixel_array

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError, without_warnings
from structnoise_infer.images.limits import check_block, check_size
from structnoise_infer.images.metadata import (
    Channel,
    Step,
    even_interval,
    even_spacing,
    placed,
    rgb_channels,
    stated_steps,
)
from structnoise_infer.images.readers.dicom_codecs import plugin_for
from structnoise_infer.images.stack import Order
from structnoise_infer.images.stored import Stored

_AXIAL = (1, 0, 0, 0, 1, 0)
_UNDEFINED_LENGTH = 0xFFFFFFFF
# The sequence delimiter, which closes compressed pixel data.
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"


def read(path: Path, access: Access) -> list[Stored]:
    with path.open("rb") as file:
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True)
        except zlib.error as error:
            raise RefusalError(f"is cut short or damaged ({error}); {COPY_AGAIN}") from error
        pixels_at = file.tell()
    if "Rows" not in header:
        raise RefusalError("is a DICOM file with no image")
    if header.PhotometricInterpretation == "PALETTE COLOR" or "ModalityLUTSequence" in header:
        raise RefusalError("stores indices into a look-up table; export its values as TIFF")
    frames = int(header.get("NumberOfFrames") or 1)
    check_size(frames, header.Rows, header.Columns)
    check_block((header.Rows, header.Columns, header.SamplesPerPixel), header.BitsAllocated // 8)
    stack = frames > 1

    syntax = header.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise RefusalError(f"is compressed as {syntax.name}, which no installed decoder reads; decompress it")
    source: Path | pydicom.Dataset = path
    if syntax.is_deflated:
        # The whole file is one compressed stream.
        check_block((frames, header.Rows, header.Columns, header.SamplesPerPixel), header.BitsAllocated // 8)
        source = pydicom.dcmread(path)

    def decode(place: tuple[int, ...]) -> Array:
        with without_warnings():
            frame = pixel_array(source, index=place[0] if stack else 0, decoding_plugin=plugin_for(syntax))
        return frame[None] if stack else frame

    if not syntax.is_deflated:
        _check_whole(path, pixels_at, syntax)
    # A file that its codec cannot read fails here rather than hours later.
    last = decode((frames - 1,))
    shape = (frames, *last.shape[1:]) if stack else last.shape

    slopes = _values(header, "PixelValueTransformationSequence", "RescaleSlope") or [1]
    intercepts = _values(header, "PixelValueTransformationSequence", "RescaleIntercept") or [0]
    if len(slopes) > 1 or len(intercepts) > 1:
        raise RefusalError("rescales each frame differently; export its values as TIFF")
    leading = "T" if "FrameTime" in header or "FrameTimeVector" in header else "Z"
    grey = (Channel(inverted=header.PhotometricInterpretation == "MONOCHROME1"),)
    return [
        Stored(
            Blocks(access, shape, last.dtype, last.shape, decode),
            (leading * stack + "YXS")[: last.ndim],
            (path,),
            name=str(header.get("SeriesDescription") or ""),
            steps=_steps(header),
            channels=grey if header.SamplesPerPixel == 1 else rgb_channels(header.SamplesPerPixel),
            bits=header.get("BitsStored"),
            slope=float(slopes[0]),
            intercept=float(intercepts[0]),
            padding=_padding(header),
        )
    ]


def series_key(path: Path) -> Hashable | None:
    """What the slices of one volume share. None for a file that is no such slice, such as a radiograph."""
    return _series_key(pydicom.dcmread(path, stop_before_pixels=True))


def _series_key(header: pydicom.Dataset) -> Hashable | None:
    if (
        int(header.get("NumberOfFrames") or 1) > 1
        or not header.get("SeriesInstanceUID")
        or not _depths(header)
    ):
        return None
    # A series may also hold a scout view, several echoes, or both magnitude and phase.
    kind = [
        str(header.get(name)) for name in ("SeriesInstanceUID", "Rows", "Columns", "EchoNumbers", "ImageType")
    ]
    return *kind, *np.round(_orientation(header), 2).tolist()


def series_order(paths: Sequence[Path]) -> Order | None:
    """Slices by their depth. If each depth recurs equally often, the repeats are time points."""
    found, keys = [], set()
    for path in paths:
        header = pydicom.dcmread(path, stop_before_pixels=True)
        keys.add(_series_key(header))
        if None in keys:
            return None
        if len(keys) > 1:
            raise RefusalError(
                f"{path.name} is of another DICOM series than {paths[0].name}; keep them apart"
            )
        turn = [int(header.get(name) or 0) for name in ("TemporalPositionIdentifier", "InstanceNumber")]
        found.append((round(_depths(header)[0], 3), turn, path))
    found.sort()
    repeats = Counter(depth for depth, _, _ in found)
    ordered, count = [path for _, _, path in found], len(found) // len(repeats)
    if set(repeats.values()) != {count}:
        return Order(ordered, {"Z": len(ordered)}, {})
    steps = stated_steps(Z=(even_spacing(list(repeats)), "mm"))
    if _is_axial(header):
        steps = placed(steps, Z=found[0][0])
    sizes = {axis: size for axis, size in {"T": count, "Z": len(repeats)}.items() if size > 1}
    return Order([path for turn in range(count) for path in ordered[turn::count]], sizes or {"Z": 1}, steps)


def _check_whole(path: Path, pixels_at: int, syntax: pydicom.uid.UID) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(pixels_at + (4 if syntax.is_implicit_VR else 8))
        length = int.from_bytes(file.read(4), "little" if syntax.is_little_endian else "big")
        if length == _UNDEFINED_LENGTH:
            # Each fragment is a tag, a length and that many bytes.
            while len(item := file.read(8)) == 8 and item[:4] != _END_OF_FRAGMENTS:
                file.seek(int.from_bytes(item[4:], "little"), 1)
            whole = len(item) == 8
        else:
            whole = length > 0 and file.tell() + length <= size
    if not whole:
        raise RefusalError(f"is cut short: it ends before its pixels do; {COPY_AGAIN}")


def _steps(header: pydicom.Dataset) -> dict[str, Step]:
    spacings = _values(header, "PixelMeasuresSequence", "PixelSpacing")
    y, x = spacings[0] if len(spacings) == 1 else (None, None)
    depths, stated = _depths(header), _values(header, "PixelMeasuresSequence", "SpacingBetweenSlices")
    # Never SliceThickness: slices may overlap, or lie apart.
    z = even_spacing(depths) if len(depths) > 1 else float(stated[0]) if len(stated) == 1 else None
    delays = np.ravel(header.get("FrameTimeVector") or [])
    interval = header.get("FrameTime") or even_interval(np.cumsum(delays).tolist())
    steps = stated_steps(T=(interval, "ms"), Z=(z and abs(z), "mm"), Y=(y, "mm"), X=(x, "mm"))
    if not depths or not _is_axial(header):
        return steps  # A scale and a translation cannot express any other orientation.
    if "Z" in steps and z and len(depths) > 1:
        steps["Z"] = steps["Z"]._replace(size=z)
    return placed(steps, **dict(zip("XYZ", _positions(header)[0], strict=True)))


def _positions(header: pydicom.Dataset) -> list[Any]:
    return _all_values(header, "PlanePositionSequence", "ImagePositionPatient")


def _orientation(header: pydicom.Dataset) -> Array:
    found = _values(header, "PlaneOrientationSequence", "ImageOrientationPatient")
    return np.array(found[0] if len(found) == 1 else (), float)


def _is_axial(header: pydicom.Dataset) -> bool:
    return np.allclose(_orientation(header), _AXIAL, atol=1e-4)


def _depths(header: pydicom.Dataset) -> list[float]:
    """Where each frame lies along the normal of its plane, in millimetres. Empty if that is not stated."""
    orientation = _orientation(header)
    if len(orientation) != 6:
        return []
    normal = np.cross(orientation[:3], orientation[3:])
    return [float(normal @ np.array(position, float)) for position in _positions(header)]


def _padding(header: pydicom.Dataset) -> tuple[float, float] | None:
    ends = [header.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    stated = [int(end) for end in ends if isinstance(end, int)]
    if header.get("PixelRepresentation"):
        # Writers often store the value as unsigned though the pixels are signed.
        stated = [end - 2**16 * (end >= 2**15) for end in stated]
    return (min(stated), max(stated)) if stated else None


def _values(header: pydicom.Dataset, sequence: str, keyword: str) -> list[Any]:
    """The distinct values of an attribute."""
    return list({str(value): value for value in _all_values(header, sequence, keyword)}.values())


def _all_values(header: pydicom.Dataset, sequence: str, keyword: str) -> list[Any]:
    """Enhanced files keep an attribute in functional groups, once for all frames or once for each."""
    groups = [
        *header.get("SharedFunctionalGroupsSequence", ()),
        *header.get("PerFrameFunctionalGroupsSequence", ()),
    ]
    holders = [item for group in groups for item in group.get(sequence, ())] or [header]
    values = [holder.get(keyword) for holder in holders]
    return [value for value in values if value not in (None, "")]
