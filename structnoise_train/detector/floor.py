"""The noise floor of images at each brightness, measured where they have least texture.

Blocks are taken to cosines. The low frequencies pick the blocks with little texture, the highest measure
the noise, and those between tell whether it is white. For Gaussian noise the three are independent, so
picking does not bias the measurement.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.special import expit

from structnoise_infer.arrays import Array

BLOCK = 8
_RING = np.indices((BLOCK, BLOCK)).sum(axis=0).ravel()
_LOW, _MIDDLE, _TOP = (_RING >= 2) & (_RING <= 6), (_RING >= 7) & (_RING <= 9), _RING >= 10
# Finer towards the bright end, where a sparse specimen lies.
_QUANTILES = np.array([0.04, 0.12, 0.25, 0.45, 0.65, 0.8, 0.9, 0.96, 0.99])
LEAST_BLOCKS = 24


@dataclass(frozen=True, eq=False)
class DarkFloor:
    """The darks' variance for each cosine of a block, for a block's mean, and for a pixel."""

    power: Array
    level_variance: float
    variance: float
    blocks: int


@dataclass(frozen=True, eq=False)
class Floor:
    """Arrays with one entry for each range of brightness. Variances are per pixel, in input units."""

    dark: float  # the darks' variance at the highest frequencies
    share: Array  # of all blocks
    level: Array  # mean signal above the offset
    excess: Array  # variance beyond the darks' at the highest frequencies
    error: Array  # its standard error
    middle: Array  # the excess at middle frequencies; the same for white noise, more for texture
    middle_error: Array
    evenness: Array  # the share of blocks that are about as quiet as the quietest: high for noise


def cosine_power(tiles: Array) -> Array:
    """Squared orthonormal cosine coefficients: white noise gives its variance in each."""
    return np.asarray(fft.dctn(tiles.astype(np.float64), axes=(1, 2), norm="ortho") ** 2)


def dark_floor(blocks: Array) -> DarkFloor:
    """Of zero-mean noise blocks (count, BLOCK, BLOCK)."""
    power = cosine_power(blocks).reshape(len(blocks), -1)
    energy = power[:, _TOP].mean(axis=1)
    # Rare hits, such as cosmic rays, are not among an image's quiet blocks either.
    usual = power[energy <= 4 * np.quantile(energy, 0.9)].mean(axis=0)
    variance = float(usual.mean())
    return DarkFloor(np.maximum(usual, 1e-9 * variance), float(usual[0]) / BLOCK**2, variance, len(blocks))


def measure_floor(blocks: Array, levels: Array, dark: DarkFloor) -> Floor:
    """Of at least LEAST_BLOCKS blocks, whose mean signals are `levels`."""
    power = cosine_power(blocks).reshape(len(blocks), -1)
    # Cosines that the darks' stripes fill say little about anything else.
    rough = np.maximum(dark.power, np.median(power[:, _TOP]))
    weights = [band / rough**2 / np.sum(band / rough**2) for band in (_LOW, _MIDDLE, _TOP)]
    low, middle, top = (power @ weight for weight in weights)
    _, dark_middle, dark_top = (float(dark.power @ weight) for weight in weights)

    roomy = np.minimum(_QUANTILES, 1 - _QUANTILES) * len(levels) >= 2 * LEAST_BLOCKS
    edges = np.unique(np.quantile(levels, _QUANTILES[roomy]))
    ranges = np.searchsorted(edges, levels)
    quiet = np.zeros(len(levels), bool)
    for index in np.unique(ranges):
        within = ranges == index
        quiet[within] = low[within] <= 1.6 * np.quantile(low[within], 0.2)

    member, slope = _memberships(levels, edges, dark.level_variance)
    picked = member * quiet
    filled = picked.sum(axis=1) >= 3
    member, slope, picked = member[filled], slope[filled], picked[filled]
    count = picked.sum(axis=1)

    def excess(energy: Array, in_darks: float, weight: Array) -> tuple[Array, Array]:
        mean = picked @ energy / count
        scatter = np.sum(picked**2 * (energy - mean[:, None]) ** 2, axis=1) / count**2
        gaussian = 2 * np.sum(weight**2)
        scatter = np.maximum(scatter, gaussian * mean**2 / count)
        return mean - in_darks, np.sqrt(scatter + gaussian * in_darks**2 / dark.blocks)

    return Floor(
        dark_top,
        member.mean(axis=1),
        # Stein's lemma: a block may be in a bright range through its dark noise, which adds no shot noise.
        (picked @ levels - dark.level_variance * (slope @ quiet)) / count,
        *excess(top, dark_top, weights[2]),
        *excess(middle, dark_middle, weights[1]),
        count / member.sum(axis=1),
    )


def _memberships(levels: Array, edges: Array, level_variance: float) -> tuple[Array, Array]:
    """Each block's soft membership of each range (ranges, blocks), and its derivative by the level."""
    width = 0.3 * np.sqrt(level_variance) or 1e-30
    above = expit((levels - np.array([-np.inf, *edges, np.inf])[:, None]) / width)
    return -np.diff(above, axis=0), -np.diff(above * (1 - above), axis=0) / width
