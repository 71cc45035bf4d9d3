"""The kinds of noise that `simulate` makes: the structured-noise paper's, and Noise2Noise's."""

import string
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.kspace import chances
from structnoise_infer.synthetic import scmos_noise

type Rng = np.random.Generator
type Noise = Callable[[Rng, tuple[int, ...]], Array]
_SD, _PHOTONS, _DELETED, _COVERED, _REPLACED = 25, 30, 0.5, 0.25, 0.7
# About a tenth of k-space is measured.
_DECAY = 7.6


@dataclass(frozen=True)
class Recipe:
    """`scale` maps all planes of one clean image together, and `size` is the side of the published patches.

    `corrupt` records one clean plane, with NaN where it deletes a pixel. Only additive noise has `noise`,
    which draws it alone in any shape (..., H, W).
    """

    scale: Callable[[Array], Array]
    corrupt: Callable[[Rng, Float32], Array]
    noise: Noise | None = None
    size: int = 256

    @classmethod
    def additive(cls, scale: Callable[[Array], Array], noise: Noise, size: int = 256) -> Recipe:
        return cls(scale, lambda rng, clean: clean + noise(rng, clean.shape), noise, size)


def _standardised(planes: Array) -> Array:
    return np.asarray((planes - np.nanmean(planes, dtype=float)) / np.nanstd(planes, dtype=float))


def _byte_range(planes: Array) -> Array:
    low, high = float(np.nanmin(planes)), float(np.nanmax(planes))
    return np.asarray((planes - low) * (255 / (high - low)))


def _radiance(planes: Array) -> Array:
    """Three decades, from 0.03 to 30."""
    return np.asarray(0.03 * 1000 ** (_byte_range(planes) / 255))


def _ct(rng: Rng, shape: tuple[int, ...]) -> Float32:
    streaks = gaussian_filter(110 * rng.standard_normal(shape), (1, 5), mode="wrap", axes=(-2, -1))
    return np.asarray(streaks + 20 * rng.standard_normal(shape), np.float32)


def _stripes(rng: Rng, shape: tuple[int, ...]) -> Float32:
    phase = rng.integers(4, size=(*shape[:-2], 1, 1))
    lit = (np.indices(shape[-2:]).sum(axis=0) + phase) % 4 == 0
    return np.asarray(lit + 0.3 * rng.standard_normal(shape), np.float32)


def _brown(rng: Rng, shape: tuple[int, ...]) -> Array:
    # A Gaussian blur of 1 pixel leaves 1 / (2√π) of the sd.
    blurred: Array = gaussian_filter(rng.standard_normal(shape), 1, mode="wrap", axes=(-2, -1))
    return np.asarray(blurred * (_SD * 2 * np.sqrt(np.pi)))


def _poisson(rng: Rng, clean: Float32) -> Array:
    return np.asarray(rng.poisson(np.nan_to_num(clean) * (_PHOTONS / 255)) * (255 / _PHOTONS))


def _bernoulli(rng: Rng, clean: Float32) -> Array:
    return np.where(rng.random(clean.shape) < _DELETED, np.nan, clean)


def _impulse(rng: Rng, clean: Float32) -> Array:
    return np.where(rng.random(clean.shape) < _REPLACED, rng.uniform(0, 255, clean.shape), clean)


def _text(rng: Rng, clean: Float32) -> Array:
    height, width = clean.shape
    page = Image.new("L", (width, height))
    pen = ImageDraw.Draw(page)
    pen.fontmode = "1"
    fonts = [ImageFont.load_default(size) for size in (12, 16, 20, 26)]
    while np.count_nonzero(np.asarray(page)) < _COVERED * clean.size:
        for _ in range(1 + clean.size // 8000):
            word = "".join(rng.choice(list(string.ascii_letters + string.digits), rng.integers(4, 12)))
            corner = int(rng.integers(-80, width)), int(rng.integers(-24, height))
            pen.text(corner, word, int(rng.integers(1, 256)), fonts[rng.integers(len(fonts))])
    ink = np.asarray(page)
    return np.where(ink > 0, ink, clean)


def _render(rng: Rng, clean: Float32) -> Array:
    """Right on average, with a long tail, and with a tenth of the light in rare fireflies."""
    fireflies = 50 * rng.exponential(size=clean.shape) * (rng.random(clean.shape) < 0.002)
    return np.asarray(clean * (0.9 * rng.lognormal(-0.32, 0.8, clean.shape) + fireflies))


def _undersampled(rng: Rng, clean: Float32) -> Array:
    chance = chances(clean.shape, _DECAY)
    # The phases of real noise are uniform, and tie each frequency to its mirror, as a real image needs.
    draws = np.abs(np.angle(np.fft.rfft2(rng.standard_normal(clean.shape)))) / np.pi
    spectrum = np.fft.rfft2(np.nan_to_num(clean).astype(np.float64))
    return np.fft.irfft2(spectrum * (draws <= chance) / chance, clean.shape)


RECIPES = {
    "scmos": Recipe.additive(_standardised, scmos_noise, 128),
    "ct": Recipe.additive(_byte_range, _ct),
    "stripes": Recipe.additive(_standardised, _stripes, 28),
    "gaussian": Recipe.additive(_byte_range, lambda rng, shape: rng.normal(0, _SD, shape)),
    "brown": Recipe.additive(_byte_range, _brown),
    "poisson": Recipe(_byte_range, _poisson),
    "bernoulli": Recipe(_byte_range, _bernoulli),
    "text": Recipe(_byte_range, _text),
    "impulse": Recipe(_byte_range, _impulse),
    "hdr": Recipe(_radiance, _render),
    "kspace": Recipe(_byte_range, _undersampled),
}
