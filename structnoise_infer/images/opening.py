"""The two ways to get an Image: from a path and from an array."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from structnoise_infer.images.access import Access
from structnoise_infer.images.arranging import arrange
from structnoise_infer.images.formats import format_of
from structnoise_infer.images.guard import RefusalError, guarded, without_warnings
from structnoise_infer.images.image import Image
from structnoise_infer.images.stored import Stored


@contextmanager
def open_images(path: str | Path, *, axes: str | None = None) -> Iterator[list[Image]]:
    """Open a file or an OME-Zarr, and give one Image for each series, position or scene.

    `axes` names the stored dimensions in order, such as "ZYX" or "YXC", in place of the file's own
    labels. The images can be read until the block ends.
    """
    path = Path(path)
    with closing(Access()) as access:
        with guarded(path), without_warnings():
            images = arrange(path, _read(path, access), axes)
        yield images


def _read(path: Path, access: Access) -> list[Stored]:
    found = format_of(path)
    try:
        reader = import_module(f"{__package__}.{found.module}")
    except ImportError as error:
        raise RefusalError(
            f'reading {found.name} needs the formats extra: pip install "structnoise[formats]" ({error})'
        ) from error
    # Absolute, since pixels are read later, perhaps from another working directory.
    arrays: list[Stored] = reader.read(path.absolute(), access)
    return arrays


def from_array(array: ArrayLike, *, axes: str | None = None) -> Image:
    """An Image over `array`, which is neither copied nor changed. Masked pixels read as NaN.

    Without `axes`, 2 to 5 dimensions are YX, ZYX, TZYX and TCZYX, and a last axis of 3 or 4 after
    two longer ones is colour.
    """
    with guarded(None):
        masked = isinstance(array, np.ma.MaskedArray) and array.dtype.kind in "buif"
        pixels = np.ma.filled(np.ma.asarray(array, np.float32), np.nan) if masked else np.asarray(array)
        if pixels.ndim > 5:
            raise RefusalError(f"has shape {pixels.shape}; at most five dimensions (TCZYX) are supported")
        colour = pixels.ndim in (3, 4) and pixels.shape[-1] in (3, 4) and min(pixels.shape[-3:-1]) > 4
        letters = ("YXS" if colour else "YX").rjust(pixels.ndim, "Q")
        return arrange(None, [Stored(pixels, letters)], axes)[0]
