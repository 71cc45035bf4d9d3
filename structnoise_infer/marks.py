"""How structnoise knows the pictures that it drew, whatever they are called."""

import os
from pathlib import Path

SOFTWARE = "Software", "structnoise"
"""A text chunk, which comes straight after a PNG's header."""


def is_own_picture(path: Path) -> bool:
    if path.suffix.lower() != ".png" or not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with path.open("rb") as stream:
            return b"tEXt" + "\0".join(SOFTWARE).encode() in stream.read(128)
    except OSError:
        return False
