"""Error bars for any function of an image."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from math import prod
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.moments import GROUP
from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.jobs.checking import check_fit
from structnoise_infer.jobs.job import InputOptions
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.scheduling import denoise_blocks
from structnoise_infer.measuring.intervals import quantile_interval
from structnoise_infer.measuring.posterior import LEAST_FOR_QUANTILES, Source, opened, sampling_job

_HELD_PIXELS = 2**27


@dataclass(frozen=True, eq=False)
class Interval:
    """The mean, sd and 90% interval of `values`, which holds a function's value for each sample."""

    mean: Array
    sd: Array
    low: Array
    high: Array
    values: Array


def measure_function(
    scan: Source, function: Callable[[Float32], ArrayLike], **options: Unpack[InputOptions]
) -> Interval:
    """Apply `function` to each posterior sample of `scan`, a file or an array.

    A sample has the scan's shape and axis order. The function gives a number, or an array of one shape.
    Samples are drawn a few at a time, and are those that `denoise` saves. Channels left out are NaN.
    """
    job, values = sampling_job(LEAST_FOR_QUANTILES, options), []
    with opened(scan, job.reading) as (image, *others), job.open_pool() as pool:
        if others:
            raise InputError(f"{image.label}: holds {1 + len(others)} series. Give one of them as an array.")
        plan, count = check_fit(pool, job, Plan.of(job, image), image, job.monitor), job.settings.draws
        room = max(1, _HELD_PIXELS // prod(image.shape))
        step = room // GROUP * GROUP or room
        for first in range(0, count, step):
            job.monitor.report(image.label, first / count)
            numbers = range(first, min(first + step, count))
            samples = np.full((len(numbers), *image.shape), np.nan, np.float32)
            # As if they were saved, so that the tiles leave room for them.
            keeping = replace(plan, settings=replace(plan.settings, save_samples=len(numbers)))
            with closing(denoise_blocks(pool, keeping, image, plan.blocks(), job.monitor, numbers)) as parts:
                for part in parts:
                    for depth, plane in enumerate(part.block.planes):
                        place: tuple[int | slice, ...] = (slice(None), *plan.source(plane), *part.block.box)
                        samples[place] = part.values[2:, depth]
            values += [np.array(function(image.restore_order(one)), float) for one in samples]
    if len({one.shape for one in values}) > 1:
        raise UsageError("the function must give a number, or an array of the same shape for every sample.")
    found = np.array(values)
    return Interval(found.mean(0), *quantile_interval(found), found)
