"""Zeiss CZI, through pylibCZIrw."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks
from structnoise_infer.images.guard import RefusalError, missing_planes
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.stored import Stored, stated_steps

_Rectangle: TypeAlias = tuple[int, int, int, int]
# A tile is a scene (None in a file without scenes) and a rectangle x, y, width, height on the stage.
_Tile: TypeAlias = tuple[int | None, _Rectangle]


def read(path: Path, access: Access) -> list[Stored]:
    file = access.enter_context(czi.open_czi(str(path)))
    if len(set(file.pixel_types.values())) > 1:
        raise RefusalError("has channels of different pixel types; export them as separate files")
    sizes = {
        axis: stop for axis, (_, stop) in file.total_bounding_box.items() if axis not in "XY" and stop > 1
    }
    tiles = _planes_by_tile(file, "".join(sizes))
    _check_apart(list(tiles))

    metadata = ElementTree.fromstring(file.raw_metadata)
    image = "Metadata/Information/Image"
    metres = {
        axis: metadata.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX"
    }
    steps = stated_steps(
        T=(metadata.findtext(f"{image}/Dimensions/T/Positions/Interval/Increment"), "s"),
        **{axis: (float(size or 0) * 1e6, "µm") for axis, size in metres.items()},
    )
    names = tuple(
        entry.get("Name", "") for entry in metadata.iterfind(f"{image}/Dimensions/Channels/Channel")
    )
    scenes = {
        int(scene.attrib["Index"]): scene.get("Name", "")
        for scene in metadata.iterfind(f"{image}/Dimensions/S/Scenes/Scene[@Index]")
    }
    arrays = []
    for tile, planes in tiles.items():
        # The library paints a missing plane black.
        if len(planes) < math.prod(sizes.values()):
            raise missing_planes(math.prod(sizes.values()), len(planes))
        pixels = _pixels(access, file, tile, sizes)
        arrays.append(
            Stored(
                pixels,
                f"{''.join(sizes)}YXS"[: len(pixels.shape)],
                (path,),
                name=scenes.get(tile[0] or 0, ""),
                steps=steps,
                channel_names=names if any(names) else (),
                bits=int(metadata.findtext(f"{image}/ComponentBitCount") or 0),
            )
        )
    return arrays


def _planes_by_tile(file: Any, axes: str) -> dict[_Tile, set[tuple[int, ...]]]:
    tiles: dict[_Tile, set[tuple[int, ...]]] = defaultdict(set)

    def note(_: int, block: Any) -> bool:
        at, area = block.coordinate.to_dict(), block.logicalRect
        tiles[at.get("S"), (area.x, area.y, area.w, area.h)].add(tuple(at[axis] for axis in axes))
        return True

    file.enumerate_subblocks_subset(note, only_layer0=True)
    for planes in tiles.values():
        if any(min(numbers) for numbers in zip(*planes, strict=True)):
            raise RefusalError("has planes that are not numbered from 0; export it as OME-TIFF")
    return dict(sorted(tiles.items(), key=lambda item: item[0][0] or 0))


def _check_apart(tiles: list[_Tile]) -> None:
    """The library can only paste tiles over each other, which would mix the noise of two frames."""
    by_scene: dict[int | None, list[_Rectangle]] = defaultdict(list)
    for scene, rectangle in tiles:
        by_scene[scene].append(rectangle)
    for rectangles in by_scene.values():
        corners, lengths = np.hsplit(np.array(rectangles, np.int64), 2)
        for corner, length in zip(corners, lengths, strict=True):
            if ((corners < corner + length) & (corner < corners + lengths)).all(axis=1).sum() > 1:
                raise RefusalError("is a mosaic of overlapping tiles; export the single tiles as OME-TIFF")


def _pixels(access: Access, file: Any, tile: _Tile, sizes: dict[str, int]) -> Blocks:
    scene, rectangle = tile
    x, y, width, height = rectangle
    check_size(math.prod(sizes.values()), height, width)
    probe = file.read(roi=(x, y, 1, 1), scene=scene)
    frame = (1,) * len(sizes) + (height, width) + (3,) * (probe.size == 3)

    def decode(place: tuple[int, ...]) -> Array:
        bgr: Array = file.read(roi=rectangle, plane=dict(zip(sizes, place, strict=False)), scene=scene)
        return bgr[..., ::-1].reshape(frame)

    return Blocks(access, (*sizes.values(), *frame[len(sizes) :]), probe.dtype, frame, decode)
