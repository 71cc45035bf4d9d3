"""What is measured on calibration frames, the same way for a model's reference and for a check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks.blocks import Blocks, count_independent, shifted
from structnoise_infer.checks.windows import Window
from structnoise_infer.engine.filling import fill
from structnoise_infer.engine.model import Model
from structnoise_infer.images.windows import MIN_SIDE
from structnoise_infer.stats.covariance import Covariance

# In mirrored pairs, but for the diagonals, which a transposition leaves alone.
LAGS = ((1, 0), (0, 1), (2, 0), (0, 2), (4, 0), (0, 4), (1, 1), (1, -1))
TRANSPOSED = [LAGS.index(lag[::-1]) if 0 in lag else n for n, lag in enumerate(LAGS)]
EDGES = np.linspace(-8, 8, 65)
_CLIP = 8.0
_MAX_NLL = 30.0
_SPARSE = 1e-3


@dataclass(frozen=True)
class Summary:
    """Means of statistics, their sd between blocks and between frames, and how much data they rest on."""

    mean: Array
    block_sd: Array
    frame_sd: Array
    blocks: int
    independent: int
    frames: int
    block_pixels: float

    @classmethod
    def of(cls, blocks: Blocks) -> Summary:
        frames = blocks.frame_means()
        block_sd, frame_sd = (
            rows.std(axis=0, ddof=min(1, len(rows) - 1)) for rows in (blocks.values, frames)
        )
        mean = np.average(blocks.values, axis=0, weights=blocks.pixels)
        counts = len(blocks.values), blocks.independent, len(frames)
        return cls(mean, block_sd, frame_sd, *counts, float(blocks.pixels.mean()))


@dataclass(frozen=True)
class Direct:
    """Statistics of the pixels themselves: `summary` holds offset, log sd and the correlation at LAGS.

    `histogram` counts pixels between EDGES. `covariance` rests on `windows`, of which stripes
    leave at least `independent` independent.
    """

    summary: Summary
    covariance: Covariance
    histogram: Array
    windows: int
    independent: int
    extreme: float


@dataclass(frozen=True)
class Scored:
    """Statistics through the noise model, on windows whose shorter side is typically `side`.

    `summary` holds the NLL, three cosine moments of the predicted CDF (which are 0 when it is uniform:
    width, skew and tails), and the innovations' log rms and correlation at LAGS.
    """

    summary: Summary
    side: float


def usable(windows: Sequence[Window], extreme: float = np.inf) -> list[Window]:
    """Windows that are large and whole enough. Rare pixels past `extreme` (cosmic rays) become NaN."""
    windows = [window for window in windows if min(window.values.shape) >= MIN_SIDE]
    strays = [np.abs(window.values) > extreme for window in windows]
    if sum(stray.sum() for stray in strays) <= _SPARSE * sum(stray.size for stray in strays):
        windows = [
            replace(window, values=np.where(stray, np.nan, window.values), seen=None)
            for window, stray in zip(windows, strays, strict=True)
        ]
    return [window for window in windows if np.isfinite(window.values).mean() >= 0.75]


def measure_direct(windows: Sequence[Window]) -> Direct:
    covariance = Covariance.of(window.values for window in windows)
    values = np.concatenate(
        [window.values[np.isfinite(window.values)] for window in windows], dtype=np.float64
    )
    offset = values.mean()
    maps = [np.stack([window.values, *_products(window.values - offset)]) for window in windows]
    frames, corners = np.array([w.frame for w in windows]), np.array([w.corner for w in windows])
    return Direct(
        Summary.of(_as_correlations(Blocks.of(windows, maps))),
        covariance,
        np.histogram(values, EDGES)[0],
        len(windows),
        count_independent(frames, corners),
        float(np.abs(values).max()),
    )


def measure_scored(model: Model, windows: Sequence[Window], shift: float = 0) -> Scored:
    """Score the windows after taking `shift` from them."""
    maps = [_score(model, window.values - np.float32(shift)) for window in windows]
    side = float(np.median([min(window.values.shape) for window in windows]))
    return Scored(Summary.of(_as_correlations(Blocks.of(windows, maps))), side)


def _score(model: Model, values: Float32) -> Array:
    missing = np.isnan(values)
    # Frames that are wildly off must fail the check, not overflow the network.
    limits = -1e3, 1e3
    assert model.interpolator is not None
    fill(values, missing, model.interpolator, limits)
    scores = model.score_noise(values)
    innovation = np.where(missing, np.nan, np.clip(scores.innovation, -_CLIP, _CLIP))
    cosines = [np.cos(np.pi * order * scores.cdf) for order in (2, 3, 4)]
    maps = np.stack([np.minimum(scores.nll, _MAX_NLL), *cosines, *_products(innovation)])
    maps[:, missing] = np.nan
    return maps


def _products(plane: Array) -> list[Array]:
    return [plane * plane, *(plane * shifted(plane, LAGS))]


def _as_correlations(blocks: Blocks) -> Blocks:
    """Turn the trailing columns, from `_products`, into a log rms and correlations.

    Ratios within small blocks would be biased. These are linearised about the pooled ratios instead,
    so that the blocks' mean is the pooled value and their scatter is its sampling error.
    """
    others, products = np.split(blocks.values, [-1 - len(LAGS)], axis=1)
    pooled = np.average(products, axis=0, weights=blocks.pixels)
    variance = max(pooled[0], 1e-12)
    excess = products[:, :1] / variance - pooled[0] / variance
    correlations = (products[:, 1:] - pooled[1:] * excess) / variance
    return replace(blocks, values=np.hstack([others, (np.log(variance) + excess) / 2, correlations]))
