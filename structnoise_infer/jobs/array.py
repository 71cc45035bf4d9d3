"""Denoise an array."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.images import from_array
from structnoise_infer.jobs.job import Job, ModelChoice
from structnoise_infer.jobs.recording import name_devices
from structnoise_infer.jobs.tasks import CheckFit, Compute, Plan, computing
from structnoise_infer.jobs.threads import Halt, in_order
from structnoise_infer.jobs.worker import Worker
from structnoise_infer.paths import PathLike
from structnoise_infer.results.layout import Block
from structnoise_infer.results.rounding import rounded
from structnoise_infer.settings import Settings
from structnoise_infer.verdict import Verdict, worst


@dataclass(frozen=True, eq=False)
class Denoised:
    """`mean` and `variance` have the input's shape and axis order; `samples` has one more axis in front.

    `verdicts` and `offsets` (the detector offset that was removed) have an entry for each channel.
    A model that was trained on pairs gives no variance. All are float32, except a `mean` in the input's
    type, whose range `clipped_pixels` lay outside.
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

    @property
    def verdict(self) -> Verdict:
        """The worst among the channels."""
        return worst(self.verdicts)


def denoise(
    array: ArrayLike,
    *,
    model: ModelChoice = None,
    calibration: PathLike | Array | None = None,
    settings: Settings | None = None,
    axes: str | None = None,
    channel_models: Mapping[int, ModelChoice] | None = None,
    allow_mismatch: bool = False,
    device: str = "auto",
    threads: int = 0,
) -> Denoised:
    """The posterior mean of `array`, in its units less the detector offset, and the variance.

    Without `axes`, 2 to 5 dimensions are YX, ZYX, TZYX and TCZYX, and a last axis of 3 or 4 is colour.
    Every channel is denoised: with its entry in `channel_models`, or else with `model`.
    A general model takes dark frames as `calibration`.
    Raises MismatchError if the data does not fit the model, unless `allow_mismatch` is set.
    """
    image = from_array(array, axes=axes)
    job = Job(
        model=model,
        calibration=calibration,
        settings=settings or Settings(),
        channels={**dict.fromkeys(range(image.channels)), **(channel_models or {})},
        axes=axes,
        allow_mismatch=allow_mismatch,
        device=device,
        threads=threads,
    )
    bundles, halt = job.bundles_for(image), Halt()
    plan = Plan.of(job, image)
    moments = [
        np.empty(image.shape, plan.layout.dtype_of(name))
        for name in plan.layout.images[: 1 + job.has_variance]
    ]
    samples = np.empty((job.settings.save_samples, *image.shape), np.float32)

    def fill(number: int, block: Block) -> tuple[int, int, int, int]:
        with computing(worker, Compute(checked.plan, block), checked.ready.get(number), image, halt) as found:
            mean, clipped = rounded(found.values[0], moments[0].dtype)
            for whole, values in zip((*moments, *samples), (mean, *found.values[1:]), strict=True):
                for plane, part in zip(block.planes, values, strict=True):
                    whole[plane][block.box] = part
            return found.missing, found.outlying, found.copied, clipped

    with closing(Worker(job.models)) as worker, ThreadPoolExecutor(worker.width) as pool:
        with worker.running(CheckFit(plan, allow_mismatch, job.darks), image, halt) as checked:
            blocks = enumerate(plan.layout.blocks(job.settings.tile))
        with in_order((pool.submit(fill, *block) for block in blocks), 2 * worker.width, halt) as counts:
            missing, outlying, copied, clipped = map(sum, zip(*counts, strict=True))
    return Denoised(
        image.restore_order(moments[0]),
        image.restore_order(moments[1]) if job.has_variance else None,
        image.restore_order(samples) if len(samples) else None,
        tuple(checked.verdicts.values()),
        tuple(checked.offset_removed(*one) for one in bundles.items()),
        missing,
        outlying,
        device=name_devices(job.devices.values()),
        copied_pixels=copied,
        clipped_pixels=clipped,
    )
