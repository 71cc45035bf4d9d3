"""How structnoise knows the results and pictures that it made, whatever they are called."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from structnoise_infer.ownership import FileKind

OWN_MARK = "structnoise"
"""It begins a TIFF result's Software tag, and names a Zarr result's record."""
SOFTWARE = "Software", OWN_MARK
"""A text chunk, which comes straight after a PNG's header."""
SEAL = "Pixels SHA-256"
"""The key of a second one. An editor may keep both chunks, but then the hash no longer fits."""


def is_own_picture(path: Path) -> bool:
    if path.suffix.lower() != ".png" or not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with path.open("rb") as stream:
            return b"tEXt" + "\0".join(SOFTWARE).encode() in stream.read(128)
    except OSError:
        return False


def seal_of(pixels: bytes) -> str:
    return hashlib.sha256(pixels).hexdigest()


def _is_unedited(path: Path) -> bool:
    if is_own_picture(path):
        from PIL import Image

        # Pillow raises SyntaxError for a broken chunk.
        with suppress(OSError, SyntaxError), Image.open(path) as picture:
            return bool(picture.info.get(SEAL) == seal_of(picture.tobytes()))
    return False


PICTURE = FileKind("a picture", _is_unedited)
