"""Tells a specimen from noise.

Stripes, streaks and ripple extend in one direction, hot pixels in none, and noise that is smooth in all
directions is close to Gaussian. A specimen extends in all directions, and is lopsided or has edges.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter

from structnoise_infer.arrays import Array
from structnoise_train.detector.tiles import grid, middle

_LARGEST_SIDE = 768
_LEAST_CELLS = 200


def holds_specimen(planes: Sequence[Array]) -> bool:
    """Whether planes of one shape show a specimen, be it the same in all or not."""
    return any(_is_specimen(*_measures(planes, cell)) for cell in (2, 4))


def _is_specimen(extent: float, skew: float, kurtosis: float, static: float) -> bool:
    return extent > 0.08 and (skew > 0.25 or kurtosis > 0.5 or static > 0.5)


def _measures(planes: Sequence[Array], cell: int) -> tuple[float, float, float, float]:
    detail = _detail(planes, cell)
    if min(detail.shape[1:]) < 4 or detail.size < _LEAST_CELLS or not detail.any():
        return 0, 0, 0, 0
    detail /= detail.std()
    corners = detail[:, :-1, :-1], detail[:, :-1, 1:], detail[:, 1:, :-1], detail[:, 1:, 1:]
    extent = min(float(np.mean(corners[a] * corners[b])) for a, b in ((0, 1), (0, 2), (0, 3), (1, 2)))
    # Chance moments of a small sample are taken off. Neighbouring cells count as about one in four.
    chance = 3 * np.sqrt(4 / detail.size)
    skew = max(abs(float(np.mean(detail**2 * detail))) - np.sqrt(6) * chance, 0)
    kurtosis = float(np.mean((detail**2) ** 2)) - 3 - np.sqrt(24) * chance
    count = len(detail)
    static = (count * float(np.mean(detail.mean(axis=0) ** 2)) - 1) / (count - 1) if count > 1 else 0
    return extent, skew, kurtosis, static


def _detail(planes: Sequence[Array], cell: int) -> Array:
    """The planes in coarse cells, without outliers, row and column offsets, or broad shading."""
    stack = np.array([middle(plane, _LARGEST_SIDE) for plane in planes])
    if min(stack.shape[1:]) < cell or np.isnan(stack).all():
        return np.zeros((0, 0, 0))
    stack = np.nan_to_num(stack - np.nanmean(stack))
    # Bright hits would spread through the means that are taken off below.
    stack = np.clip(stack, *np.quantile(stack.ravel()[::7], [0.003, 0.997]))
    stack -= stack.mean(axis=1, keepdims=True)
    stack -= stack.mean(axis=2, keepdims=True)
    cells = grid(stack, cell)
    ranked = np.sort(cells.reshape(*cells.shape[:3], -1), axis=-1)
    coarse = ranked[..., cell**2 // 4 : -(cell**2 // 4)].mean(axis=-1, dtype=np.float64)
    detail = coarse - uniform_filter(coarse, (1, 9, 9))
    # A few cosmic rays or a glowing corner are no specimen.
    limit = np.quantile(np.abs(detail), 0.99)
    return np.asarray(np.clip(detail, -limit, limit))
