"""Random numbers and random fields for the planes of one made-up file."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft

from structnoise_infer.arrays import Array, Float32

TAU = 2 * np.pi
Rng = np.random.Generator


def between(rng: Rng, low: float, high: float) -> float:
    """Uniform on a logarithmic scale."""
    return float(low * (high / low) ** rng.random())


def unit(values: Array) -> Array:
    """Scaled to a mean square of 1."""
    return values / (float(np.sqrt(np.mean(np.square(values)))) + 1e-9)


class Canvas:
    """`shape` is (planes, H, W). A number holds for the whole file; a field differs in each plane."""

    def __init__(self, rng: Rng, shape: tuple[int, int, int]) -> None:
        self.rng, self.shape = rng, shape
        self.count, self.height, self.width = shape
        self.y = np.arange(self.height, dtype=np.float32)[:, None] - self.height / 2
        self.x = np.arange(self.width, dtype=np.float32) - self.width / 2

    def transposed(self) -> Canvas:
        return Canvas(self.rng, (self.count, self.width, self.height))

    def uniform(self, low: float = 0, high: float = 1) -> float:
        return low + (high - low) * self.rng.random()

    def between(self, low: float, high: float) -> float:
        return between(self.rng, low, high)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def sign(self, negative: float = 0.5) -> int:
        return -1 if self.chance(negative) else 1

    def each(self, low: float = 0, high: float = 1) -> Array:
        """A uniform number for each plane."""
        return low + (high - low) * self.rng.random((self.count, 1, 1), np.float32)

    def normal(self, *shape: int) -> Float32:
        return self.rng.standard_normal((self.count, *(shape or self.shape[1:])), np.float32)

    def rare(self, share: float, *shape: int) -> Array:
        return self.rng.random((self.count, *(shape or self.shape[1:])), np.float32) < share

    def stretched(self, coarse: Float32) -> Float32:
        found = F.interpolate(torch.from_numpy(coarse)[:, None], size=self.shape[1:], mode="bicubic")
        return found[:, 0].numpy()

    def field(self, cell: int) -> Float32:
        """Smooth over about `cell` pixels, with an sd near 1."""
        return self.stretched(self.normal(self.height // cell + 2, self.width // cell + 2))

    def angle(self, aligned: float) -> float:
        """With the chance `aligned`, along an axis or nearly so."""
        if not self.chance(aligned):
            return self.uniform(0, TAU)
        return int(self.rng.integers(4)) * TAU / 4 + self.chance(0.35) * self.uniform(-0.06, 0.06)

    def turned(self, angle: float) -> tuple[Array, Array]:
        """Coordinates across and along a direction, which at an angle of 0 runs down the columns."""
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        return self.x * cos + self.y * sin, self.y * cos - self.x * sin

    def larger(self, rows: int, columns: int) -> tuple[int, int]:
        """A size for `filtered`, with at least these margins."""
        return fft.next_fast_len(self.height + rows, True), fft.next_fast_len(self.width + columns, True)

    def filtered(self, source: Array, response: Callable[[Array, Array], Array]) -> Array:
        """`response` takes row and column frequencies. The source is `larger`, so nothing wraps around."""
        size = source.shape[1:]
        gains = response(fft.fftfreq(size[0]).astype("f")[:, None], fft.rfftfreq(size[1]).astype("f"))
        found: Array = fft.irfft2(fft.rfft2(source.astype("f", copy=False)) * gains.astype("F"), size)
        return found[:, : self.height, : self.width]


def smoothed(lines: Array, response: Callable[[Array], Array]) -> Array:
    """Filtered along the last axis, which wraps around."""
    length = lines.shape[-1]
    return np.asarray(fft.irfft(fft.rfft(lines) * response(fft.rfftfreq(length)), length), np.float32)


def gaussian(frequency: Array, sd: float) -> Array:
    """The response of a Gaussian blur."""
    return np.asarray(np.exp(-np.minimum(2 * (np.pi * sd * frequency) ** 2, 40)))


def sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))
