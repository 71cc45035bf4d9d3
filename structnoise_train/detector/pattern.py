"""The fixed pattern: the part of the dark frames that is the same in every frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_train.detector.tiles import missing_as_nan, some, spread

LEAST_FRAMES = 4
_MOST_COMPARED = 128
_MOST_PIXELS_COMPARED = 2**16
_SIGNIFICANT = 8.0
# Of the temporal variance. A pattern ties a model to one camera region, so a faint one is left as noise.
_MATERIAL = 0.03
_OUTLYING = 7.0


@dataclass(frozen=True, eq=False)
class Pattern:
    """Zero-mean offsets, the darks' mean that they came from, and how much of each part of it was kept."""

    offsets: Float32
    mean: Array
    shares: tuple[float, ...]
    hot: Array
    frames: int

    def held_out(self, dark: Array) -> Array:
        """A dark frame less the pattern that the other frames give.

        Taking away the pattern itself would remove some of this frame's own noise, which it adds to images.
        """
        own = _shrink(np.nan_to_num(dark - self.mean), self.shares, self.hot)
        return np.asarray(dark - self.offsets + own / (self.frames - 1), np.float32)


def find_pattern(darks: Sequence[Array]) -> Pattern | None:
    """The pattern of darks of one shape, or None where it is not reproducible or too faint to matter."""
    if len(darks) < LEAST_FRAMES:
        return None
    typical, sd = _median_and_sd(darks)
    compared = set(spread(len(darks), _MOST_COMPARED))
    pixels = spread(typical.size, _MOST_PIXELS_COMPARED)
    level = np.median(typical)
    hot = np.abs(_parts(typical)[2]) > _OUTLYING * sd
    total = np.zeros(typical.shape)
    samples = []
    for index, dark in enumerate(darks):
        # A cosmic ray in one frame must not be printed onto every result.
        frame = np.where(hot | (np.abs(dark - typical) <= _OUTLYING * sd), dark, typical)
        frame = np.where(np.isfinite(frame), frame, typical)
        total += frame
        if index in compared:
            columns, rows, rest = _parts(np.where(hot, level, frame))
            samples.append((columns.ravel(), rows.ravel(), rest.ravel()[pixels]))

    fixed, varying = np.transpose([_split_variance(np.array(part)) for part in zip(*samples, strict=True)])
    if fixed.sum() < _MATERIAL * varying.sum() and not hot.any():
        return None
    shares = tuple(float(f / (f + v / len(darks))) if f else 0.0 for f, v in zip(fixed, varying, strict=True))
    mean = total / len(darks)
    return Pattern(_shrink(mean, shares, hot).astype(np.float32), mean, shares, hot, len(darks))


def _median_and_sd(darks: Sequence[Array]) -> tuple[Array, float]:
    """Each pixel's median over a few frames, and the temporal sd about it."""
    stack = np.sort([missing_as_nan(dark) for dark in some(darks, 9)], axis=0)
    present = np.isfinite(stack).sum(axis=0, keepdims=True)
    # The lower median: of four frames, even two with a cosmic ray in one place leave it alone.
    median = np.take_along_axis(stack, np.maximum(present - 1, 0) // 2, axis=0)[0]
    median[present[0] == 0] = np.nanmedian(median)
    return median, float(np.sqrt(np.nanmean((stack - median) ** 2)))


def _parts(plane: Array) -> tuple[Array, Array, Array]:
    """Column offsets, row offsets and the rest, each of mean zero."""
    centred = plane - plane.mean(dtype=np.float64)
    columns, rows = centred.mean(axis=0, keepdims=True), centred.mean(axis=1, keepdims=True)
    return columns, rows, centred - columns - rows


def _split_variance(frames: Array) -> tuple[float, float]:
    """The variance that frames (count, values) have in common, if significant, and the rest."""
    products = frames @ frames.T / frames.shape[1]
    # Neighbours in time may share slow noise, which is gone by the time of the images.
    pairs = products[np.triu_indices(len(frames), max(1, len(frames) // 4))]
    common = float(pairs.mean())
    if common <= _SIGNIFICANT * pairs.std(ddof=1) / np.sqrt(len(pairs)):
        common = 0.0
    return common, max(float(products.diagonal().mean()) - common, 0.0)


def _shrink(plane: Array, shares: Sequence[float], hot: Array) -> Array:
    """Each part scaled by its Wiener share, with hot pixels in full; the mean is zero."""
    level = plane[~hot].mean() if not hot.all() else plane.mean()
    parts = _parts(np.where(hot, level, plane))
    shrunk = np.where(hot, plane - level, sum(s * part for s, part in zip(shares, parts, strict=True)))
    return np.asarray(shrunk - shrunk.mean())
