"""What is measured on a scan: its level, and what the one-pass estimate takes away from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks.blocks import Blocks, shifted
from structnoise_infer.checks.windows import Window
from structnoise_infer.engine.filling import fill
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.resources import Map
from structnoise_infer.engine.sampling import denoise_standardised
from structnoise_infer.frozen.manifest import Normalisation
from structnoise_infer.images.windows import MIN_SIDE
from structnoise_infer.settings import Settings
from structnoise_infer.stats.covariance import Covariance

LAGS = ((1, 0), (0, 1), (4, 0), (0, 4), (1, 1), (1, -1))
# Rows: the strength of the noise; its direction, at three lags; and how it grows with distance.
CONTRASTS = np.array(
    [
        [1 / 6] * 6,
        [1, -1, 0, 0, 0, 0],
        [0, 0, 1, -1, 0, 0],
        [0, 0, 0, 0, 1, -1],
        [-1 / 2, -1 / 2, 1 / 2, 1 / 2, 0, 0],
    ]
)
_FLOOR = 1e-4


@dataclass(frozen=True)
class Residuals:
    """Each block holds the log of the residual's mean absolute difference at LAGS.

    Differences ignore the level, which the specimen sets, and absolute values keep outliers small.
    `estimates` holds the signal at every pixel, in the units of a Window.
    """

    blocks: Blocks
    estimates: Float32


def measure_residuals(
    model: Model, windows: Sequence[Window], darks: Covariance, map: Map = map
) -> Residuals | None:
    """None if no block is large and whole enough. `darks` tells what shot noise adds to each difference."""
    reach = max(map(max, LAGS))
    correlation = darks.correlation(reach)[*(np.transpose(LAGS) + reach)]
    dark_variance = np.maximum(darks.variance * (1 - correlation), _FLOOR).astype(np.float32)
    windows = [window for window in windows if min(window.values.shape) >= MIN_SIDE and not window.flat]
    if not windows:
        return None
    found = map(lambda window: _differences(model, window, dark_variance), windows)
    maps, estimates = zip(*found, strict=True)
    blocks = Blocks.of(windows, maps)
    if not len(blocks.values):
        return None
    logs = np.log(np.maximum(blocks.values, _FLOOR))
    return Residuals(replace(blocks, values=logs), np.concatenate(estimates))


def outlying(norm: Normalisation, window: Window) -> Array:
    """The pixels that are saturated, or too far from the trained range for the network to be shown them."""
    floor, ceiling = np.add(norm.limits, norm.level / norm.scale)
    found: Array = (window.values < floor) | (window.values > ceiling) | window.saturated
    return found & np.isfinite(window.values)


def _differences(model: Model, window: Window, dark_variance: Array) -> tuple[Array, Float32]:
    norm = model.manifest.normalisation
    level = np.float32(norm.level / norm.scale)
    seen = window.values - level if window.seen is None else window.seen.copy()
    bad = outlying(norm, window) | np.isnan(seen)
    if bad.any():
        assert model.interpolator is not None
        fill(seen, bad, model.interpolator, norm.limits)
    estimate = denoise_standardised(model, seen, Settings(fast=True), cache=True).mean
    signal = estimate + level
    residual = np.where(bad, np.nan, seen - estimate)
    differences = np.abs(residual - shifted(residual, LAGS))
    if norm.gain:
        # Shot noise is white, so it weighs most along a stripe. Scale each lag back to its size in darks.
        shot = norm.gain / norm.scale * np.maximum(signal, 0)
        differences /= np.sqrt(1 + shot / dark_variance[:, None, None])
    return differences, signal[~bad]
