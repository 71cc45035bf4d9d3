"""What already lies under a result's name."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from structnoise_infer.errors import InputError, OutputError
from structnoise_infer.images.guard import guarded, without_warnings
from structnoise_infer.ownership import FileKind, FolderKind
from structnoise_infer.results.layout import Layout
from structnoise_infer.results.record import KEY, Format, Record, ZarrVersion
from structnoise_infer.results.store import Store, is_whole


def read_record(path: Path) -> Record | None:
    """The record of the result at `path`, or None if nothing is there. Anything else is refused."""
    if not os.path.lexists(path):
        return None
    try:
        with guarded(path):
            return msgspec.convert(_stored_record(path), Record)
    except InputError as error:
        raise OutputError(
            f"{path}: exists, and is not a result that this structnoise can read, so it is never replaced. "
            "Move it, or choose another place with --out."
        ) from error


def lost_files(path: Path, record: Record) -> list[str]:
    """The files of a store that are missing or cut short. A TIFF that is cut short has lost its record."""
    return [name for name in _files(path, record) if not is_whole(path / name)] if path.is_dir() else []


def layout_of(record: Record) -> Layout:
    sides = zip(record.input.axes, record.input.shape, strict=True)
    shape = tuple(len(record.channels) if axis == "C" else length for axis, length in sides)
    return Layout(record.input.axes, shape, record.saved_samples, record.variance)


def _files(path: Path, record: Record) -> list[str]:
    """Every file that was written for `record`."""
    version: ZarrVersion = "0.4" if record.container.endswith("0.4") else "0.5"
    store = Store(path, layout_of(record), version, lambda: None)
    names = list(store.files())
    if record.saved_samples:
        names += store.group_files("samples")
    if adapted := [channel.index for channel in record.channels if channel.adapted]:
        names += store.group_files("noise")
        names += [f"noise/{index}/{name}" for index in adapted for name in store.noise(index).files()]
    return names


def _readable_record(path: Path) -> Record | None:
    with suppress(OutputError):
        return read_record(path)
    return None


def _own_files(path: Path) -> set[str]:
    record = _readable_record(path)
    # Consolidated metadata only repeats the other files.
    return {*_files(path, record), ".zmetadata"} if record else set()


RESULTS: dict[Format, FileKind | FolderKind] = {
    "zarr": FolderKind("a result", _own_files),
    "tiff": FileKind("a result", lambda path: _readable_record(path) is not None),
}


def _stored_record(path: Path) -> Any:
    if (path / "zarr.json").is_file():
        return json.loads((path / "zarr.json").read_bytes())["attributes"][KEY]
    if path.is_dir():
        return json.loads((path / ".zattrs").read_bytes())[KEY]
    if not path.is_file():
        # Opening a pipe would wait for ever.
        return None
    from tifffile import TiffFile

    with without_warnings(), TiffFile(path) as tiff:
        # A program that saves the file again, perhaps edited, keeps the OME-XML but signs it anew.
        xml = tiff.ome_metadata if tiff.pages.first.software.startswith(KEY) else None
    return json.loads(ElementTree.fromstring(xml or "").findtext(f".//{{*}}M[@K='{KEY}']", ""))
