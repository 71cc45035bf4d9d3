"""Noise frames from the noisy images themselves, where the noise is independent from line to line.

Such noise has a flat spectrum across the lines, where a signal's falls. So a high-order difference across
lines, scaled to unit norm, has the noise's whole covariance along the line and next to no signal.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from structnoise_infer.arrays import Array
from structnoise_infer.frozen.manifest import Lines
from structnoise_infer.images.windows import MIN_SIDE, SIDE
from structnoise_infer.stats.derived import Derived, blur, pieces

_DIFFERENCE = np.array([1.0, -6, 15, -20, 15, -6, 1])
# Odd where the difference is even, so that choosing lines by it does not bias their noise.
_DETAIL = np.array([0.0, 1, -2, 0, 2, -1, 0])
_STEP, _ALONG = 2, 9
_BUSY, _MOST_MISSING, _ENOUGH = 1.6, 0.1, 0.25


def noise_from_lines(planes: Sequence[Array], lines: Lines) -> Derived | None:
    """Frames of shuffled differences, from the lines with little detail. None if those are too few."""
    if not planes:
        return None
    turned = lines == "columns"
    # Shorter lines fit between padding and saturated areas.
    for side in (SIDE, SIDE // 2, SIDE // 4):
        cut = pieces([plane.T if turned else plane for plane in planes], side)
        noise, levels, detail = (np.concatenate(part) for part in zip(*map(_differences, cut), strict=True))
        kept = np.flatnonzero(np.isnan(noise).mean(axis=1) <= _MOST_MISSING)
        if len(kept) > _ENOUGH * len(noise):
            break
    if len(kept):
        quiet, median = np.quantile(detail[kept], [0.2, 0.5])
        kept = kept[detail[kept] <= max(_BUSY * quiet, median)]
    if len(kept) < MIN_SIDE:
        return None
    # Neighbouring differences share lines, and so are correlated. Shuffled, they are not.
    count = max(1, len(kept) // len(cut[0]))
    order = np.random.default_rng(0).permutation(kept)[: len(kept) // count * count].reshape(count, -1)
    levels = blur(np.where(np.isnan(levels), np.nanmedian(levels[kept]), levels)[order], 1, _ALONG)
    frames = (part.swapaxes(1, 2) if turned else part for part in (noise[order], levels))
    return Derived(*(np.ascontiguousarray(part, np.float32) for part in frames))


def _differences(piece: Array) -> tuple[Array, Array, Array]:
    """For every few rows: their noise, their level, and how much fine detail they hold."""
    rows = sliding_window_view(piece.astype(np.float64), len(_DIFFERENCE), axis=0)[::_STEP]
    noise = rows @ _DIFFERENCE / np.linalg.norm(_DIFFERENCE)
    # Padding and saturation have no noise.
    noise[blur(np.ptp(rows, axis=-1), 1, _ALONG) == 0] = np.nan
    # A difference along the line too, or stripes would count as detail.
    detail = np.nan_to_num(np.diff(rows @ _DETAIL, axis=1)) ** 2
    return noise.astype(np.float32), rows.mean(axis=-1).astype(np.float32), detail.mean(axis=1)
