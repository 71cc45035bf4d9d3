"""Samples whose errors last from plane to plane, as those of merged planes do.

All planes of a stack draw with the same latent noise, so their draws are nearly the same patterns. A sample
is a sum of one group's draws, with normal weights that are moving sums over the planes.
"""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.frozen.error_field import EDGES, ErrorField
from structnoise_infer.neighbours.noise import WIDE
from structnoise_infer.tiling import Box

WIDTHS = (1, 3, 9)
"""The merger says what share of the variance lasts for so many planes. The last share lasts for all."""
_WIDE_BANDS = np.diff(EDGES) * (EDGES[1:] <= 0.5 / WIDE) * 2 * WIDE
_WIDE_FIELD = ErrorField(0, 0, tuple(np.outer(_WIDE_BANDS, _WIDE_BANDS).ravel().tolist()))


def draw_weights(key: Sequence[int], plane: int, draws: int) -> Float32:
    """(shares, samples, draws) for the group of samples that `key` names, in the plane at this place."""

    def normal(share: int, place: int) -> Float32:
        return np.random.default_rng([*key, share, place]).standard_normal((draws, draws), np.float32)

    sums = [
        np.sum([normal(share, plane + step) for step in range(width)], 0) / width**0.5
        for share, width in enumerate(WIDTHS)
    ]
    return np.array([*sums, normal(len(WIDTHS), 0)], np.float32)


def wide_grain(key: Sequence[int], box: Box) -> Float32:
    """What white noise with an sd of 1 leaves in wide regions. Merging keeps that as it is in each plane."""
    return _WIDE_FIELD.draw(np.random.default_rng(key), box) / np.float32(WIDE)


def lasting_errors(draws: Float32, weights: Float32, shares: Float32) -> Float32:
    """(samples, H, W) with a variance of 1, from a group's `draws`. They are 0 where the draws agree."""
    centred = draws - draws.mean(0, dtype=np.float64).astype(np.float32)
    # In float32, the squares of heights in metres would be lost.
    norm = np.sqrt(np.einsum("nyx,nyx->yx", centred, centred, dtype=np.float64)).astype(np.float32)
    centred = np.divide(centred, norm, out=np.zeros_like(centred), where=norm > 0)
    found = np.zeros((weights.shape[1], *norm.shape), np.float32)
    for weight, share in zip(weights, shares, strict=True):
        found += np.sqrt(share) * np.tensordot(weight, centred, 1)
    return found
