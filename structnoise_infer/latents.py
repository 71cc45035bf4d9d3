"""Keys for the decoder's latent noise, which depend on the seed, plane, sample and position alone.

The decoder holds a table of normal draws. The draw for a latent at (y, x) is the table's entry at
row_key[y] + column_key[x], so a device receives two short vectors, and never a plane of noise.
"""

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.tiling import Box

TABLE_BITS = 16
FINEST_STRIDE = 2


def latent_keys(seed: int, plane: int, samples: range, latents: int, window: Box) -> tuple[Array, Array]:
    """Row and column keys, each (samples, latents, positions), for a window in a plane's coordinates."""
    state = np.zeros((1, 1, 1), np.uint64)
    for part in (seed, plane, np.reshape(samples, (-1, 1, 1)), np.arange(latents).reshape(-1, 1)):
        state = _mix(state + np.asarray(part, np.uint64))

    def along(axis: int) -> Array:
        positions = np.arange(window[axis].start, window[axis].stop, FINEST_STRIDE, dtype=np.uint64)
        keys = _mix(state + (positions * np.uint64(2) + np.uint64(axis))) >> np.uint64(64 - TABLE_BITS)
        return np.asarray(keys, np.int32)

    return along(0), along(1)


def _mix(values: Array) -> Array:
    """The SplitMix64 step: every input bit reaches every output bit."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(multiplier)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed
