"""Sizes past which a header is taken to be damaged. Each lies well above what instruments write."""

import math
from collections.abc import Sequence

from structnoise_infer.images.guard import RefusalError

MAX_SIDE = 2**24
MAX_PLANE_PIXELS = 2**36
MAX_PLANES = 10_000_000
MAX_PIXELS = 2**44
MAX_SERIES = 100_000
MAX_BLOCK_BYTES = 2**31


def check_limit(claimed: int, limit: int, what: str) -> None:
    if claimed > limit:
        raise RefusalError(f"claims {claimed:,} {what}, past the limit of {limit:,}; is its header damaged?")


def check_size(planes: int, height: int, width: int) -> None:
    check_limit(max(height, width), MAX_SIDE, "pixels along one side")
    check_limit(height * width, MAX_PLANE_PIXELS, "pixels in one plane")
    check_limit(planes, MAX_PLANES, "planes")
    check_limit(planes * height * width, MAX_PIXELS, "pixels")


def check_block(shape: Sequence[int], itemsize: int) -> None:
    """Refuse a block that can only be decoded whole and would not fit in memory."""
    check_limit(math.prod(shape) * itemsize, MAX_BLOCK_BYTES, "bytes in a block that is decoded whole")
