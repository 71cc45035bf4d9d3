"""A scan whose samples are to be measured."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.images import Image, Request, from_array, open_images
from structnoise_infer.images.grouping import list_requests
from structnoise_infer.images.request import Reading
from structnoise_infer.jobs.job import InputOptions, Job
from structnoise_infer.paths import PathLike
from structnoise_infer.settings import MAX_SAVED

type Source = PathLike | Request | ArrayLike
# With fewer, not even the lowest and the highest sample span a 90% interval.
LEAST_FOR_QUANTILES = 19


def sampling_job(least: int, options: InputOptions) -> Job:
    """A job that draws at least `least` samples."""
    job = Job(**options)
    if not job.has_variance:
        raise UsageError("a model that was trained on pairs has no posterior, so it gives no error bars.")
    if not least <= job.settings.draws <= MAX_SAVED:
        raise UsageError(f"these error bars need from {least} to {MAX_SAVED} samples. Change --samples.")
    job.settings = replace(job.settings, save_samples=0)
    return job


@contextmanager
def opened(source: Source, reading: Reading) -> Iterator[list[Image]]:
    """The series of a file or of a stack of slices, or an array."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        source, *others = list_requests([path], reading)[0] if reading.stack else [reading.request(path)]
        if others:
            raise InputError(f"{path}: holds {1 + len(others)} scans. Name one of them.")
    if isinstance(source, Request):
        with open_images(source) as images:
            yield images
    else:
        yield [from_array(source, axes=reading.axes, lazy=True)]
