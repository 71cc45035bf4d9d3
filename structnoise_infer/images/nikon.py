"""Nikon ND2, through nd2."""

import io
import math
from pathlib import Path
from typing import Any

from nd2 import ND2File
from nd2.structures import TimeLoop

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, check_length, flat_index
from structnoise_infer.images.guard import RefusalError, missing_planes
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.stored import Stored, stated_steps


class _Unmappable(io.BufferedReader):
    """nd2 maps any file that has a descriptor, and every frame read would then stay resident."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation


def read(path: Path, access: Access) -> list[Stored]:
    file = access.enter_context(ND2File(access.enter_context(_Unmappable(io.FileIO(path)))))
    if file.is_legacy:
        raise RefusalError("is an ND2 of the old JPEG 2000 kind; save it again with NIS-Elements")
    sizes = dict(file.sizes)
    loops = [length for axis, length in sizes.items() if axis not in "CYXS"]
    frame = (1,) * len(loops) + file.shape[len(loops) :]
    check_size(math.prod(loops), sizes.get("Y", 1), sizes.get("X", 1))
    _check_frames(path, file, math.prod(loops), math.prod(frame) * file.dtype.itemsize)

    def decode(place: tuple[int, ...]) -> Array:
        return file.read_frame(flat_index(place, loops)).reshape(frame)

    channels = file.metadata.channels or []
    stated: dict[str, tuple[float, str]] = {}
    for channel in channels[:1]:
        volume = channel.volume
        for axis, size, known in zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True):
            stated[axis] = (size * known, "µm")
    for loop in file.experiment:
        if isinstance(loop, TimeLoop):
            # The measured interval comes first: the one asked for may have been too short to keep.
            measured = loop.parameters.periodDiff.avg
            stated["T"] = ((measured or loop.parameters.periodMs) / 1000, "s")
    return [
        Stored(
            Blocks(access, file.shape, file.dtype, frame, decode),
            "".join(sizes),
            (path,),
            steps=stated_steps(**stated),
            channel_names=tuple(channel.channel.name for channel in channels),
            bits=file.attributes.bitsPerComponentSignificant,
        )
    ]


def _check_frames(path: Path, file: ND2File, declared: int, frame_bytes: int) -> None:
    """nd2 gives zeros for a frame that is missing, and has no public way to ask which are."""
    reader: Any = file._rdr
    offsets: dict[int, int] = reader._frame_offsets
    held = sum(number in offsets for number in range(declared))
    if held < declared:
        raise missing_planes(declared, held)
    if len(offsets) > declared:
        raise RefusalError(f"holds {len(offsets):,} frames, but its experiment describes only {declared:,}")
    if file.attributes.compressionType != "lossless":
        check_length(path, max(offsets.values()) + frame_bytes)
