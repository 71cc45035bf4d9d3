"""The hash by which a result is tied to its input."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from structnoise_infer.images.guard import guarded
from structnoise_infer.images.image import Image

_PIECE = 2**20


def fingerprint(image: Image, check: Callable[[], None] = lambda: None) -> str:
    """The SHA-256, in hex, of an image's files, or of an array's bytes in row-major order.

    For one file it is what `sha256sum` prints. The series of a file share it, from several threads too.
    `check` is called now and then, and may raise to stop.
    """
    if image.path is None:
        digest = hashlib.sha256()
        pieces = np.nditer(
            np.asarray(image._stored.pixels), ("external_loop", "buffered"), order="C", buffersize=2**18
        )
        for piece in pieces:
            digest.update(np.asarray(piece).tobytes())
        return digest.hexdigest()
    with image._fingerprints.lock, guarded(image.path):
        if image.files not in image._fingerprints:
            image._fingerprints[image.files] = _hash_files(image.files, check)
    return image._fingerprints[image.files]


def _hash_files(files: tuple[Path, ...], check: Callable[[], None]) -> str:
    digest = hashlib.sha256()
    if len(files) == 1:
        with files[0].open("rb", buffering=0) as file:
            while piece := file.read(_PIECE):
                check()
                digest.update(piece)
        return digest.hexdigest()
    # Names count, since a chunk's name is its place in the image; where the whole set lies does not.
    root = os.path.commonpath(files)
    for name, path in sorted((path.relative_to(root).as_posix(), path) for path in files):
        digest.update(os.fsencode(f"{_hash_files((path,), check)}  {name}\n"))
    return digest.hexdigest()
