"""Paths as callers give them, and as records can hold them."""

import os

type PathLike = str | os.PathLike[str]


def printable(text: str) -> str:
    """`text` without what JSON or XML cannot hold: control characters, and a name's undecodable bytes."""
    return "".join(
        "\ufffd" if c < " " or "\ud800" <= c <= "\udfff" or c in "\ufffe\uffff" else c for c in text
    )
