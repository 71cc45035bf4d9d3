"""Denoise one plane of an image, tile by tile, in the input's units."""

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import isqrt, prod

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.cores import Poll, carry_on
from structnoise_infer.engine.filling import fill
from structnoise_infer.engine.kspace import is_undersampled, put_back
from structnoise_infer.engine.model import LARGE_WINDOW, Model
from structnoise_infer.engine.moments import GROUP, Estimate
from structnoise_infer.engine.runtime import DeviceMemoryError
from structnoise_infer.engine.sampling import denoise_window
from structnoise_infer.errors import MismatchError, ModelError
from structnoise_infer.images import Image
from structnoise_infer.settings import MIN_TILE, Settings
from structnoise_infer.tiling import Box, Tile, even_tiles, extent, grown, halved, whole

_MAX_KEPT_PIXELS, _WINDOW_BYTES, _SAMPLING_BYTES = 2**25, 10**9, 40
# A GPU tunes itself for each shape. Padding would change the pixels at an edge, so windows grow inwards.
_GPU_SIDES = 256
_SALT_SIDE = 48


@dataclass(frozen=True)
class Piece:
    """The result for `box` of a plane, and how many of its pixels were not denoised.

    A `missing` pixel (NaN or Inf) is NaN in the result. An `outlying` one is saturated or far outside
    the trained range: it keeps its value, less the offset, and has the noise's variance. One that is
    `copied` is padding, which the general model leaves exactly as it is, with a variance of 0.
    """

    box: Box
    estimate: Estimate
    missing: int
    outlying: int
    copied: int = 0


def denoise_plane(
    model: Model,
    image: Image,
    index: tuple[int, ...],
    settings: Settings,
    region: Box | None = None,
    *,
    first: int = 0,
    alone: bool = False,
    poll: Poll = carry_on,
) -> Iterator[Piece]:
    """Pieces that cover `region` (by default all) of the plane at `index`. Safe from several threads.

    Saved samples are numbered from `first`.
    `alone` says that memory holds fewer windows than there are cores, so that each should take them all.
    Ctrl-C reaches only the main thread. Any other can end its work early with a `poll` that raises.
    """
    assert not model.needs_adapting
    if (decay := model.manifest.kspace_decay) is not None:
        yield _completed(model, image, index, region or whole(image.shape), decay, poll)
        return
    for tile in _plan(model, image.shape, region or whole(image.shape), settings):
        poll()
        try:
            piece = _denoise_tile(model, image, index, tile, settings, first, alone, poll)
        except DeviceMemoryError:
            smaller = max(extent(tile.core)) // 2
            if smaller < MIN_TILE:
                raise
        else:
            yield piece
            continue
        halves = replace(settings, tile=smaller)
        yield from denoise_plane(model, image, index, halves, tile.core, first=first, alone=alone, poll=poll)


def pixel_bytes(model: Model, settings: Settings) -> int:
    """About the memory that each pixel of a window takes."""
    return model.manifest.geometry.pixel_bytes + (0 if settings.fast else _SAMPLING_BYTES)


def _completed(
    model: Model, image: Image, index: tuple[int, ...], region: Box, decay: float, poll: Poll
) -> Piece:
    """An undersampled plane is taken whole, since each measured frequency touches all of it."""
    plane, box = image.read(index), whole(image.shape)
    if plane.any() and not is_undersampled(plane, decay):
        raise MismatchError(
            f"{image.path or 'the array'}: the model completes undersampled k-space, and plane {index} was "
            "not sampled as its training images were."
        )
    found = _denoise_tile(model, image, index, Tile(box, box), Settings(fast=True), 0, False, poll)
    return Piece(region, Estimate(put_back(found.estimate.mean, plane, decay)[region]), 0, 0)


