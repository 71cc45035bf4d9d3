"""Bounded, evenly spread samples of many planes."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from structnoise_infer.arrays import Array

PIXEL_BUDGET = 2**21
_LEAST_PLANES = 12


def spread(count: int, most: int) -> list[int]:
    """At most `most` indices below `count`, in order.

    They are drawn with a fixed seed, since a regular step can lock onto one channel or one column.
    """
    if count <= most:
        return list(range(count))
    return sorted(np.random.default_rng(0).choice(count, most, replace=False).tolist())


def some[Item](items: Sequence[Item], most: int) -> list[Item]:
    return [items[index] for index in spread(len(items), most)]


def sample_planes(planes: Sequence[Array]) -> list[Array]:
    """Copies of enough planes to fill the budget, and of several even where one would fill it."""
    typical = np.mean([plane.size for plane in some(planes, _LEAST_PLANES)]) if len(planes) else 1
    most = max(_LEAST_PLANES, int(PIXEL_BUDGET / max(typical, 1)))
    return [missing_as_nan(plane) for plane in some(planes, most)]


def missing_as_nan(plane: Array) -> Array:
    """A float32 copy in which Inf counts as missing too."""
    return np.where(np.isfinite(plane), plane, np.nan).astype(np.float32, copy=False)


def middle(plane: Array, side: int) -> Array:
    top, left = (max(0, (length - side) // 2) for length in plane.shape)
    return plane[top : top + side, left : left + side]


def tapered_spectra(tiles: Array) -> Array:
    """The DFTs of (N, H, W) tiles under a Hann window. NaN counts as 0. White noise keeps its variance."""
    taper = np.outer(*(np.hanning(length + 1)[:-1] for length in tiles.shape[1:]))
    return np.asarray(fft.fft2(np.nan_to_num(tiles) * (taper / np.linalg.norm(taper))))


def grid(planes: Array, side: int) -> Array:
    """(..., H, W) as (..., rows, columns, side, side), without the remainder."""
    rows, columns = planes.shape[-2] // side, planes.shape[-1] // side
    kept = planes[..., : rows * side, : columns * side]
    return kept.reshape(*planes.shape[:-2], rows, side, columns, side).swapaxes(-3, -2)


def squares(planes: Array, side: int) -> Array:
    """(..., H, W) as (count, side, side), without the remainder."""
    return grid(planes, side).reshape(-1, side, side)


def sample_tiles(planes: Sequence[Array], side: int, budget: int = PIXEL_BUDGET) -> tuple[Array, Array]:
    """Tiles of about `budget` pixels in all, and the plane that each is from."""
    tiles, owners = [np.empty((0, side, side), np.float32)], [np.empty(0, int)]
    chosen = some(planes, max(1, budget // side**2))
    for index, plane in enumerate(chosen):
        cut = squares(plane, side)
        tiles.append(cut[spread(len(cut), max(1, budget // (len(chosen) * side**2)))])
        owners.append(np.full(len(tiles[-1]), index))
    return np.concatenate(tiles), np.concatenate(owners)


def whole_tiles(planes: Sequence[Array], side: int) -> tuple[Array, Array]:
    """As `sample_tiles`, without those that miss a pixel."""
    tiles, owners = sample_tiles(planes, side)
    whole = np.isfinite(tiles).all(axis=(1, 2))
    return tiles[whole], owners[whole]


def mean_and_error(values: Array, owners: Array) -> tuple[Array, Array]:
    """The mean of per-tile values (count, ...), and its standard error.

    Tiles of one plane share its stripes, so planes are the independent units where there are enough.
    """
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    if len(starts) < 8:
        starts = np.arange(len(values))
    mean = values.mean(axis=0, dtype=np.float64)
    sums = np.add.reduceat(values - mean, starts)
    return mean, np.sqrt(np.sum(sums**2, axis=0) * len(sums) / max(len(sums) - 1, 1)) / len(values)


def differences(planes: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """Of distant planes: (a − b) / √2, which has their noise and no fixed pattern, and their mean."""
    half = len(planes) // 2
    pairs = [(a, b) for a, b in zip(planes[:half], planes[half:], strict=False) if a.shape == b.shape]
    return [(a - b) / np.float32(np.sqrt(2)) for a, b in pairs], [(a + b) / 2 for a, b in pairs]
