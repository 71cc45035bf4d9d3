"""Find what holds no measurement: padding, masked areas and data bars. Real pixels are never exactly flat."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array, Float32

# Rows and columns of equal pixels. The long ones also find a border of one pixel, by hanging over the edge.
_BLOCKS, _OVERHANG = ((7, 7), (5, 16), (16, 5)), 4
_TIP, _TEXT, _TIES = 8, 24, 4
_SPECKS = 1e-3


def find_padding(raw: Float32, counts: Sequence[float] = ()) -> Array:
    """Flat areas, with any lettering on them. Areas with one of the values `counts` are measurements."""
    flat = _flat(raw)
    if len(counts):
        flat &= ~np.isin(raw, counts)
    if not flat.any():
        return flat
    # No block fits into the tip of a wedge, as a rotation leaves it.
    flat |= _grown(flat, _TIP) & np.isin(raw, np.unique(raw[flat]))
    between = ~_grown(~_grown(flat, _TEXT), _TEXT) & ~flat
    if not between.any():
        return flat
    # A small specimen in a mask also lies between flat areas, but unlike letters it is noisy.
    padded = np.pad(raw, 1, constant_values=np.nan)
    neighbours = padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]
    tied = np.logical_or.reduce([raw == one for one in neighbours]) & ~flat
    drawn = box_sum(tied, _TIES) >= 0.5 * box_sum(~flat, _TIES)
    return np.asarray(flat | (between & (drawn | (box_sum(flat, _TIES) > 0.6 * (2 * _TIES + 1) ** 2))))


def counted_values(windows: Float32) -> tuple[float, ...]:
    """Values whose flat areas are strewn with single other pixels, as the zeros among photon counts are."""
    height, width = windows.shape[1:]
    ring = [
        windows[:, y : height - 2 + y, x : width - 2 + x] for y, x in np.ndindex(3, 3) if (y, x) != (1, 1)
    ]
    if (
        min(height, width) < 3
        or not (even := np.logical_and.reduce([one == ring[0] for one in ring[1:]])).any()
    ):
        return ()
    ground, centre = ring[0][even], windows[:, 1:-1, 1:-1][even]
    values, kind, sizes = np.unique(ground, return_inverse=True, return_counts=True)
    specks = np.bincount(kind, (centre != ground) & np.isfinite(centre))
    return tuple(values[specks > _SPECKS * sizes].tolist())


def box_sum(planes: Array, radius: int) -> Float32:
    """Over the square around each pixel of the last two axes, as far as it lies inside."""
    found = planes.astype(np.float32)
    for _ in range(2):
        padded = np.pad(found, [*[(0, 0)] * (found.ndim - 2), (radius, radius), (0, 0)])
        found = sum(
            (padded[..., n : n + found.shape[-2], :] for n in range(1, 2 * radius + 1)),
            padded[..., : found.shape[-2], :],
        ).mT
    return found


def _flat(raw: Float32) -> Array:
    padded = np.pad(raw, _OVERHANG, "edge")
    across, down = padded[:, 1:] == padded[:, :-1], padded[1:] == padded[:-1]
    flat = np.zeros(padded.shape, bool)
    for rows, columns in _BLOCKS:
        if rows > padded.shape[0] or columns > padded.shape[1] or min(raw.shape) < _OVERHANG:
            continue
        corners = _all(_all(across, columns - 1, 1), rows, 0)
        corners &= _all(down, rows - 1, 0)[:, : corners.shape[1]]
        if corners.any():
            empty = np.pad(~corners, [(rows - 1,) * 2, (columns - 1,) * 2], constant_values=True)
            flat |= ~_all(_all(empty, rows, 0), columns, 1)
    return flat[_OVERHANG:-_OVERHANG, _OVERHANG:-_OVERHANG]


def _grown(mask: Array, radius: int) -> Array:
    empty = np.pad(~mask, radius, constant_values=True)
    return ~_all(_all(empty, 2 * radius + 1, 0), 2 * radius + 1, 1)


def _all(mask: Array, length: int, axis: int) -> Array:
    """Whether all of each run of `length` is true. The axis gets shorter by `length` - 1."""
    mask, done = mask.swapaxes(0, axis), 1
    while done < length:
        step = min(done, length - done)
        mask, done = mask[:-step] & mask[step:], done + step
    return mask.swapaxes(0, axis)
