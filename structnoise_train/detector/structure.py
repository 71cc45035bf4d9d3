"""Compares the structured part of the noise, its bands, stripes and spikes, between images and darks."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import MismatchError
from structnoise_train.detector.floor import BLOCK, LEAST_BLOCKS, cosine_power
from structnoise_train.detector.tiles import mean_and_error, whole_tiles

_REMEDY = "record darks with the images' detector settings and orientation"
_LEAST_RATIO = 0.6
_QUANTILE = 0.2
_SPIKE_SIGMAS = 8.0


def check_spectrum(noise: Sequence[Array], images: Sequence[Array]) -> None:
    """Refuse images that lack a band of the darks' noise, or have stripes that the darks lack."""
    for side in (4 * BLOCK, 3 * BLOCK, 2 * BLOCK, BLOCK):
        (dark, dark_owners), (image, image_owners) = whole_tiles(noise, side), whole_tiles(images, side)
        if min(len(dark), len(image)) >= LEAST_BLOCKS:
            dark, image = cosine_power(dark), cosine_power(image)
            _check_bands(dark, dark_owners, image, image_owners)
            _check_stripes(dark, image, "columns")
            _check_stripes(dark.swapaxes(1, 2), image.swapaxes(1, 2), "rows")
            return


def _check_bands(dark: Array, dark_owners: Array, image: Array, image_owners: Array) -> None:
    """A signal adds power to every band, so the images can have less only by chance."""
    side = dark.shape[-1]
    starts = np.array([0, 1, side // 4, side // 2])

    def bands(power: Array) -> Array:
        return np.add.reduceat(np.add.reduceat(power, starts, axis=1), starts, axis=2).reshape(len(power), -1)

    # The first band is the tile's mean, which follows the offset. A low quantile looks past the specimen.
    in_darks, in_images = bands(dark)[:, 1:], bands(image)[:, 1:]
    expected = np.quantile(in_darks, _QUANTILE, axis=0)
    _, dark_error = mean_and_error(in_darks < expected, dark_owners)
    # A few frames do not show how much the noise varies from one frame to the next.
    least = _LEAST_RATIO if len(np.unique(dark_owners)) >= 4 else _LEAST_RATIO / 3
    below, error = mean_and_error(in_images < least * expected, image_owners)
    # Under the hypothesis the images vary as the darks do. One image alone cannot show that itself.
    error = np.maximum(error, dark_error * np.sqrt(len(dark) / len(image)))
    evidence = below - _QUANTILE - 3 * np.hypot(error, dark_error)
    if evidence.max() > 0:
        worst = int(evidence.argmax())
        found = np.quantile(in_images, _QUANTILE, axis=0)
        y, x = divmod(worst + 1, len(starts))
        kind = "column stripes" if y == 0 else "row stripes" if x == 0 else "noise in one frequency band"
        raise MismatchError(
            f"the images hold less noise than the darks ({found[worst] / expected[worst]:.2g} times the "
            f"power of the {kind}), as after a change of gain, a transpose or filtering; {_REMEDY}"
        )


def _check_stripes(dark: Array, image: Array, along: str) -> None:
    """Pixel-fine lines that run exactly along an axis through nearly every tile are no specimen."""
    fine = slice(dark.shape[-1] // 2, None)
    on_axis, beside = image[:, 0, fine].mean(axis=1), image[:, 1:4, fine].mean(axis=(1, 2))
    if np.mean(on_axis > 3 * beside + 1.6 * dark[:, 0, fine].mean()) > 0.7:
        raise MismatchError(f"the images have stronger stripes along their {along} than the darks; {_REMEDY}")


def check_spikes(dark_blocks: Array, blocks: Array, variance: float, gain: float) -> None:
    """Refuse images whose noise is mostly one-pixel spikes, such as gamma hits, that the darks lack.

    `variance` is the darks'. The floor cannot see spikes, since it is measured where there are none.
    """
    expected = variance + gain * max(float(blocks.mean()), 0)
    rate, power = _spikes(blocks, variance, gain)
    if rate > 2e-4 and power > expected + 3 * _spikes(dark_blocks, variance, 0)[1]:
        raise MismatchError(
            f"{rate:.2%} of the images' pixels are isolated spikes, which the darks lack and which hold "
            f"{power / expected:.2g} times the variance of dark and shot noise; remove them first with an "
            "outlier filter"
        )


def _spikes(blocks: Array, variance: float, gain: float) -> tuple[float, float]:
    """The share of pixels that tower over their neighbours, and the variance that they add."""
    windows = np.lib.stride_tricks.sliding_window_view(blocks, (3, 3), axis=(1, 2))
    base = np.median(blocks, axis=(1, 2), keepdims=True)
    height = windows[..., 1, 1] - base
    # In a busy block, a lone bright pixel may well be the specimen's.
    busy = np.quantile(np.abs(blocks - base), 0.9, axis=(1, 2), keepdims=True)
    high = height > _SPIKE_SIGMAS * np.maximum(np.sqrt(variance + gain * np.maximum(base, 0)), busy)
    around = windows[high].reshape(-1, 9)[:, [1, 3, 5, 7]] - np.broadcast_to(base, high.shape)[high, None]
    # Optics spread a point over its neighbours; lines and edges go on into two of them.
    isolated = (around.mean(axis=1) < 0.2 * height[high]) & (np.sort(around)[:, 2] < 0.2 * height[high])
    spikes = np.sort(height[high][isolated].astype(np.float64))
    # A few saturated pixels must not decide.
    return len(spikes) / high.size, float(np.sum(spikes[:-10] ** 2)) / high.size
