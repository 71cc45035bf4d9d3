"""Open a finished result, without reading its pixels."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import zarr
from tifffile import TiffFile

from structnoise_infer.errors import InputError, OutputError
from structnoise_infer.images import open_images
from structnoise_infer.images.guard import guarded
from structnoise_infer.images.metadata import Channel
from structnoise_infer.paths import PathLike
from structnoise_infer.results.existing import layout_of, lost_files, read_record
from structnoise_infer.results.record import Record


@dataclass(frozen=True, eq=False)
class Result:
    """Its images are zarr arrays with the axes `axes`, which read only what is indexed.

    Each of the levels has half the rows and columns of the one before. A model from pairs gives no variance.
    `scales`, `units` and `translation` are keyed by axis letter: pixel n of the first level has its centre
    at `translation + n * scale`. `channels` has each channel's name, colour and wavelengths.
    An OME-TIFF stays open until `close`, or the end of a `with` block.
    """

    path: Path
    record: Record
    axes: str
    mean_levels: tuple[zarr.Array[Any], ...]
    variance_levels: tuple[zarr.Array[Any], ...]
    samples: tuple[zarr.Array[Any], ...]
    scales: dict[str, float]
    units: dict[str, str]
    translation: dict[str, float]
    channels: tuple[Channel, ...]
    _files: ExitStack = field(repr=False)

    @property
    def mean(self) -> zarr.Array[Any]:
        return self.mean_levels[0]

    @property
    def variance(self) -> zarr.Array[Any] | None:
        return self.variance_levels[0] if self.variance_levels else None

    def close(self) -> None:
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def open_result(path: PathLike) -> Result:
    """Open an OME-Zarr or OME-TIFF that structnoise wrote. Any other, or a damaged one, is an InputError."""
    path = Path(os.fspath(path))
    try:
        record = read_record(path)
    except OutputError as error:
        raise InputError(f"{path}: is not a result that this structnoise can read.") from error
    if record is None:
        raise InputError(f"{path}: no such file or folder")
    # A lost chunk would pass for missing pixels.
    if lost := lost_files(path, record):
        raise InputError(
            f"{path}: is damaged: {lost[0]} is missing or cut short. Denoise it again, with --overwrite."
        )
    layout = layout_of(record)
    with open_images(path) as (image, *_), guarded(path), ExitStack() as files:
        if path.is_dir():
            axes, levels = layout.axes, range(len(layout.levels))
            images = [
                [zarr.open_array(path / one / str(n), mode="r") for n in levels] for one in layout.images
            ]
        else:
            series = files.enter_context(TiffFile(path)).series
            axes = series[0].axes
            images = [
                [
                    zarr.open_array(files.enter_context(one.aszarr(level=n)), mode="r")
                    for n in range(len(one.levels))
                ]
                for one in series
            ]
        return Result(
            path,
            record,
            axes,
            tuple(images[0]),
            tuple(images[1]) if record.variance else (),
            tuple(one[0] for one in images[2:]),
            {axis: image.scales.get(axis, 1.0) for axis in axes},
            {axis: unit for axis, unit in image.units.items() if axis in axes},
            {axis: image.translation.get(axis, 0.0) for axis in axes},
            image.channel_details,
            files.pop_all(),
        )
