"""Leica LIF, through liffile."""

from pathlib import Path

from liffile import LifFile, LifImageABC

from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import check_length, uncompressed
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.stored import Stored, stated_steps

_COLOUR_BY_TAG = {"1": "Red", "2": "Green", "3": "Blue"}


def read(path: Path, access: Access) -> list[Stored]:
    with LifFile(path) as file:
        return [_image(path, access, image) for image in file.images]


def _image(path: Path, access: Access, image: LifImageABC) -> Stored:
    if image.is_flim:
        raise RefusalError(f"series {image.path!r} holds raw FLIM data; export the other series as TIFF")
    block = image.memory_block
    if block.size != image.nbytes:
        raise RefusalError(
            f"series {image.path!r} declares {image.nbytes:,} bytes of pixels and holds {block.size:,} "
            "(a stopped acquisition, or padded rows); export it as TIFF"
        )
    check_length(path, block.offset + block.size)
    # A name such as C0 is a second channel axis; like Leica's other axes, it separates series.
    axes = "".join(name if len(name) == 1 else "P" for name in image.dims)
    stated = {}
    for axis, coordinates in image.coords.items():
        if axis in ("T", "Z", "Y", "X"):
            step = abs(float(coordinates[-1] - coordinates[0])) / (len(coordinates) - 1)
            stated[axis] = (step, "s") if axis == "T" else (step * 1e6, "µm")

    channels = image.xml_element.findall("./Data/Image/ImageDescription/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.attrib["BytesInc"]))
    colours = tuple(_COLOUR_BY_TAG.get(channel.attrib["ChannelTag"], "") for channel in channels)
    return Stored(
        uncompressed(access, image.shape, image.dtype, [(path, block.offset)]),
        axes,
        (path,),
        name=image.path,
        steps=stated_steps(**stated),
        channel_names=colours if all(colours) else (),
        bits=max(int(channel.attrib["Resolution"]) for channel in channels),
    )
