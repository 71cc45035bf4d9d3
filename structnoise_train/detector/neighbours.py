"""Noise frames from a movie or a volume whose specimen changes little from one plane to the next."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.stats.derived import Derived, blur, pieces
from structnoise_train.detector.specimen import holds_specimen
from structnoise_train.detector.tiles import middle, some

_SIDE, _RUN, _MOST_PIXELS, _LEAST_RUNS = 512, 5, 2**20, 4
# A specimen's change, like noise that lasts, is larger over two planes than over one.
_MOST_GROWTH, _LEAST_SHARED = 1.1, 0.3


def noise_from_neighbours(planes: Sequence[Float32]) -> Derived | None:
    """Second differences of consecutive planes, in which steady change cancels. None if they hold more."""
    if len(planes) < _RUN + _LEAST_RUNS or len({plane.shape for plane in planes}) > 1:
        return None
    cut = [middle(plane, _SIDE) for plane in planes]
    starts = some(range(len(cut) - _RUN + 1), max(_LEAST_RUNS, _MOST_PIXELS // cut[0].size))
    first, before, own, after, last = (np.array([cut[at + n] for at in starts]) for n in range(_RUN))
    near, far = ((a - 2 * own + b) / np.float32(6**0.5) for a, b in ((before, after), (first, last)))
    changing, lasting, whole = (np.mean(np.square(_detail(one))) for one in (near, far, own))
    if not 0 < lasting < _MOST_GROWTH * changing or whole < (1 + _LEAST_SHARED) * changing:
        return None
    # Unlike a second difference, a plane less the mean of several keeps a specimen's skew.
    around = (first + before + after + last) / 4
    if holds_specimen(list(Derived(own - around, around).evened())):
        return None
    return Derived(*(np.array(pieces(list(one))) for one in (near, (before + own + after) / 3)))


def _detail(planes: Array) -> Array:
    """Of 3 to 15 pixels, where a specimen stands out most. It is 0 beside a gap."""
    return np.asarray(np.nan_to_num(blur(planes, 3, 3) - blur(planes, 15, 15)), np.float64)
