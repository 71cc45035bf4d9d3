"""What already lies under a result's name."""

import json
import os
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from structnoise_infer.errors import InputError, OutputError
from structnoise_infer.images.guard import guarded, without_warnings
from structnoise_infer.results.record import KEY, Record

_OWN_ENTRY = re.compile(
    r"\d+|variance|samples|noise|zarr\.json|\.z\w+|\._.*|\.DS_Store|Thumbs\.db|desktop\.ini"
)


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


def refuse_additions(path: Path) -> None:
    """Viewers save labels and tables inside a store; replacing the store would delete them."""
    added = (
        sorted(e.name for e in path.iterdir() if not _OWN_ENTRY.fullmatch(e.name)) if path.is_dir() else []
    )
    if added:
        raise OutputError(
            f"{path}: holds {added[0]!r}, which structnoise did not write, so it is not replaced. "
            "Move that out, or choose another place with --out."
        )


def _stored_record(path: Path) -> Any:
    if (path / "zarr.json").is_file():
        return json.loads((path / "zarr.json").read_bytes())["attributes"][KEY]
    if path.is_dir():
        return json.loads((path / ".zattrs").read_bytes())[KEY]
    from tifffile import TiffFile

    with without_warnings(), TiffFile(path) as tiff:
        # A program that saves the file again, perhaps edited, keeps the OME-XML but signs it anew.
        xml = tiff.ome_metadata if tiff.pages.first.software.startswith(KEY) else None
    return json.loads(ElementTree.fromstring(xml or "").findtext(f".//{{*}}M[@K='{KEY}']", ""))
