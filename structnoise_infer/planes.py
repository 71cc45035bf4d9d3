"""Denoise one plane of an image, tile by tile, in the input's units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isqrt

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import ModelError
from structnoise_infer.filling import fill
from structnoise_infer.images import Image
from structnoise_infer.manifest import Normalisation
from structnoise_infer.model import Model
from structnoise_infer.moments import Estimate
from structnoise_infer.runtime import DeviceMemoryError
from structnoise_infer.sampling import denoise_window
from structnoise_infer.settings import MIN_TILE, Settings
from structnoise_infer.tiling import Box, Tile, extent, tiles, whole

_MAX_KEPT_PIXELS = 2**25


@dataclass(frozen=True)
class Piece:
    """The result for `box` of a plane, and how many of its pixels were not denoised.

    A `missing` pixel (NaN or Inf) is NaN in the result. An `outlying` one is saturated or far outside
    the trained range: it keeps its value, less the offset, and has the noise's variance.
    """

    box: Box
    estimate: Estimate
    missing: int
    outlying: int


def denoise_plane(
    model: Model, image: Image, index: tuple[int, ...], settings: Settings, region: Box | None = None
) -> Iterator[Piece]:
    """Pieces that cover `region` (by default all) of the plane at `index`. Safe from several threads."""
    geometry = model.manifest.geometry
    size = min(settings.tile, isqrt(_MAX_KEPT_PIXELS // max(1, settings.save_samples)))
    for tile in tiles(region or whole(image.shape), image.shape, size, geometry.halo, geometry.stride):
        try:
            piece = _denoise_tile(model, image, index, tile, settings)
        except DeviceMemoryError:
            smaller = max(extent(tile.core)) // 2
            if smaller < MIN_TILE:
                raise
        else:
            yield piece
            continue
        yield from denoise_plane(model, image, index, replace(settings, tile=smaller), tile.core)


def _denoise_tile(
    model: Model, image: Image, index: tuple[int, ...], tile: Tile, settings: Settings
) -> Piece:
    norm = model.manifest.normalisation
    raw = image.read(index, *tile.window)
    window = model.standardise(raw, model.pattern_for(image.shape, settings.origin), tile.window)
    floor, ceiling = norm.limits
    bad = ~((window >= floor) & (window <= ceiling))
    if image.saturation is not None:
        bad |= raw >= image.saturation
    skipped = bad[tile.inner]
    measured = window[tile.inner][skipped]
    if bad.any():
        fill(window, bad, model.interpolator, norm.limits)

    plane = int(np.ravel_multi_index(index, image.shape[:-2])) if index else 0
    found = denoise_window(model, window, tile, plane, settings)
    scale, level = np.float32(norm.scale), np.float32(norm.level + norm.offset - norm.removed)
    estimate = Estimate(
        found.mean * scale + level,
        found.variance * scale**2,
        None if found.samples is None else found.samples * scale + level,
    )
    if not (np.isfinite(found.mean).all() and np.isfinite(found.variance).all()):
        raise ModelError(f"{model.bundle.source}: the model gave non-finite values on {model.device}.")

    finite = np.isfinite(measured)
    _pass_through(estimate, skipped, np.where(finite, measured * scale + level, np.nan), norm)
    return Piece(tile.core, estimate, int((~finite).sum()), int(finite.sum()))


def _pass_through(estimate: Estimate, where: Array, values: Float32, norm: Normalisation) -> None:
    estimate.mean[where] = values
    estimate.variance[where] = norm.scale**2 + norm.gain * np.maximum(values + norm.removed - norm.offset, 0)
    if estimate.samples is not None:
        estimate.samples[:, where] = values
