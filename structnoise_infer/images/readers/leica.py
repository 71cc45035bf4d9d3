"""Leica LIF, through liffile."""

import math
from pathlib import Path

from liffile import LifFile, LifImageABC

from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import uncompressed
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.metadata import COLOURS, Channel, stated_steps
from structnoise_infer.images.shortfall import first_planes, missing_planes, run_shortfall
from structnoise_infer.images.stored import Stored

_COLOUR_BY_TAG = {"1": "Red", "2": "Green", "3": "Blue"}


def read(path: Path, access: Access) -> list[Stored]:
    with LifFile(path) as file:
        return [_image(path, access, image) for image in file.images]


def _image(path: Path, access: Access, image: LifImageABC) -> Stored:
    if image.is_flim:
        raise RefusalError(f"series {image.path!r} holds raw FLIM data; export the other series as TIFF")
    block = image.memory_block
    plane = 3 if image.dims[-1] == "S" else 2
    held, rest = divmod(block.size, math.prod(image.shape[-plane:]) * image.dtype.itemsize)
    if block.size > image.nbytes or rest:
        raise RefusalError(
            f"series {image.path!r} has {block.size:,} bytes for {image.nbytes:,} bytes of pixels, "
            "as when rows are padded; export it as TIFF"
        )
    # Each series lies before the next, so the length of the file says nothing about a stopped one.
    shortfall = missing_planes(first_planes(image.shape[:-plane], held))
    if not shortfall or path.stat().st_size < block.offset + block.size:
        shortfall = run_shortfall(path, block.offset, image.shape, image.dtype, plane)
    # A name such as C0 is a second channel axis; like Leica's other axes, it separates series.
    axes = "".join(name if len(name) == 1 else "P" for name in image.dims)
    stated = {}
    for axis, coordinates in image.coords.items():
        if axis in ("T", "Z", "Y", "X"):
            step = abs(float(coordinates[-1] - coordinates[0])) / (len(coordinates) - 1)
            stated[axis] = (step, "s") if axis == "T" else (step * 1e6, "µm")

    channels = image.xml_element.findall("./Data/Image/ImageDescription/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.attrib["BytesInc"]))
    details = tuple(
        Channel(
            _COLOUR_BY_TAG.get(channel.attrib["ChannelTag"], ""),
            COLOURS.get(channel.get("LUTName", "").lower()),
        )
        for channel in channels
    )
    return Stored(
        uncompressed(access, image.shape, image.dtype, [(path, block.offset)]),
        axes,
        (path,),
        name=image.path,
        steps=stated_steps(**stated),
        channels=details,
        shortfall=shortfall,
        bits=max(int(channel.attrib["Resolution"]) for channel in channels),
    )