def _plan(model: Model, shape: tuple[int, ...], region: Box, settings: Settings) -> Iterator[Tile]:
    halo, stride = model.manifest.geometry.halo, model.manifest.geometry.stride
    size = min(
        settings.tile,
        isqrt(_MAX_KEPT_PIXELS // (settings.save_samples + GROUP if settings.save_samples else 1)),
    )
    # A larger tile than the default allows more memory.
    most = int(_WINDOW_BYTES * max(1, settings.tile / Settings.tile) ** 2) // pixel_bytes(model, settings)
    for tile in even_tiles(region, shape, size, halo, stride):
        if model.device == "cpu":
            yield from halved(tile, shape, halo, stride, most)
        else:
            yield grown(tile, shape, _GPU_SIDES, stride)


def _denoise_tile(
    model: Model,
    image: Image,
    index: tuple[int, ...],
    tile: Tile,
    settings: Settings,
    first: int,
    alone: bool,
    poll: Poll,
) -> Piece:
    raw = image.read(index, *tile.window)
    plane = int(np.ravel_multi_index(index, image.shape[:-2])) if index else 0
    blend = model.manifest.blend
    salt = _salt(image, index) if settings.save_samples or (blend and blend.plain) else 0
    alone |= 2 * prod(image.shape) <= model.workers * raw.size
    with model.large_turn if model.device == "cpu" and raw.size >= LARGE_WINDOW else nullcontext():
        with model.cores.held():
            window, skipped, padding = _prepare(model, image, raw, tile, settings)
        found = denoise_window(
            model, window, tile, plane, settings, salt=salt, first=first, alone=alone, poll=poll
        )
        with model.cores.held():
            pattern = model.pattern_for(image.shape, settings.origin)
            measured = raw[tile.inner][skipped] - (0 if pattern is None else pattern[tile.core][skipped])
            piece = _finish(model, found, tile.core, skipped, measured)
            return piece if padding is None else _copy(piece, padding, raw[tile.inner][padding])


def _salt(image: Image, index: tuple[int, ...]) -> int:
    """A hash of a few parts of the plane, so that the samples of two files are independent."""
    digest = hashlib.blake2b(digest_size=8)
    for place in (0.2, 0.5, 0.8):
        starts = (int(place * max(0, length - _SALT_SIDE)) for length in image.shape[-2:])
        digest.update(image.read(index, *(slice(at, at + _SALT_SIDE) for at in starts)).tobytes())
    return int.from_bytes(digest.digest())


def _prepare(
    model: Model, image: Image, raw: Float32, tile: Tile, settings: Settings
) -> tuple[Float32, Array, Array | None]:
    """The window as the network sees it, the pixels of the core that it does not see, and any padding."""
    pattern = model.pattern_for(image.shape, settings.origin)
    if model.screen:
        screened = model.screen.apply(raw)
        skipped = screened.outlying[tile.inner] | ~np.isfinite(raw[tile.inner])
        return model.standardise(screened.values, pattern, tile.window), skipped, screened.padding[tile.inner]
    window = model.standardise(raw, pattern, tile.window)
    floor, ceiling = limits = model.manifest.normalisation.limits
    bad = ~((window >= floor) & (window <= ceiling))
    if image.saturation is not None:
        bad |= raw >= image.saturation
    if bad.any():
        assert model.interpolator is not None
        fill(window, bad, model.interpolator, limits)
    return window, bad[tile.inner], None


def _finish(model: Model, found: Estimate, core: Box, skipped: Array, measured: Float32) -> Piece:
    norm = model.manifest.normalisation
    scale, level = np.float32(norm.scale), np.float32(norm.level + norm.offset - norm.removed)
    estimate = Estimate(
        norm.expand(found.mean * scale + level),
        None if found.variance is None else found.variance * scale**2,
        None if found.samples is None else found.samples * scale + level,
    )
    if not all(np.isfinite(one).all() for one in (estimate.mean, found.variance) if one is not None):
        raise ModelError(f"{model.bundle.source}: the model gave non-finite values on {model.device}.")

    finite = np.isfinite(measured)
    if measured.size:
        _pass_through(estimate, skipped, np.where(finite, measured - np.float32(norm.removed), np.nan), model)
    return Piece(core, estimate, int((~finite).sum()), int(finite.sum()))


def _pass_through(estimate: Estimate, where: Array, values: Float32, model: Model) -> None:
    norm = model.manifest.normalisation
    estimate.mean[where] = values
    if estimate.variance is not None:
        if model.screen:
            # No gain is known. A photon adds at most about the noise's sd, so this errs on the wide side.
            shot = model.noise_variance**0.5 * np.abs(values.astype(float) - norm.level)
        else:
            shot = norm.gain * np.maximum(values + norm.removed - norm.offset, 0)
        estimate.variance[where] = np.minimum(model.noise_variance + shot, np.finfo(np.float32).max)
    if estimate.samples is not None:
        estimate.samples[:, where] = values


def _copy(piece: Piece, where: Array, values: Float32) -> Piece:
    estimate = piece.estimate
    estimate.mean[where] = values
    if estimate.variance is not None:
        estimate.variance[where] = 0
    if estimate.samples is not None:
        estimate.samples[:, where] = values
    return replace(piece, copied=values.size)
