"""The engine: from a batch of windows to their results, all in the input's units."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.filling import fill
from structnoise_infer.engine.kspace import is_undersampled, put_back
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.resources import SERIAL, Resources
from structnoise_infer.engine.sampling import Encoded, Samples, encode
from structnoise_infer.errors import MismatchError, ModelError
from structnoise_infer.images.windows import saturated
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import Tile, whole, within


@dataclass(frozen=True, eq=False)
class Window:
    """The pixels of `tile.window` in the plane with the number `plane`, and that plane's fixed pattern.

    Two files get independent samples through their `salt`.
    """

    values: Float32
    tile: Tile
    plane: int = 0
    salt: int = 0
    saturation: float | None = None
    pattern: Float32 | None = None

    @classmethod
    def of(cls, plane: Float32) -> Window:
        """All of a plane."""
        return cls(plane, Tile(whole(plane.shape), whole(plane.shape)))


@dataclass(frozen=True)
class Counts:
    """The pixels that were not denoised.

    A `missing` one (NaN or Inf) is NaN in the result. An `outlying` one is saturated or far outside the
    trained range: it keeps its value, less the offset, and has the noise's variance. One that is `copied`
    is padding, which the general model leaves exactly as it is, with a variance of 0.
    """

    missing: int = 0
    outlying: int = 0
    copied: int = 0

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.missing + other.missing, self.outlying + other.outlying, self.copied + other.copied
        )


@dataclass(frozen=True, eq=False)
class Piece:
    """The result for a window's core. `samples(numbers)` draws those samples, a group at a time.

    It holds the encoder's outputs for that, which take ten times the memory of the mean.
    `skipped` marks the pixels that `counts` counts.
    """

    mean: Float32
    variance: Float32 | None
    counts: Counts
    samples: Callable[[range], Iterator[Samples]]
    skipped: Array


def denoise_windows(
    model: Model, windows: Sequence[Window], settings: Settings, resources: Resources = SERIAL
) -> Iterator[Piece]:
    """A piece for each of `windows`, which have one shape. It depends on none of the others."""
    assert not model.needs_adapting
    prepared = [_prepare(model, window) for window in windows]
    seen, tiles = [one.seen for one in prepared], [one.window.tile for one in prepared]
    encoded = encode(model, seen, tiles, sampled=not settings.fast, resources=resources)
    for window, before, found in zip(windows, prepared, encoded, strict=True):
        piece = _finish(model, before, found, settings)
        if model.manifest.kspace_decay is not None:
            mean = put_back(piece.mean, window.values, model.manifest.kspace_decay)
            piece = replace(piece, mean=mean[window.tile.inner], counts=Counts())
        yield piece


@dataclass(frozen=True, eq=False)
class _Prepared:
    """The window as the network sees it, the pixels of the core that it does not see, and the padding."""

    window: Window
    seen: Float32
    skipped: Array
    padding: Array


def _prepare(model: Model, window: Window) -> _Prepared:
    if (decay := model.manifest.kspace_decay) is not None:
        if window.values.any() and not is_undersampled(window.values, decay):
            raise MismatchError(
                f"the model completes undersampled k-space, and plane {window.plane} was not sampled as its "
                "training images were."
            )
        # Each measured frequency touches all of the plane.
        window = replace(window, tile=Tile(window.tile.window, window.tile.window))
    raw, inner = window.values, window.tile.inner
    if model.screen:
        screened = model.screen.apply(raw)
        seen = model.standardise(screened.values, window.pattern, window.tile.window)
        return _Prepared(
            window, seen, screened.outlying[inner] | ~np.isfinite(raw[inner]), screened.padding[inner]
        )
    seen = model.standardise(raw, window.pattern, window.tile.window)
    floor, ceiling = limits = model.manifest.normalisation.limits
    bad = ~((seen >= floor) & (seen <= ceiling)) | saturated(raw, window.saturation)
    if bad.any():
        assert model.interpolator is not None
        fill(seen, bad, model.interpolator, limits)
    return _Prepared(window, seen, bad[inner], np.zeros_like(bad[inner]))


def _finish(model: Model, prepared: _Prepared, encoded: Encoded, settings: Settings) -> Piece:
    """Sample, return to the input's units, and put in the pixels that the network did not see."""
    window, skipped, padding = prepared.window, prepared.skipped, prepared.padding
    norm, core, raw = model.manifest.normalisation, window.tile.core, window.values[window.tile.inner]
    scale, level = np.float32(norm.scale), np.float32(norm.level + norm.offset - norm.removed)
    found = encoded.moments(settings, window.plane, window.salt)
    mean = norm.expand(found.mean * scale + level)
    if not all(np.isfinite(one).all() for one in (mean, found.variance) if one is not None):
        raise ModelError(f"{model.bundle.source}: the model gave non-finite values on {model.device}.")

    measured = raw[skipped] - (0 if window.pattern is None else window.pattern[core][skipped])
    finite = np.isfinite(measured)
    passed = np.where(finite, measured - np.float32(norm.removed), np.nan)
    mean[skipped], mean[padding] = passed, raw[padding]
    variance = None if found.variance is None else found.variance * scale**2
    if variance is not None:
        variance[skipped], variance[padding] = _noise_variance(model, passed), 0

    def samples(numbers: range) -> Iterator[Samples]:
        for group in encoded.samples(settings.seed, window.plane, window.salt, numbers):
            values, part = group.values * scale + level, within(group.box, core)
            np.copyto(values, mean[part], where=skipped[part] | padding[part])
            yield replace(group, values=values)

    counts = Counts(int((~finite).sum()), int(finite.sum()), int(np.count_nonzero(padding)))
    return Piece(mean, variance, counts, samples, skipped | padding)


def _noise_variance(model: Model, values: Float32) -> Array:
    """Of pixels that keep these values."""
    norm = model.manifest.normalisation
    if model.screen:
        # No gain is known. A photon adds at most about the noise's sd, so this errs on the wide side.
        shot = model.noise_variance**0.5 * np.abs(values.astype(float) - norm.level)
    else:
        shot = norm.gain * np.maximum(values + norm.removed - norm.offset, 0)
    return np.asarray(np.minimum(model.noise_variance + shot, np.finfo(np.float32).max))
