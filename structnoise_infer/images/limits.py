"""What an array must be, and sizes past which it is refused. Each lies well above what instruments write."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from structnoise_infer.images.guard import RefusalError

MAX_SIDE = 2**24
MAX_PLANE_PIXELS = 2**36
MAX_PLANES = 10_000_000
MAX_PIXELS = 2**44
MAX_SERIES = 100_000
MAX_BLOCK_BYTES = 2**31


def check_limit(claimed: int, limit: int, what: str) -> None:
    if claimed > limit:
        raise RefusalError(f"claims {claimed:,} {what}, past the limit of {limit:,}")


def check_size(planes: int, height: int, width: int) -> None:
    check_limit(max(height, width), MAX_SIDE, "pixels along one side")
    check_limit(height * width, MAX_PLANE_PIXELS, "pixels in one plane")
    check_limit(planes, MAX_PLANES, "planes")
    check_limit(planes * height * width, MAX_PIXELS, "pixels")


def check_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse what can be no image, however its axes are named."""
    if dtype.kind == "c":
        raise RefusalError("holds complex numbers; save the magnitude, or each part as its own image")
    if dtype.kind not in "buif":
        raise RefusalError(f"holds {dtype}, not real numbers")
    if len(shape) < 2 or min(shape) < 1:
        raise RefusalError(f"has shape {shape}; an image needs rows and columns, and no empty axis")
    check_limit(math.prod(shape), MAX_PIXELS, "pixels")


def check_block(shape: Sequence[int], itemsize: int) -> None:
    """Refuse a block that can only be decoded whole and would not fit in memory."""
    check_limit(math.prod(shape) * itemsize, MAX_BLOCK_BYTES, "bytes in a block that is decoded whole")
