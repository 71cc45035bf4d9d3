"""Files that hold fewer planes than they declare: the refusal, and the part that `--partial` takes."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError
from structnoise_infer.images.limits import MAX_PLANES, check_limit
from structnoise_infer.images.stored import Shortfall, Stored
from structnoise_infer.images.views import Cropped


def first_planes(grid: tuple[int, ...], count: int) -> Array:
    """True for the first `count` planes of `grid`, in the order in which they are stored."""
    check_limit(math.prod(grid), MAX_PLANES, "planes")
    held = np.zeros(math.prod(grid), bool)
    held[: max(count, 0)] = True
    return held.reshape(grid)


def missing_planes(held: Array) -> Shortfall | None:
    if held.all():
        return None
    reason = f"declares {held.size:,} planes and holds {held.sum():,}"
    return Shortfall(f"{reason}; the acquisition was stopped, or the copy cut short", held)


def cut_short(path: Path, needed: int) -> str | None:
    """The reason to refuse a file that is shorter than `needed` bytes."""
    size = path.stat().st_size
    if size >= needed:
        return None
    return f"is cut short: the header needs {needed:,} bytes and {path.name} has {size:,}; {COPY_AGAIN}"


def check_length(path: Path, needed: int) -> None:
    if reason := cut_short(path, needed):
        raise RefusalError(reason)


def run_shortfall(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], plane_axes: int = 2
) -> Shortfall | None:
    """For a row-major array at `offset`, whose last `plane_axes` make up a plane."""
    reason = cut_short(path, offset + math.prod(shape) * dtype.itemsize)
    if reason is None:
        return None
    count = (path.stat().st_size - offset) // (math.prod(shape[-plane_axes:]) * dtype.itemsize)
    return Shortfall(reason, first_planes(shape[:-plane_axes], count))


def flawed(stored: Stored, reason: str) -> Stored:
    """An array of a file that is not whole, though the array itself may be."""
    grid = stored.pixels.shape[: len(stored.axes.partition("Y")[0].rstrip("S"))]
    held = stored.shortfall.held if stored.shortfall else np.ones(grid, bool)
    return replace(stored, shortfall=Shortfall(reason, held))


def whole_part(stored: Stored, *, allowed: bool) -> Stored:
    """`stored` if it is whole. Otherwise the largest block of its first planes that has no gap."""
    if stored.shortfall is None:
        return stored
    reason, held = stored.shortfall
    if not held.flat[0]:
        raise RefusalError(reason)
    grid = _largest_block(held)
    if not allowed:
        count = math.prod(grid)
        raise RefusalError(f"{reason}. --partial takes the first {count:,} plane{'s' * (count > 1)}")
    shape = grid + stored.pixels.shape[len(grid) :]
    cropped = "C" in stored.axes[: len(grid)] and "S" not in stored.axes
    channels = stored.channels[: shape[stored.axes.index("C")]] if cropped else stored.channels
    return replace(stored, pixels=Cropped(stored.pixels, shape), channels=channels, shortfall=None)


def _largest_block(held: Array) -> tuple[int, ...]:
    """Shortens one axis. If that cannot close the gaps, only the first entry of the outer axis is kept."""
    if held.all():
        return held.shape
    blocks = [(1, *_largest_block(held[0]))]
    for axis in range(held.ndim):
        whole = np.moveaxis(held, axis, 0).reshape(held.shape[axis], -1).all(axis=1)
        blocks.append((*held.shape[:axis], int(whole.argmin()), *held.shape[axis + 1 :]))
    return max(blocks, key=math.prod)
