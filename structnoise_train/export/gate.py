"""The gate before every export: a trained model beside the default one, on held-out images with no truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structnoise_infer import Denoised
from structnoise_infer.arrays import Array, Float32
from structnoise_train.detector.tiles import sample_tiles

_PIXELS, _MOST_TILES = 2**17, 64
# In noise sd, and as a share of the range.
_LIGHT_SLACK, _RANGE_SLACK = 0.03, 0.25


@dataclass(frozen=True)
class Criterion:
    """A figure of both models, of which less is better. The trained one may have up to `limit`."""

    name: str
    trained: float
    default: float
    limit: float

    @property
    def passed(self) -> bool:
        """The default model is the fallback, so doing as well as it does is always enough."""
        return bool(self.trained <= max(self.limit, self.default))


@dataclass(frozen=True)
class Comparison:
    """Held-out (N, H, W) tiles, what both models made of them, and the criteria. All in input units."""

    inputs: Float32
    trained: Denoised
    default: Denoised
    criteria: tuple[Criterion, ...]

    @property
    def failures(self) -> tuple[str, ...]:
        return failures_of(self.criteria)


def failures_of(criteria: Sequence[Criterion]) -> tuple[str, ...]:
    return tuple(
        f"Its {one.name} is {one.trained:.3g}; the limit is {max(one.limit, one.default):.3g}."
        for one in criteria
        if not one.passed
    )


def held_tiles(planes: Sequence[Float32], side: int) -> Float32:
    """A few squares that do not overlap. Planes of the same sizes give the same places."""
    return sample_tiles(planes, side, min(_PIXELS, _MOST_TILES * side**2))[0].astype(np.float32)


def estimate(result: Denoised) -> Float32:
    """With any offset put back, so that two models can be compared."""
    return np.asarray(result.mean + result.offsets[0], np.float32)


def mean_square(values: Array) -> float:
    return float(np.nanmean(np.square(values, dtype=np.float64)))


def light_criterion(results: Sequence[Denoised], expected: Float32, noise: Float32) -> Criterion:
    """The results' mean must be that of `expected`, as far as the means of tiles of `noise` allow."""
    unit = mean_square(noise) ** 0.5
    trained, default = (abs(np.nanmean(estimate(one) - expected, dtype=float)) / unit for one in results)
    chance = mean_square(np.nan_to_num(noise).mean((1, 2))) ** 0.5 / unit
    return Criterion("change of the mean level, in noise sd", trained, default, _LIGHT_SLACK + 2 * chance)


def range_criterion(results: Sequence[Denoised], recorded: Array) -> Criterion:
    low, high = float(np.nanmin(recorded)), float(np.nanmax(recorded))
    trained, default = (
        max(0, low - float(np.nanmin(found)), float(np.nanmax(found)) - high) / (high - low)
        for found in map(estimate, results)
    )
    return Criterion("reach beyond the input's range, as a share of it", trained, default, _RANGE_SLACK)
