"""The statistics that a model keeps of its calibration frames and training images. It keeps no pixel."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_type_hints

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks.darks import Direct, Scored, measure_direct, measure_scored, usable
from structnoise_infer.checks.residuals import CONTRASTS, LAGS, measure_residuals
from structnoise_infer.checks.windows import Window, read_windows
from structnoise_infer.engine.model import Model
from structnoise_infer.errors import InputError, ModelError
from structnoise_infer.frozen.bundle import REFERENCE, Bundle
from structnoise_infer.images import from_array
from structnoise_infer.images.windows import MIN_SIDE, spread
from structnoise_infer.stats.covariance import Covariance

_LEVEL_TAIL = 0.002


@dataclass(frozen=True)
class Scans:
    """The span of the residual's CONTRASTS over training frames and darks, and their sd between blocks.

    `typical` is the median residual at each lag. `levels` is the lowest, median and highest signal.
    """

    low: Array
    high: Array
    block_sd: Array
    block_pixels: float
    typical: Array
    side: float
    levels: Array


@dataclass(frozen=True)
class Reference:
    """`pattern_frames` counts the darks behind the model's fixed pattern, and is 0 without one."""

    direct: Direct
    scored: Scored
    scans: Scans
    pattern_frames: int


def build_reference(
    model: Model,
    darks: Sequence[Float32],
    images: Sequence[Float32],
    *,
    all_darks: Sequence[Float32] | None = None,
) -> dict[str, Array]:
    """The content of reference.npz, from 2-D planes in input units, in which NaN is missing.

    `darks` were held out from the noise model's training, and `images` are noisy training planes.
    `all_darks` sharpens the statistics that do not pass through the noise model.
    """
    all_darks = darks if all_darks is None else all_darks
    held_out = usable(_windows(model, darks, 2**18, 256))
    every = usable(_windows(model, all_darks, 2**21, 512))
    if not held_out or not every:
        raise InputError(
            f"the calibration frames hold no whole {MIN_SIDE}×{MIN_SIDE} pixels. Give larger ones."
        )
    direct = measure_direct(every)
    reference = Reference(
        direct,
        measure_scored(model, held_out),
        _describe_scans(model, _windows(model, images, 2**19, 256), every, direct.covariance),
        0 if model.pattern is None else len(all_darks),
    )
    return dict(_flatten(reference, ""))


def build_scan_reference(
    model: Model, images: Sequence[Float32], noise: Sequence[Float32]
) -> dict[str, Array]:
    """Only the part that the fit check needs, for a model with no noise model. `noise` is standardised."""
    covariance = Covariance.of(noise, max(map(max, LAGS)))
    scans = _describe_scans(model, _windows(model, images, 2**19, 256), [], covariance)
    return dict((*_flatten(scans, "scans"), *_flatten(covariance, "direct.covariance")))


def load_reference(model: Model) -> Reference:
    reference: Reference = _load(model, Reference, "")
    return reference


def load_scans(model: Model) -> tuple[Scans, Covariance]:
    """What the fit check needs: the scans' statistics, and the darks' covariance."""
    return _load(model, Scans, "scans"), _load(model, Covariance, "direct.covariance")


def _load(model: Model, kind: Any, name: str) -> Any:
    try:
        return _restored(model.bundle, kind, name)
    except KeyError as error:
        raise ModelError(
            f"{model.bundle.source}: {REFERENCE} lacks {error}. Export the model again."
        ) from error


# Each file of a batch asks again. The key is not the model, which must be free to go.
@functools.lru_cache(maxsize=4)
def _restored(bundle: Bundle, kind: Any, name: str) -> Any:
    return _restore(kind, bundle.arrays(REFERENCE), name)


def _windows(model: Model, planes: Sequence[Float32], pixels: int, most: int) -> list[Window]:
    images = [from_array(planes[n]) for n in spread(len(planes), most)]
    return read_windows(model, images, pixels=pixels, most=most)


def _describe_scans(
    model: Model, windows: Sequence[Window], darks: Sequence[Window], covariance: Covariance
) -> Scans:
    trained = measure_residuals(model, windows, covariance)
    if trained is None:
        raise InputError(f"the training images hold no whole {MIN_SIDE}×{MIN_SIDE} pixels. Give larger ones.")
    values = trained.blocks.values @ CONTRASTS.T
    frames = [np.median(values[trained.blocks.frames == n], axis=0) for n in np.unique(trained.blocks.frames)]
    # A frame of one block shows chance, which the check allows for itself, more than its specimen.
    tail = 0.1 if len(values) >= 4 * len(frames) else 0.3
    span = list(np.quantile(frames, [tail, 1 - tail], axis=0))
    levels = np.quantile(trained.estimates, [_LEVEL_TAIL, 0.5, 1 - _LEVEL_TAIL])
    # An empty field of view fits too, unless it is too far from the images for the network to be shown it.
    empty = measure_residuals(model, [darks[n] for n in spread(len(darks), 8)], covariance)
    if empty is not None:
        span.append(np.median(empty.blocks.values @ CONTRASTS.T, axis=0))
        levels[[0, 2]] = min(levels[0], 0), max(levels[2], 0)
    low, high = np.quantile(values, [0.16, 0.84], axis=0)
    return Scans(
        np.min(span, axis=0),
        np.max(span, axis=0),
        (high - low) / 2,
        float(trained.blocks.pixels.mean()),
        np.median(trained.blocks.values, axis=0),
        float(np.median([min(window.values.shape) for window in windows])),
        levels,
    )


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Array]]:
    if is_dataclass(value):
        for field in fields(value):
            yield from _flatten(getattr(value, field.name), f"{name}.{field.name}".lstrip("."))
    else:
        yield name, np.asarray(value, None if isinstance(value, int) else np.float32)


def _restore(kind: Any, arrays: Mapping[str, Array], name: str) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        parts = get_type_hints(kind).items()
        return kind(*(_restore(part, arrays, f"{name}.{field}".lstrip(".")) for field, part in parts))
    return kind(arrays[name]) if kind in (int, float) else arrays[name].astype(np.float64)
