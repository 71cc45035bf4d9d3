"""Refuse pairs that are not two separate recordings of one scene."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import InputError
from structnoise_infer.images.windows import spread
from structnoise_train.detector.registration import find_shift

_MOST_PAIRS = 24


def check_pairs(inputs: Sequence[Float32], targets: Sequence[Float32]) -> bool:
    """Also tells whether the scene has moved in any pair."""
    if len(inputs) != len(targets):
        raise InputError(
            f"there are {len(inputs)} input planes and {len(targets)} target planes; give as many."
        )
    for number, (one, other) in enumerate(zip(inputs, targets, strict=True), 1):
        if one.shape != other.shape:
            raise InputError(
                "in pair {}, the input is {}×{} and the target {}×{}; give frames of one size.".format(
                    number, *one.shape, *other.shape
                )
            )
        both = np.isfinite(one) & np.isfinite(other)
        if both.any() and np.ptp(one[both]) and np.array_equal(one[both], other[both]):
            raise InputError(
                f"in pair {number}, the input and the target are identical, so the model would learn to keep "
                "the noise. Give separate recordings."
            )
    shifts = [find_shift(inputs[n], targets[n]) for n in spread(len(inputs), _MOST_PAIRS)]
    if np.mean([shift is None for shift in shifts]) > 0.5:
        raise InputError("most targets do not show their input's scene. Give both in the same order.")
    return any(shift and any(shift) for shift in shifts)
