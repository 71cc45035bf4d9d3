"""OME-Zarr 0.4 and 0.5: single images, bioformats2raw collections, plates and wells."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, block_at
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.metadata import Channel, Step, number, positive, unit_name
from structnoise_infer.images.stored import Stored

_LETTER_BY_TYPE = {"time": "T", "channel": "C"}


def read(path: Path, access: Access) -> list[Stored]:
    root = zarr.open(LocalStore(path, read_only=True), mode="r")
    if not isinstance(root, zarr.Group):
        raise RefusalError("is a plain Zarr array, with no OME-Zarr metadata; name the image's own folder")
    files = _files(path)
    return [
        _image(access, group, multiscale, files)
        for group in _image_groups(root)
        for multiscale in _ome(group)["multiscales"]
    ]


def _files(path: Path) -> tuple[Path, ...]:
    """Without what file browsers leave behind, which would change the fingerprint."""
    return tuple(
        sorted(
            file
            for file in path.rglob("*")
            if not file.name.startswith(("._", ".DS_Store", "Thumbs.db", "desktop.ini")) and file.is_file()
        )
    )


def _ome(group: zarr.Group) -> dict[str, Any]:
    attributes: dict[str, Any] = group.attrs.asdict()
    return dict(attributes.get("ome", attributes))


def _image_groups(group: zarr.Group) -> Iterator[zarr.Group]:
    ome = _ome(group)
    if "multiscales" in ome:
        yield group
        return
    if "plate" in ome:
        names = [well["path"] for well in ome["plate"]["wells"]]
    elif "well" in ome:
        names = [field["path"] for field in ome["well"]["images"]]
    elif "bioformats2raw.layout" in ome:
        listed = _ome(_subgroup(group, "OME")).get("series") if "OME" in group else None
        names = listed or list(itertools.takewhile(group.__contains__, map(str, itertools.count())))
    else:
        raise RefusalError("is a Zarr group with no OME-Zarr image (no 'multiscales' attribute)")
    for name in names:
        yield from _image_groups(_subgroup(group, name))


def _subgroup(group: zarr.Group, name: str) -> zarr.Group:
    found = group.get(name)
    if not isinstance(found, zarr.Group):
        raise RefusalError(f"lists the image {name!r}, which is missing")
    return found


def _image(access: Access, group: zarr.Group, multiscale: dict[str, Any], files: tuple[Path, ...]) -> Stored:
    axes = multiscale.get("axes")
    if not axes or not isinstance(axes[0], dict):
        raise RefusalError("is an OME-Zarr of a version other than 0.4 and 0.5; convert it to one of those")
    finest = multiscale["datasets"][0]
    array = group.get(finest["path"])
    if not isinstance(array, zarr.Array):
        raise RefusalError(f"lists the array {finest['path']!r}, which is missing")
    if len(axes) != array.ndim:
        raise RefusalError(f"names {len(axes)} axes for an array of shape {array.shape}")

    scale, shift = np.ones(array.ndim), np.zeros(array.ndim)
    for holder in (finest, multiscale):
        for transform in holder.get("coordinateTransformations") or ():
            if transform["type"] == "scale":
                scale, shift = scale * transform["scale"], shift * transform["scale"]
            elif transform["type"] == "translation":
                shift = shift + transform["translation"]
    letters = "".join(_letter(axis) for axis in axes)
    steps = {
        letter: Step(size, unit_name(axis.get("unit")), number(start) or 0.0)
        for letter, size, start, axis in zip(letters, map(number, scale), shift, axes, strict=True)
        # The format demands a scale, so a bare 1 stands for "unknown".
        if letter in "TZYX" and size and (size != 1 or start or axis.get("unit"))
    }
    chunks = array.chunks

    def decode(place: tuple[int, ...]) -> Array:
        return np.asarray(array[block_at(place, chunks)])

    return Stored(
        Blocks(access, array.shape, array.dtype, chunks, decode),
        letters,
        files,
        name=f"{group.path} {multiscale.get('name') or ''}".strip(),
        steps=steps,
        channels=tuple(map(_channel, (_ome(group).get("omero") or {}).get("channels", ()))),
    )


def _channel(entry: dict[str, Any]) -> Channel:
    colour = re.fullmatch("#?([0-9A-F]{6})", str(entry.get("color")).upper())
    return Channel(
        str(entry.get("label") or ""),
        colour[1] if colour else None,
        positive(entry.get("excitationWave")),
        positive(entry.get("emissionWave")),
        entry.get("inverted") is True,
    )


def _letter(axis: dict[str, Any]) -> str:
    name = str(axis["name"]).upper()
    if name in ("T", "C", "Z", "Y", "X"):
        return name
    return _LETTER_BY_TYPE.get(axis.get("type", ""), "Q" if axis.get("type") == "space" else "P")
