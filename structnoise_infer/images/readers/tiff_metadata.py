"""Steps, channels and bit depths, as each dialect of TIFF states them."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import TiffPage

from structnoise_infer.images.metadata import (
    Channel,
    hex_colour,
    in_unit,
    number,
    placed,
    positive,
    stated_steps,
)
from structnoise_infer.images.readers.ome_xml import ome_channels, ome_steps
from structnoise_infer.images.stored import Stored

_MICROMETERS_BY_UNIT_CODE = {2: 25_400, 3: 10_000, 4: 1_000, 5: 1}
# What programs write when they know no pixel size. In inches, anything as coarse as these is taken for one.
_SCREEN_AND_PRINT_DPI = (64, 72, 96, 120, 144, 150, 192, 300, 600)
_ZEISS_SEM_WIDTH = 1024
_LSM_12_BIT = 2
_IMAGEJ_STRAIGHT_LINE = 0


def with_ome(stored: Stored, pixels: Element) -> Stored:
    bits = int(pixels.get("SignificantBits", 0)) or stored.bits
    channels = stored.channels if "S" in stored.axes else ome_channels(pixels)
    return replace(stored, steps=ome_steps(pixels), channels=channels, bits=bits)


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
    tables = metadata.get("LUTs", [] if page.colormap is None else page.colormap >> 8)
    colours = [hex_colour(table[:, -1].tolist()) for table in np.reshape(tables, (-1, 3, 256))]
    details = tuple(
        Channel(name or "", colour) for name, colour in zip_longest(names if repeats else (), colours)
    )
    steps = stated_steps(**stated)
    # ImageJ's origin is the pixel at which a coordinate is zero.
    origins = {axis: number(metadata.get(f"{axis.lower()}origin")) or 0 for axis in steps}
    steps = placed(steps, **{axis: -origins[axis] * step.size for axis, step in steps.items()})
    stored = replace(stored, steps=steps, channels=stored.channels if "S" in stored.axes else details)
    if metadata.get("cf") == _IMAGEJ_STRAIGHT_LINE and stored.pixels.dtype.kind == "u":
        # This is also how ImageJ stores signed 16-bit data.
        return replace(stored, intercept=float(metadata["c0"]), slope=float(metadata["c1"]))
    return stored


def with_lsm(stored: Stored, metadata: dict[str, Any]) -> Stored:
    display = metadata.get("ChannelColors") or {}
    colours = [hex_colour(rgba[:3]) for rgba in display.get("Colors", ())]
    names = zip_longest(display.get("ColorNames", ()), colours)
    return replace(
        stored,
        steps=stated_steps(
            T=(metadata.get("TimeIntervall"), "s"),
            **{axis: (metadata[f"VoxelSize{axis}"] * 1e6, "µm") for axis in "ZYX"},
        ),
        channels=tuple(Channel(name or "", colour) for name, colour in names),
        bits=12 if metadata["DataType"] == _LSM_12_BIT else stored.bits,
    )


def with_resolution(stored: Stored, page: TiffPage) -> Stored:
    if page.is_fei or page.is_sem:
        y, x = (in_unit(meters, "m", "µm") for meters in _sem_pixel_size(page))
        return replace(stored, steps=stated_steps(Y=(y, "µm"), X=(x, "µm")))
    unit = _MICROMETERS_BY_UNIT_CODE.get(page.resolutionunit)
    x, y = _pixel_size(page)
    if unit is None or _is_placeholder(x, unit):
        return stored
    return replace(stored, steps=stated_steps(Y=(y * unit, "µm"), X=(x * unit, "µm")))


def _sem_pixel_size(page: TiffPage) -> tuple[float | None, float | None]:
    """Y and X in metres, from the maker's tag. An SEM's resolution tags describe its screen."""
    if page.is_fei:
        scan = (page.parent.fei_metadata or {}).get("Scan", {})
        return positive(scan.get("PixelHeight")), positive(scan.get("PixelWidth"))
    zeiss = page.parent.sem_metadata or {}
    # The fourth of the unnamed values is the pixel size again, with more digits than the named entry.
    unnamed, named = zeiss.get("", ()), zeiss.get("ap_pixel_size", ())
    size = positive(unnamed[3]) if len(unnamed) > 3 else None
    if size is None and len(named) == 3:
        size = in_unit(named[1], named[2], "m")
    size = size and size * _ZEISS_SEM_WIDTH / page.imagewidth
    return size, size


def _pixel_size(page: TiffPage) -> list[float]:
    """X and Y in the file's unit; 0 where it gives none."""
    ratios = [page.tags.valueof(name, (0, 1)) for name in ("XResolution", "YResolution")]
    return [length / pixels if pixels else 0.0 for pixels, length in ratios]


def _is_placeholder(size: float, micrometers: int) -> bool:
    if not size or (size == 1 and micrometers == 10_000):
        return True
    dpi = round(25_400 / (size * micrometers))
    return dpi <= max(_SCREEN_AND_PRINT_DPI) if micrometers == 25_400 else dpi in _SCREEN_AND_PRINT_DPI
