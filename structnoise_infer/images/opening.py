"""The two ways to get an Image: from a path and from an array."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.arranging import arrange
from structnoise_infer.images.finding import is_zarr_result
from structnoise_infer.images.formats import read_file
from structnoise_infer.images.guard import RefusalError, guarded, without_warnings
from structnoise_infer.images.image import Image
from structnoise_infer.images.request import Request
from structnoise_infer.images.stack import read_stack
from structnoise_infer.images.stored import Box, Pixels, Stored, plane_letters


def open_images(
    path: str | Path | Request, *, axes: str | None = None, dataset: str | None = None, partial: bool = False
) -> AbstractContextManager[list[Image]]:
    """Open a file, an OME-Zarr or a Request, and give one Image for each series, position or scene.

    `axes` names the stored dimensions in order, such as "ZYX" or "YXC", in place of the file's own
    labels. `dataset` names an array in an HDF5 or .npz file. `partial` takes the whole part of a stopped
    acquisition. A Request carries its own options. The images can be read until the block ends.
    """
    return _opened(path if isinstance(path, Request) else Request(Path(path), axes, dataset, partial))


@contextmanager
def _opened(request: Request) -> Iterator[list[Image]]:
    with closing(Access()) as access:
        with guarded(request.path), without_warnings():
            arrays = [read_stack(request, access)] if request.slices else read_file(request, access)
            if is_zarr_result(request.path):
                arrays = [replace(one, is_result=True) for one in arrays]
            if request.indexed:
                arrays = [one.indexed or one for one in arrays]
            images = arrange(request, arrays, request.axes)
        yield images


def from_array(array: ArrayLike, *, axes: str | None = None, lazy: bool = False) -> Image:
    """An Image over `array`, which is neither copied nor changed. Masked pixels read as NaN.

    Without `axes`, 2 to 5 dimensions are YX, ZYX, TZYX and TCZYX, and a last axis of 3 or 4 after
    two longer ones is colour. With `lazy`, a dask or zarr array is read only where the image is.
    """
    with guarded(None):
        pixels: Pixels
        if isinstance(array, np.ma.MaskedArray) and array.dtype.kind in "buif":
            pixels = np.ma.filled(np.ma.asarray(array, np.float32), np.nan)
        elif lazy and isinstance(getattr(array, "dtype", None), np.dtype):
            pixels = _Lazy(array)
        else:
            pixels = np.asarray(array)
        if len(pixels.shape) > 5:
            raise RefusalError(f"has shape {pixels.shape}; at most five dimensions (TCZYX) are supported")
        return arrange(None, [Stored(pixels, plane_letters(pixels.shape))], axes)[0]


class _Lazy:
    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, tuple(array.shape), array.dtype

    def __getitem__(self, box: Box, /) -> Array:
        return np.asarray(self._array[box])
