"""Zeiss CZI: which sub-blocks make up which image."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.metadata import (
    Channel,
    Step,
    even_interval,
    in_unit,
    number,
    placed,
    positive,
    rgb_channels,
    stated_steps,
)
from structnoise_infer.images.readers.czi_segments import Segments, SubBlock
from structnoise_infer.images.shortfall import missing_planes
from structnoise_infer.images.stored import Stored
from structnoise_infer.images.views import Joined

# The sub-blocks at one place on the stage, one for each plane.
type _Tile = list[SubBlock]
# The file's own indices along each axis of an image.
type _Indices = dict[str, list[int]]

_AXES = "TZCRIHVB"
_IMAGE = "Metadata/Information/Image"


def read(path: Path, access: Access) -> list[Stored]:
    file = Segments(path, access)
    blocks = file.sub_blocks()
    if not blocks:
        raise RefusalError("holds no planes at the resolution that it declares; export it as OME-TIFF")
    xml = ElementTree.fromstring(file.xml())
    steps, channels = _steps(xml, file.time_stamps(), blocks), _channels(xml)
    names = {
        scene.get("Index"): scene.get("Name", "")
        for scene in xml.iterfind(f"{_IMAGE}/Dimensions/S/Scenes/Scene")
    }
    bits = int(xml.findtext(f"{_IMAGE}/ComponentBitCount") or 0)
    origin = {axis: min(block.at[axis] for block in blocks) for axis in "YX"}
    arrays = []
    for scene in _grouped(
        sorted(blocks, key=lambda block: block.at.get("S", 0)), lambda block: block.at.get("S")
    ):
        for group in _like_channels(scene):
            indices = _indices(group)
            own = tuple(channels.get(n, Channel()) for n in indices.get("C", [group[0].at.get("C", 0)]))
            for stored, corner in _images(path, access, file, _tiles(group), indices):
                starts = {
                    axis: (corner[axis] - origin[axis]) * steps[axis].size for axis in "YX" if axis in steps
                }
                arrays.append(
                    replace(
                        stored,
                        name=names.get(str(scene[0].at.get("S", 0)), ""),
                        steps=placed(steps, **starts),
                        channels=rgb_channels(3) if "S" in stored.axes else own,
                        bits=bits,
                    )
                )
    return arrays


def _grouped(blocks: Iterable[SubBlock], key: Callable[[SubBlock], Hashable]) -> list[list[SubBlock]]:
    groups = defaultdict(list)
    for block in blocks:
        groups[key(block)].append(block)
    return list(groups.values())


def _plane(block: SubBlock, axes: str = _AXES) -> tuple[int, ...]:
    return tuple(block.at.get(axis, 0) for axis in axes)


def _like_channels(scene: list[SubBlock]) -> list[list[SubBlock]]:
    """Channels that cannot share an array are kept apart.

    An Airyscan channel has 32 phases and its sum has one, and a reference channel may have one slice only.
    """
    is_stack = len({block.at.get("Z") for block in scene}) > 2
    kinds = {}
    for blocks in _grouped(scene, lambda block: block.at.get("C")):
        is_flat = is_stack and len({block.at.get("Z") for block in blocks}) == 1
        kinds[blocks[0].at.get("C")] = is_flat, frozenset(_plane(block, "RIHVB") for block in blocks)
    return _grouped(scene, lambda block: (block.pixel_type, kinds[block.at.get("C")]))


def _indices(blocks: list[SubBlock]) -> _Indices:
    found = {axis: sorted({block.at.get(axis, 0) for block in blocks}) for axis in _AXES}
    # A time point or slice that is missing between others must leave a gap.
    lengths = {axis: found[axis][-1] - found[axis][0] + 1 for axis in "TZ"}
    planes = math.prod(lengths.get(axis, len(values)) for axis, values in found.items())
    check_size(planes, blocks[0].height, blocks[0].width)
    found |= {axis: list(range(found[axis][0], found[axis][-1] + 1)) for axis in lengths}
    return {axis: values for axis, values in found.items() if len(values) > 1}


def _tiles(blocks: list[SubBlock]) -> list[_Tile]:
    """A tile is known by its number where there is one, since the stage may drift between its planes."""
    keys: list[Callable[[SubBlock], Hashable]] = [
        lambda block: block.shape,
        lambda block: (block.shape, block.at.get("M")),
        lambda block: (block.shape, _plane(block, "YX")),
    ]
    for key in keys:
        tiles = _grouped(blocks, key)
        if all(len(set(map(_plane, tile))) == len(tile) for tile in tiles):
            return [sorted(tile, key=_plane) for tile in tiles]
    raise RefusalError("holds the same plane of one tile twice; export it as OME-TIFF")


def _images(
    path: Path, access: Access, file: Segments, tiles: list[_Tile], indices: _Indices
) -> Iterator[tuple[Stored, dict[str, int]]]:
    """Each with its corner on the stage. Tiles that fit together without overlap or gap are one image."""
    parts = [_tile_array(path, access, file, tile, indices) for tile in tiles]
    corners = np.array([_plane(tile[0], "YX") for tile in tiles])
    if len(tiles) == 1 or not _fit_together(corners, corners + [tile[0].shape[:2] for tile in tiles]):
        yield from zip(parts, (tile[0].at for tile in tiles), strict=True)
        return
    top, left = corners.min(axis=0).tolist()
    ndim = len(parts[0].axes)
    starts = [(*[0] * len(indices), y - top, x - left, 0)[:ndim] for y, x in corners.tolist()]
    gaps = [part.shortfall.held for part in parts if part.shortfall]
    shortfall = missing_planes(np.logical_and.reduce(gaps)) if gaps else None
    pixels = Joined([part.pixels for part in parts], starts)
    yield replace(parts[0], pixels=pixels, shortfall=shortfall), {"Y": top, "X": left}


def _fit_together(starts: Array, stops: Array) -> bool:
    if (stops - starts).prod(axis=1).sum() != (stops.max(axis=0) - starts.min(axis=0)).prod():
        return False
    pairs = zip(starts, stops, strict=True)
    return all(((starts < stop) & (start < stops)).all(axis=1).sum() == 1 for start, stop in pairs)


def _tile_array(path: Path, access: Access, file: Segments, tile: _Tile, indices: _Indices) -> Stored:
    axes, first = "".join(indices), tile[0]
    grid = tuple(map(len, indices.values()))
    numbers = [{index: n for n, index in enumerate(values)} for values in indices.values()]
    by_place = {
        tuple(own[at] for own, at in zip(numbers, _plane(block, axes), strict=True)): block for block in tile
    }
    held = np.zeros(grid, bool)
    for place in by_place:
        held[place] = True
    frame = (1,) * len(grid) + first.shape

    def decode(place: tuple[int, ...]) -> Array:
        return file.pixels(by_place[place[: len(grid)]]).reshape(frame)

    pixels = Blocks(access, grid + first.shape, first.dtype, frame, decode)
    return Stored(pixels, f"{axes}YXS"[: len(frame)], (path,), shortfall=missing_planes(held))


def _steps(xml: ElementTree.Element, stamps: list[float], blocks: list[SubBlock]) -> dict[str, Step]:
    positions = f"{_IMAGE}/Dimensions/T/Positions"
    listed = [
        time
        for time in map(number, xml.findtext(f"{positions}/List/Offsets", "").split())
        if time is not None
    ]
    frames = len({block.at.get("T") for block in blocks})
    # Measured times come first: the interval that was asked for may have been too short to keep.
    times = next((times for times in (stamps, listed) if len(times) == frames and any(times)), None)
    interval = even_interval(times) if times else xml.findtext(f"{positions}/Interval/Increment")
    meters = {axis: xml.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX"}
    return stated_steps(
        T=(interval, "s"), **{axis: (in_unit(size, "m", "µm"), "µm") for axis, size in meters.items()}
    )


def _channels(xml: ElementTree.Element) -> dict[int, Channel]:
    shown = dict(enumerate(xml.iterfind("Metadata/DisplaySetting/Channels/Channel")))
    channels = {}
    for n, entry in enumerate(xml.iterfind(f"{_IMAGE}/Dimensions/Channels/Channel")):
        argb = shown.get(n, entry).findtext("Color") or entry.findtext("Color") or ""
        colour = re.fullmatch("#(?:..)?([0-9A-F]{6})", argb.upper())
        excitation, emission = (
            positive(entry.findtext(f"{kind}Wavelength")) for kind in ("Excitation", "Emission")
        )
        channels[n] = Channel(entry.get("Name", ""), colour[1] if colour else None, excitation, emission)
    return channels
