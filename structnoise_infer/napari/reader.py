"""Open a result as lazy layers: the mean and the sd of each channel."""

import weakref
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from napari.utils import Colormap

from structnoise_infer import Result, open_result
from structnoise_infer.napari.appearance import MARK, LayerData, limits, middle_plane, named, sd_style

_SUFFIXES = (".zarr", ".ome.tif")
_COLOURS = ("00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF")


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Goes by the name alone, so that a damaged result gets its reason, and is not left to another reader."""
    return read if isinstance(path, str) and Path(path).name.lower().endswith(_SUFFIXES) else None


def read(path: str) -> list[LayerData]:
    layers = list(_layers(_Open(open_result(path))))
    # napari stacks them upwards, and an sd that is switched on must cover every channel's mean.
    return sorted(layers, key=lambda layer: not layer[1].get("visible", True))


class _Open:
    """Closes a TIFF when the last layer that reads it is gone."""

    def __init__(self, result: Result) -> None:
        self.result = result
        weakref.finalize(self, result.close)


class _Level:
    def __init__(self, array: Any, file: _Open) -> None:
        self._array, self._file = array, file
        self.shape, self.dtype, self.ndim, self.chunks = array.shape, array.dtype, array.ndim, array.chunks

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]


def _layers(file: _Open) -> Iterator[LayerData]:
    result = file.result
    axes = result.axes.replace("C", "")
    shared = {
        "scale": [result.scales[axis] for axis in axes],
        "translate": [result.translation[axis] for axis in axes],
        "units": [result.units.get(axis, "pixel") for axis in axes],
        "axis_labels": list(axes.lower()),
        "multiscale": len(result.mean_levels) > 1,
        "rgb": False,
    }
    stem = result.path.name.rsplit(".", 1)[0].removesuffix(".ome")
    several = len(result.channels) > 1
    colours = cycle(_COLOURS if several else ["FFFFFF"])
    for number, (channel, record) in enumerate(zip(result.channels, result.record.channels, strict=True)):
        name = f"{channel.name or f'channel {record.index}'}, {stem}" if several else stem
        index = tuple(number if axis == "C" else slice(None) for axis in result.axes)
        means, variances = (
            [_lazy(_Level(level, file))[index] for level in levels]
            for levels in (result.mean_levels, result.variance_levels)
        )
        colour = f"#{channel.colour or next(colours)}"
        style = {
            "colormap": Colormap([colour, "black"], name=f"{colour} inverted")
            if channel.inverted
            else Colormap(["black", colour], name=colour),
            "contrast_limits": limits(middle_plane(means[-1])),
            "blending": "additive" if several else "translucent",
        }
        parts = [("mean", means, style)]
        if sds := [np.sqrt(level) for level in variances]:
            # The error of a binned pixel is smaller, so the range comes from full resolution.
            parts.append(("sd", sds, sd_style(_centre(middle_plane(sds[0])))))
        for part, levels, own in parts:
            metadata = {MARK: part, "fit": record.fit.message, "offset_removed": record.offset_removed}
            keywords = shared | own | {"name": named(name, part, record.fit.status), "metadata": metadata}
            yield levels if shared["multiscale"] else levels[0], keywords, "image"


def _lazy(level: _Level) -> Any:
    return da.from_array(level, level.chunks, name=False, fancy=False)  # type: ignore[no-untyped-call]


def _centre(plane: Any) -> Any:
    return plane[tuple(slice(max(0, length // 2 - 256), length // 2 + 256) for length in plane.shape)]
