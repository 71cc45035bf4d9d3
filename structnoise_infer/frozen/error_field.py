"""The part of a result's error that reaches further than the decoder sees: along stripes, and over frames.

It is a stationary Gaussian field, drawn as a Fourier series with random frequencies. So it is known at any
pixel without the others, and depends on no tile.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.tiling import Box

EDGES = np.array([0, 0, *(2.0**-octave for octave in range(8, 0, -1))])
"""Of the bands of frequency along one axis, in cycles a pixel. The first band is what never changes."""
BANDS = len(EDGES) - 1
PARAMETERS = 2 + BANDS**2
_WAVES = np.array([1, 3, 2, 3, 4, 6, 8, 10, 11])
_BAND_OF = np.repeat(np.arange(BANDS), _WAVES)
_RANK_OF = np.concatenate([np.arange(count) for count in _WAVES])


class ErrorField(Struct, frozen=True):
    """The field takes sigmoid(`bias` - `slope` × log variance) of a pixel's standardised variance.

    `powers` sum to 1. There is one for each band down the columns and each band along the rows.
    """

    bias: float
    slope: float
    powers: Annotated[
        tuple[Annotated[float, Meta(ge=0)], ...], Meta(min_length=BANDS**2, max_length=BANDS**2)
    ]

    @classmethod
    def of(cls, parameters: Array) -> ErrorField:
        """From the bias, the slope, and the logits of the powers."""
        powers = np.exp(parameters[2:] - parameters[2:].max())
        return cls(float(parameters[0]), float(parameters[1]), tuple((powers / powers.sum()).tolist()))

    def share(self, variance: Float32) -> Float32:
        logits = self.bias - self.slope * np.log(np.maximum(variance, np.float32(1e-12)))
        return np.asarray(0.5 + 0.5 * np.tanh(logits / 2), np.float32)

    def draw(self, rng: np.random.Generator, box: Box) -> Float32:
        """The pixels `box` of one field with a variance of 1."""
        down, across = (_waves(rng, span) for span in box)
        each = np.reshape(self.powers, (BANDS, BANDS)) / np.outer(_WAVES, _WAVES)
        sd = np.tile(np.sqrt(each[np.ix_(_BAND_OF, _BAND_OF)], dtype=np.float32), (2, 2))
        return np.asarray(down @ (sd * rng.standard_normal(sd.shape, np.float32)) @ across.T, np.float32)


def box_gains(length: int) -> Float32:
    """For each band, the share of its power that is left in the mean of `length` pixels in a line."""
    frequencies = EDGES[:-1, None] + np.diff(EDGES)[:, None] * (np.arange(256) + 0.5) / 256
    return np.asarray(np.square(np.sinc(length * frequencies) / np.sinc(frequencies)).mean(1), np.float32)


def _waves(rng: np.random.Generator, span: slice) -> Float32:
    """(pixels, cosines and sines), at frequencies that are spread evenly over each band."""
    within = (_RANK_OF + rng.random(len(_RANK_OF))) / _WAVES[_BAND_OF]
    turns = np.outer(np.arange(span.start, span.stop), EDGES[_BAND_OF] + np.diff(EDGES)[_BAND_OF] * within)
    phases = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    return np.concatenate([np.cos(phases), np.sin(phases)], 1)
