"""Tell a stack that has grown from another scan under its name."""

import hashlib
from collections.abc import Callable

import numpy as np

from structnoise_infer.images import Image
from structnoise_infer.results.record import Source

_BAND_PIXELS = 2**22


def hash_pixels(image: Image, source: Source, check: Callable[[], None]) -> str:
    """The SHA-256 of the part of `image` that has the shape of `source`. `check` may raise to stop."""
    lengths, digest = dict(zip(source.axes, source.shape, strict=True)), hashlib.sha256()
    height, width = image.shape[-2:]
    rows = max(1, _BAND_PIXELS // width)
    for plane in np.ndindex(tuple(lengths.get(axis, 1) for axis in image.axes[:-2])):
        for top in range(0, height, rows):
            check()
            digest.update(image.read(plane, slice(top, top + rows)).data)
    return digest.hexdigest()


def has_grown(old: Source, new: Source, image: Image, check: Callable[[], None]) -> bool:
    """Whether `image`, which `new` describes, still holds every pixel of `old`."""
    lengths = dict(zip(new.axes, new.shape, strict=True))
    return (
        (old.path, old.corner_sha256, old.shape[-2:]) == (new.path, new.corner_sha256, new.shape[-2:])
        and all(length <= lengths.get(axis, 1) for axis, length in zip(old.axes, old.shape, strict=True))
        and old.pixels_sha256 == hash_pixels(image, old, check)
    )
