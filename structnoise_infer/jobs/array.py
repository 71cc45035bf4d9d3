"""Denoise an array, or a region of one."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from math import prod
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.denoising import Counts
from structnoise_infer.errors import UsageError
from structnoise_infer.images import Image, from_array
from structnoise_infer.jobs.checking import check_fit
from structnoise_infer.jobs.job import Job, ModelChoice, Options
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.recording import name_devices
from structnoise_infer.jobs.scheduling import denoise_blocks
from structnoise_infer.results.layout import Block
from structnoise_infer.results.rounding import rounded
from structnoise_infer.tiling import within
from structnoise_infer.verdict import Verdict, worst

type Region = int | slice | tuple[int | slice, ...]


@dataclass(frozen=True, eq=False)
class Denoised:
    """`mean` and `variance` have the input's shape and axis order; `samples` has one more axis in front.

    `verdicts` and `offsets` (the detector offset that was removed) have an entry for each channel.
    A model that was trained on pairs gives no variance. All are float32, except a `mean` in the input's
    type, whose range `clipped_pixels` lay outside. `context_axes` has, for each channel, the axis along which
    neighbouring planes were used, or None.
    """

    mean: Array
    variance: Float32 | None
    samples: Float32 | None
    verdicts: tuple[Verdict, ...]
    offsets: tuple[float, ...]
    missing_pixels: int
    outlying_pixels: int
    device: str
    copied_pixels: int = 0
    clipped_pixels: int = 0
    context_axes: tuple[str | None, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """The worst among the channels."""
        return worst(self.verdicts)


def denoise(
    array: ArrayLike,
    *,
    region: Region | None = None,
    channel_models: Mapping[int, ModelChoice] | None = None,
    **options: Unpack[Options],
) -> Denoised:
    """The posterior mean of `array`, in its units less the detector offset, and the variance.

    Without `axes`, 2 to 5 dimensions are YX, ZYX, TZYX and TCZYX, and a last axis of 3 or 4 is colour.
    Every channel is denoised: with its entry in `channel_models`, or else with `model`.
    With a `region` such as `np.s_[3, :512, :512]`, the result is that part of the whole array's. Of a dask or
    zarr array, only the region, its surroundings and the fit check's windows are then read.
    Raises MismatchError if the data does not fit the model, unless `allow_mismatch` is set.
    """
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"denoise() got an unexpected keyword argument {min(unknown)!r}")
    image = from_array(array, axes=options.get("axes"), lazy=region is not None)
    key = () if region is None else region if isinstance(region, tuple) else (region,)
    spans = _spans(image, key)
    wanted = spans[image.axes.index("C")] if "C" in image.axes else range(1)
    models = {n: one for n, one in (channel_models or {}).items() if n in wanted or n >= image.channels}
    job = Job(channels={**dict.fromkeys(wanted), **models}, **options)
    plan, shape = Plan.of(job, image), tuple(map(len, spans))
    # In the plan, only the region's channels are counted.
    spans = [range(len(span)) if axis == "C" else span for axis, span in zip(image.axes, spans, strict=True)]
    box = slice(spans[-2].start, spans[-2].stop), slice(spans[-1].start, spans[-1].stop)
    moments = [
        np.empty(shape, plan.layout.dtype_of(one)) for one in plan.layout.images[: 1 + job.has_variance]
    ]
    samples = np.empty((job.settings.save_samples, *shape), np.float32)
    counts, clipped, pixels = Counts(), 0, 0

    blocks = (Block(planes, box) for planes in plan.layout.runs(spans[:-2]))
    with job.open_pool() as pool:
        job.monitor.report(image.label, 0)
        plan = check_fit(pool, job, plan, image, job.monitor)
        with closing(denoise_blocks(pool, plan, image, plan.swept(blocks), job.monitor)) as parts:
            for part in parts:
                mean, outside = rounded(part.values[0], moments[0].dtype)
                for whole, values in zip((*moments, *samples), (mean, *part.values[1:]), strict=True):
                    for plane, found in zip(part.block.planes, values, strict=True):
                        place = tuple(at - span.start for at, span in zip(plane, spans, strict=False))
                        whole[place][within(part.block.box, box)] = found
                counts, clipped, pixels = counts + part.counts, clipped + outside, pixels + part.block.pixels
                job.monitor.report(image.label, pixels / prod(shape))

    def restored(result: Array) -> Array:
        dropped = (slice(None) if isinstance(one, slice) else 0 for one in key)
        return image.restore_order(result, shape)[*[slice(None)] * (result.ndim - len(shape)), *dropped, ...]

    return Denoised(
        restored(moments[0]),
        restored(moments[1]) if job.has_variance else None,
        restored(samples) if len(samples) else None,
        tuple(plan.verdicts.values()),
        tuple(map(plan.offset_removed, plan.manifests)),
        counts.missing,
        counts.outlying,
        name_devices(job.devices),
        counts.copied,
        clipped,
        tuple(plan.contexts[n].axis if n in plan.contexts else None for n in plan.manifests),
    )


def _spans(image: Image, key: Sequence[int | slice]) -> list[range]:
    """What `key`, which indexes the array, takes of each of the image's axes."""
    lengths = image.source_shape
    try:
        chosen = [range(n)[one] for n, one in zip(lengths[: len(key)], key, strict=True)]
    except (IndexError, TypeError, ValueError) as error:
        raise UsageError(f"the region {key} does not index an array of shape {lengths}.") from error
    spans = [one if isinstance(one, range) else range(one, one + 1) for one in chosen]
    spans += map(range, lengths[len(key) :])
    found = []
    for length, dimensions in zip(image.shape, image.source_dimensions, strict=True):
        parts = [spans[n] for n in dimensions]
        # Channels and their colours make up one axis, of which only all can be taken.
        merged = len(parts) > 1
        if (
            not all(parts)
            or any(one.step != 1 for one in parts)
            or (merged and prod(map(len, parts)) < length)
        ):
            raise UsageError(f"the region {key} is empty or has gaps. Give whole numbers and plain slices.")
        found.append(range(length) if merged else parts[0])
    return found
