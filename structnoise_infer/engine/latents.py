"""Keys for the decoder's latent noise, which depend on the seed, plane, sample and position alone.

The decoder holds a table of normal draws. The draw for a latent at (y, x) is the table's entry at
row_key[y] + column_key[x]. Each key is the decoder's hash of a counter and a salt, and the counter goes up
by one for each sample. So a device receives a few short vectors for a tile, and nothing for a sample.
"""

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.tiling import Box

TABLE_BITS = 16
FINEST_STRIDE = 2
# Counters start this low so that, with the number of any sample added, they stay under 2 ** (TABLE_BITS + 1).
_COUNTER_BITS = 14


def latent_keys(seed: int, plane: int, samples: range, latents: int, window: Box) -> tuple[Array, Array]:
    """For the rows and for the columns of a plane's window: counters and salts, (2, samples, latents, n).

    They are whole numbers in float32, which holds them exactly. WebGPU cannot slice or look up integers.
    """
    state = np.zeros((1, 1), np.uint64)
    for part in (seed, plane, np.arange(latents).reshape(-1, 1)):
        state = _mix(state + np.asarray(part, np.uint64))

    def along(axis: int) -> Array:
        positions = np.arange(window[axis].start, window[axis].stop, FINEST_STRIDE, dtype=np.uint64)
        bits = _mix(state + (positions * np.uint64(2) + np.uint64(axis)))
        keys = np.empty((2, len(samples), *bits.shape), np.float32)
        keys[0], keys[1] = bits >> np.uint64(64 - _COUNTER_BITS), bits % np.uint64(2**TABLE_BITS)
        keys[0] += np.array(samples, np.float32)[:, None, None]
        return keys

    return along(0), along(1)


def _mix(values: Array) -> Array:
    """The SplitMix64 step: every input bit reaches every output bit."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(multiplier)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed
