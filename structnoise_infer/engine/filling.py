"""Stand-ins for pixels that the network must not see, so that they do not spoil their neighbours."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array, Float32

REACH = 6
# A 5×5 square follows the specimen, and a cross follows row and column stripes.
NEIGHBOURS = np.array(
    [
        (dy, dx)
        for dy in range(-REACH, REACH + 1)
        for dx in range(-REACH, REACH + 1)
        if (dy or dx) and (dy * dx == 0 or max(abs(dy), abs(dx)) <= 2)
    ]
)
_ADJACENT = NEIGHBOURS[np.abs(NEIGHBOURS).max(axis=1) == 1]
_SWEEPS = 12


def fit_interpolator(planes: Sequence[Float32], rng: np.random.Generator) -> Float32:
    """The weights, one per neighbour, that best predict a noisy pixel. NaN pixels are left out."""
    rows = []
    for index in rng.permutation(len(planes))[:200].tolist():
        plane = planes[index]
        at = rng.integers(plane.shape, size=(40_000 // min(len(planes), 200), 2))
        rows.append(np.column_stack([_around(plane, at, NEIGHBOURS), plane[tuple(at.T)]]))
    table = np.concatenate(rows).astype(np.float64)
    table = table[np.isfinite(table).all(axis=1)]
    return np.asarray(np.linalg.lstsq(table[:, :-1], table[:, -1], rcond=1e-3)[0], np.float32)


def interpolator_for(spectrum: Float32) -> Float32:
    """The same weights, for images with this power spectrum and any mean."""
    covariance = np.fft.irfft2(spectrum.astype(np.float64))
    covariance += 1e3 * covariance[0, 0]
    apart = NEIGHBOURS[:, None] - NEIGHBOURS
    between = covariance[apart[..., 0], apart[..., 1]] + 1e-7 * covariance[0, 0] * np.eye(len(apart))
    return np.linalg.solve(between, covariance[*NEIGHBOURS.T]).astype(np.float32)


def fill(plane: Float32, bad: Array, weights: Float32, limits: tuple[float, float]) -> None:
    """Replace, in place, each bad pixel that has a good neighbour with what its surroundings predict.

    Deeper inside a bad region, a finite pixel is clipped to the limits and any other becomes NaN.
    """
    plane[np.isinf(plane)] = np.nan
    np.clip(plane, *limits, out=plane)
    at = np.argwhere(bad)
    good = ~_around(bad, at, _ADJACENT)
    rim = good.any(axis=1)
    at, good = at[rim], good[rim]
    where = tuple(at.T)
    plane[where] = np.mean(_around(plane, at, _ADJACENT), axis=1, where=good)
    for _ in range(_SWEEPS):
        current = plane[where]
        around = _around(plane, at, NEIGHBOURS)
        predicted = np.where(np.isnan(around), current[:, None], around) @ weights
        # Half steps keep clusters of bad pixels, which predict each other, from oscillating.
        plane[where] = np.clip((current + predicted) / 2, *limits)


def _around(plane: Array, at: Array, offsets: Array) -> Array:
    """(points, offsets) values. The plane is mirrored at its edges, which never repeats the edge pixel."""
    rows, columns = (
        np.clip(last - np.abs(last - np.abs(at[:, axis, None] + offsets[:, axis])), 0, last)
        for axis, last in enumerate((plane.shape[0] - 1, plane.shape[1] - 1))
    )
    values: Array = plane[rows, columns]
    return values
