"""Pixel sizes, channel names and bit depths, as each dialect of TIFF states them."""

from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

from tifffile import TiffPage

from structnoise_infer.images.ome_xml import ome_channel_names, ome_steps
from structnoise_infer.images.stored import Stored, stated_steps

_MICROMETERS_BY_UNIT_CODE = {2: 25_400, 3: 10_000, 4: 1_000, 5: 1}
# What programs write when they know no pixel size.
_PRINT_DPI = (72, 96, 150, 300, 600)
_LSM_12_BIT = 2
_IMAGEJ_STRAIGHT_LINE = 0


def with_ome(stored: Stored, pixels: Element) -> Stored:
    bits = int(pixels.get("SignificantBits", 0)) or stored.bits
    return replace(stored, steps=ome_steps(pixels), channel_names=ome_channel_names(pixels), bits=bits)


def with_imagej(stored: Stored, page: TiffPage, metadata: dict[str, Any]) -> Stored:
    unit = str(metadata.get("unit", "pixel"))
    x, y = _pixel_size(page)
    stated = {
        "T": (metadata.get("finterval"), metadata.get("tunit", "s")),
        "Z": (metadata.get("spacing"), metadata.get("zunit", metadata.get("unit"))),
    }
    if unit not in ("pixel", "pixels", "") and not (unit == "inch" and _is_placeholder(x, 25_400)):
        stated |= {"Y": (y, metadata.get("yunit", unit)), "X": (x, unit)}

    # Labels belong to planes; they name the channels only if they repeat with them.
    labels, channels = metadata.get("Labels", []), metadata.get("channels", 1)
    names = tuple(labels[:channels]) if isinstance(labels, list) else ()
    repeats = names and tuple(labels) == names * (len(labels) // len(names))
    stored = replace(stored, steps=stated_steps(**stated), channel_names=names if repeats else ())
    if metadata.get("cf") == _IMAGEJ_STRAIGHT_LINE and stored.pixels.dtype.kind == "u":
        # This is also how ImageJ stores signed 16-bit data.
        return replace(stored, intercept=float(metadata["c0"]), slope=float(metadata["c1"]))
    return stored


def with_lsm(stored: Stored, metadata: dict[str, Any]) -> Stored:
    return replace(
        stored,
        steps=stated_steps(
            T=(metadata.get("TimeIntervall"), "s"),
            **{axis: (metadata[f"VoxelSize{axis}"] * 1e6, "µm") for axis in "ZYX"},
        ),
        channel_names=tuple((metadata.get("ChannelColors") or {}).get("ColorNames", ())),
        bits=12 if metadata["DataType"] == _LSM_12_BIT else stored.bits,
    )


def with_resolution(stored: Stored, page: TiffPage) -> Stored:
    unit = _MICROMETERS_BY_UNIT_CODE.get(page.resolutionunit)
    x, y = _pixel_size(page)
    if unit is None or _is_placeholder(x, unit):
        return stored
    return replace(stored, steps=stated_steps(Y=(y * unit, "µm"), X=(x * unit, "µm")))


def _pixel_size(page: TiffPage) -> list[float]:
    """X and Y in the file's unit; 0 where it gives none."""
    ratios = [page.tags.valueof(name, (0, 1)) for name in ("XResolution", "YResolution")]
    return [length / pixels if pixels else 0.0 for pixels, length in ratios]


def _is_placeholder(size: float, micrometers: int) -> bool:
    one_per_inch_or_cm = size == 1 and micrometers >= 10_000
    return not size or one_per_inch_or_cm or round(25_400 / (size * micrometers)) in _PRINT_DPI
