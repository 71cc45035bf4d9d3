"""The mean in the input's own type, for `--dtype input`."""

from typing import Any

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.images import Image
from structnoise_infer.settings import Settings


def mean_type(image: Image, settings: Settings) -> str:
    """The name of the type that the mean of `image` is stored in."""
    # Hounsfield units and the like do not fit the type of the numbers that they were stored as.
    if settings.dtype == "float32" or image.rescaled:
        return "float32"
    return "uint8" if image.dtype.kind == "b" else image.dtype.name


def rounded(values: Float32, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """The nearest values of `dtype`, and how many lay outside its range. In an integer type, NaN is 0."""
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False), 0
    wide = values.astype(np.float64)
    if dtype.kind == "f":
        low, high = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    else:
        wide = np.rint(np.nan_to_num(wide, copy=False), out=wide)
        # The largest 64-bit integer is no float64, and would round up out of the range.
        low, high = np.iinfo(dtype).min, np.floor(np.nextafter(float(np.iinfo(dtype).max + 1), 0))
    clipped = np.count_nonzero((wide < low) | (wide > high))
    return wide.clip(low, high, out=wide).astype(dtype), int(clipped)
