"""How honest the samples' error bars are for the means of regions of several sizes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from structnoise_infer.arrays import Array

LEAST_SAMPLES = 5
_BOXES = ((1, 1), (3, 3), (8, 8), (32, 32), (64, 64), (32, 1), (1, 32))


@dataclass(frozen=True)
class Region:
    """For the means of `count` boxes of `rows` × `columns` pixels.

    variance_ratio: the samples' mean variance over the mean squared error; 1 is honest.
    coverage90: the share of boxes whose truth lies in the samples' 90% interval; 0.9 is honest.
    """

    rows: int
    columns: int
    count: int
    variance_ratio: float
    coverage90: float


def score_regions(planes: Iterable[tuple[Array, Iterable[Array]]]) -> tuple[Region, ...]:
    """Each plane is its error, and at least two samples. Boxes with a pixel that is NaN are left out."""
    totals: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(4))
    for error, samples in planes:
        boxes = [box for box in _BOXES if np.less_equal(box, error.shape).all()]
        # Welford's sums, so that one sample is in memory at a time.
        means, squares = ({box: np.zeros_like(_box_means(error, box)) for box in boxes} for _ in range(2))
        count = 0
        for count, sample in enumerate(samples, 1):
            for box in boxes:
                step = _box_means(sample, box) - means[box]
                means[box] += step / count
                squares[box] += step**2 * (1 - 1 / count)
        for box in boxes:
            squared, spread = _box_means(error, box) ** 2, squares[box] / (count - 1)
            squared, spread = (one[np.isfinite(squared + spread)] for one in (squared, spread))
            covered = squared <= stdtrit(count - 1, 0.95) ** 2 * spread
            totals[box] += squared.size, squared.sum(), spread.sum(), covered.sum()
    return tuple(
        Region(*box, int(count), float(spread / squared), float(covered / count))
        for box, (count, squared, spread, covered) in totals.items()
        if squared
    )


def _box_means(plane: Array, box: tuple[int, int]) -> Array:
    down, across = (length // side for length, side in zip(plane.shape, box, strict=True))
    whole = plane[: down * box[0], : across * box[1]].reshape(down, box[0], across, box[1])
    return np.asarray(whole.mean((1, 3), dtype=np.float64))
