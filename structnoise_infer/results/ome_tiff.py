"""A finished store, copied tile by tile into one OME-TIFF. A TIFF cannot be resumed; the store can."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tifffile import TiffWriter

from structnoise_infer.arrays import Array
from structnoise_infer.images import Image
from structnoise_infer.images.metadata import Channel
from structnoise_infer.paths import printable
from structnoise_infer.results.layout import Layout
from structnoise_infer.results.record import KEY, Record
from structnoise_infer.results.store import Store
from structnoise_infer.tiling import extent, round_up, whole
from structnoise_infer.version import __version__

_TILE = 256
_CACHED_CHUNKS = 32
_PAGE_BYTES = 1024
_CLASSIC_BYTES = 2**31
_SYMBOLS = {
    "angstrom": "Å",
    "picometer": "pm",
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "kilometer": "km",
    "inch": "in",
    "nanosecond": "ns",
    "microsecond": "µs",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
    "day": "d",
}


def tiff_bytes(layout: Layout) -> int:
    """The file's size, roughly, with the padding of its tiles."""
    pages = (
        layout.pixel_bytes * prod(map(round_up, shape[-2:], _tile(layout, level), strict=True))
        + len(layout.images) * _PAGE_BYTES
        for level, shape in enumerate(layout.levels)
    )
    return prod(layout.shape[:-2]) * sum(pages)


def write_tiff(path: Path, store: Store, image: Image, record: Record) -> None:
    """One series for each image of the store, with its pyramid in sub-directories."""
    layout = store.layout
    with TiffWriter(path, bigtiff=tiff_bytes(layout) > _CLASSIC_BYTES, ome=True) as tiff:
        for group in layout.images:
            for level, shape in enumerate(layout.levels):
                tiff.write(
                    _tiles(store, group, level),
                    shape=shape,
                    dtype=layout.dtype_of(group),
                    tile=_tile(layout, level),
                    photometric="minisblack",
                    software=f"{KEY} {__version__}",
                    subifds=None if level else len(layout.levels) - 1,
                    subfiletype=int(level > 0),
                    metadata=None if level else _metadata(group, image, record),
                )


def _tile(layout: Layout, level: int) -> tuple[int, int]:
    height, width = (round_up(min(_TILE, length), 16) for length in layout.chunk(level))
    return height, width


def _tiles(store: Store, group: str, level: int) -> Iterator[Array]:
    layout = store.layout
    read = lru_cache(_CACHED_CHUNKS)(partial(store.read_chunk, group, level))
    for plane in np.ndindex(layout.shape[:-2]):
        offsets = [at % depth for at, depth in zip(plane, layout.depths, strict=True)]
        first = tuple(at - offset for at, offset in zip(plane, offsets, strict=True))
        for box in layout.squares(whole(layout.levels[level]), min(_TILE, layout.side)):
            top, left = (span.start % layout.side for span in box)
            chunk = read(first, box[0].start - top, box[1].start - left)
            height, width = extent(box)
            yield chunk[sum(offsets), top : top + height, left : left + width]


def _metadata(group: str, image: Image, record: Record) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": image.axes, "Name": group or "mean"}
    for axis, step in image.scales.items():
        symbol = _SYMBOLS.get(image.units.get(axis, ""))
        if axis != "T":
            # Without a unit, OME would assume micrometres.
            metadata |= {
                f"PhysicalSize{axis}": abs(step),
                f"PhysicalSize{axis}Unit": symbol or "reference frame",
            }
        elif symbol:
            metadata |= {"TimeIncrement": abs(step), "TimeIncrementUnit": symbol}
    metadata["Channel"] = [_channel(image.channel_details[channel.index]) for channel in record.channels]
    metadata["Plane"] = _positions(image, record)
    if not group:
        metadata["MapAnnotation"] = {KEY: json.dumps(msgspec.to_builtins(record))}
    return metadata


def _channel(details: Channel) -> dict[str, Any]:
    """OME's colour is RGBA as a signed 32-bit number, and its wavelengths are in nanometres by default."""
    stated = {
        "Name": printable(details.name),
        "Color": details.colour and int.from_bytes(bytes.fromhex(f"{details.colour}FF"), signed=True),
        "ExcitationWavelength": details.excitation,
        "EmissionWavelength": details.emission,
    }
    return {key: value for key, value in stated.items() if value}


def _positions(image: Image, record: Record) -> dict[str, list[Any]]:
    """For each plane. OME-TIFF has no negative steps, so a mirrored axis gets no position."""
    sizes = dict(zip(image.axes[:-2], image.shape, strict=False))
    grid = [len(record.channels) if axis == "C" else length for axis, length in sizes.items()]
    positions: dict[str, list[Any]] = {}
    for axis, start in image.translation.items():
        if axis != "T" and image.scales[axis] > 0:
            depths = np.indices(grid)[image.axes.index("Z")].ravel() if axis == "Z" else np.zeros(prod(grid))
            symbol = _SYMBOLS.get(image.units.get(axis, ""), "reference frame")
            positions[f"Position{axis}"] = (start + image.scales[axis] * depths).tolist()
            positions[f"Position{axis}Unit"] = [symbol] * prod(grid)
    return positions
