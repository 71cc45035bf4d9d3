"""Nikon ND2, through nd2."""

import io
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from nd2 import ND2File
from nd2.structures import ChannelMeta, NETimeLoop, TimeLoop

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, flat_index
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.metadata import (
    Channel,
    even_interval,
    hex_colour,
    positive,
    rgb_channels,
    stated_steps,
)
from structnoise_infer.images.shortfall import check_length, missing_planes
from structnoise_infer.images.stored import Shortfall, Stored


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
    shortfall = _shortfall(path, file, loops, math.prod(frame) * file.dtype.itemsize)

    def decode(place: tuple[int, ...]) -> Array:
        return file.read_frame(flat_index(place, loops)).reshape(frame)

    channels = file.metadata.channels or []
    stated: dict[str, tuple[float | None, str]] = {"T": (_interval(file, loops, shortfall), "s")}
    for channel in channels[:1]:
        volume = channel.volume
        for axis, size, known in zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True):
            stated[axis] = (size * known, "µm")
    return [
        Stored(
            Blocks(access, file.shape, file.dtype, frame, decode),
            "".join(sizes),
            (path,),
            steps=stated_steps(**stated),
            channels=rgb_channels(sizes["S"])
            if "S" in sizes
            else tuple(_channel(one.channel) for one in channels),
            shortfall=shortfall,
            bits=file.attributes.bitsPerComponentSignificant,
        )
    ]


def _channel(stated: ChannelMeta) -> Channel:
    colour = hex_colour((stated.color.r, stated.color.g, stated.color.b))
    return Channel(
        stated.name, colour, positive(stated.excitationLambdaNm), positive(stated.emissionLambdaNm)
    )


def _interval(file: ND2File, loops: list[int], shortfall: Shortfall | None) -> float | None:
    """In seconds. It is measured where possible: the one asked for may have been too short to keep."""
    for loop in file.experiment:
        if isinstance(loop, TimeLoop):
            return (loop.parameters.periodDiff.avg or loop.parameters.periodMs) / 1000
        if isinstance(loop, NETimeLoop) and "T" in file.sizes:
            # Phases may differ in pace or have pauses between them, which the times at their ends show.
            stride = math.prod(loops[list(file.sizes).index("T") + 1 :])
            count = (int(shortfall.held.sum()) if shortfall else math.prod(loops)) // stride
            starts = itertools.accumulate((phase.count for phase in loop.parameters.periods), initial=0)
            ends = sorted({at for start in (*starts, count) for at in (start - 1, start) if 0 <= at < count})
            frames: list[Any] = [file.frame_metadata(at * stride) for at in ends]
            return even_interval([frame.channels[0].time.relativeTimeMs / 1000 for frame in frames], ends)
    return None


def _shortfall(path: Path, file: ND2File, loops: list[int], frame_bytes: int) -> Shortfall | None:
    """nd2 gives zeros for a frame that is missing, and has no public way to ask which are."""
    reader: Any = file._rdr
    offsets: dict[int, int] = reader._frame_offsets
    declared = math.prod(loops)
    if len(offsets) > declared:
        raise RefusalError(f"holds {len(offsets):,} frames, but its experiment describes only {declared:,}")
    if offsets and file.attributes.compressionType != "lossless":
        check_length(path, max(offsets.values()) + frame_bytes)
    return missing_planes(np.isin(np.arange(declared), list(offsets)).reshape(loops))
