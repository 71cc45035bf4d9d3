"""Imaris files: an HDF5 dataset for each time point and channel, padded to whole chunks."""

from datetime import datetime
from pathlib import Path

import h5py
import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, band, block_at
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.metadata import (
    Channel,
    Step,
    even_interval,
    hex_colour,
    number,
    placed,
    positive,
    stated_steps,
)
from structnoise_infer.images.readers.hdf5_pixels import text
from structnoise_infer.images.shortfall import missing_planes
from structnoise_infer.images.stored import Stored

_FINEST = "DataSet/ResolutionLevel 0"


def is_imaris(file: h5py.File) -> bool:
    return f"{_FINEST}/TimePoint 0/Channel 0/Data" in file


def read_imaris(path: Path, access: Access, file: h5py.File) -> Stored:
    level = file[_FINEST]
    first = level["TimePoint 0/Channel 0"]
    grid = len(level), len(level["TimePoint 0"])
    sides = tuple(
        int(text(first.attrs.get(f"ImageSize{axis}")) or _info(file, "Image")[axis]) for axis in "ZYX"
    )
    if any(side > length for side, length in zip(sides, first["Data"].shape, strict=True)):
        raise RefusalError(f"declares a volume of {sides} and holds one of {first['Data'].shape}")
    chunk = first["Data"].chunks or band(first["Data"].shape, first["Data"].dtype, 2)

    def name(time: int, channel: int) -> str:
        return f"TimePoint {time}/Channel {channel}/Data"

    def decode(place: tuple[int, ...]) -> Array:
        return np.asarray(level[name(*place[:2])][block_at(place[2:], chunk)])[None, None]

    held = np.reshape([name(*place) in level for place in np.ndindex(grid)], (*grid, 1))
    return Stored(
        Blocks(access, grid + sides, first["Data"].dtype, (1, 1, *chunk), decode),
        "TCZYX",
        (path,),
        steps=_steps(file, grid[0], sides),
        channels=tuple(_channel(_info(file, f"Channel {n}")) for n in range(grid[1])),
        shortfall=missing_planes(held.repeat(sides[0], axis=2)),
    )


def _info(file: h5py.File, section: str) -> dict[str, str]:
    group = file.get(f"DataSetInfo/{section}")
    return {} if group is None else {key: text(value) for key, value in group.attrs.items()}


def _steps(file: h5py.File, frames: int, sides: tuple[int, ...]) -> dict[str, Step]:
    image, clock = _info(file, "Image"), _info(file, "TimeInfo")
    stated: dict[str, tuple[float | None, str | None]] = {}
    starts = {}
    for n, (axis, side) in enumerate(zip("XYZ", sides[::-1], strict=True)):
        low, high = number(image.get(f"ExtMin{n}")), number(image.get(f"ExtMax{n}"))
        if low is not None and high is not None:
            # The extents are the outer edges of the voxels.
            stated[axis] = (high - low) / side, image.get("Unit")
            starts[axis] = low + (high - low) / side / 2
    try:
        times = [datetime.fromisoformat(clock[f"TimePoint{n + 1}"]) for n in range(frames)]
    except KeyError, ValueError:
        times = []
    interval = even_interval([(time - times[0]).total_seconds() for time in times])
    return placed(stated_steps(T=(interval, "s"), **stated), **starts)


def _channel(info: dict[str, str]) -> Channel:
    rgb = [part for part in map(number, info.get("Color", "").split()) if part is not None]
    excitation, emission = (
        positive(info.get(f"LSM{kind}Wavelength", "").removesuffix("nm"))
        for kind in ("Excitation", "Emission")
    )
    colour = hex_colour(255 * part for part in rgb) if len(rgb) == 3 else None
    return Channel(info.get("Name", ""), colour, excitation, emission)
