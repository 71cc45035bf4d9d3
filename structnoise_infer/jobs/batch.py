"""Denoise files: one, or many, where one that fails does not stop the rest."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Unpack

from structnoise_infer.errors import StructnoiseError, UsageError
from structnoise_infer.images import find_images, open_images
from structnoise_infer.jobs.changes import other_files, stamp
from structnoise_infer.jobs.job import Job, Options, Outcome
from structnoise_infer.jobs.naming import Names
from structnoise_infer.jobs.series import denoise_series
from structnoise_infer.paths import PathLike


def denoise_file(input: PathLike, out: PathLike | None = None, **options: Unpack[Options]) -> list[Outcome]:
    """Denoise one file or OME-Zarr, and return an outcome for each of its series.

    `out` is the result's own name if it ends in .zarr (or .tif, for format="tiff"), and otherwise a
    folder; the default is beside the input. If a series fails, the first error is raised at the end.
    """
    path, job = Path(input), Job(**options)
    outcomes = list(run_file(job, path, Names([path], optional_path(out), job.format)))
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
    return outcomes


def denoise_batch(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
    **options: Unpack[Options],
) -> list[Outcome]:
    """Denoise files, folders and globs. A file's failure is not raised: it is in its outcome."""
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = find_images([Path(path) for path in given])
    job = Job(**options)
    names = Names(paths, optional_path(out), job.format)
    outcomes = []
    for path in paths:
        for outcome in run_file(job, path, names):
            on_outcome(outcome)
            outcomes.append(outcome)
    return outcomes


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def run_file(job: Job, path: Path, names: Names) -> Iterator[Outcome]:
    """An outcome for each series. Only wrong usage is raised, since it would fail every file."""
    start = time.perf_counter()
    before = stamp([path])
    try:
        with open_images(path, axes=job.axes) as images:
            targets = [names.target(path, image.series, len(images)) for image in images]
            others = other_files(path, set().union(*{image.files for image in images}))
            before |= stamp(others)
            for image, target in zip(images, targets, strict=True):
                try:
                    record, new = denoise_series(job, image, target, lambda: stamp([path, *others]) == before)
                except StructnoiseError as error:
                    yield Outcome.failure(path, image.series, error)
                else:
                    seconds = time.perf_counter() - start
                    yield Outcome(
                        path, image.series, "written" if new else "skipped", target, record, None, seconds
                    )
                start = time.perf_counter()
    except UsageError:
        raise
    except StructnoiseError as error:
        yield Outcome.failure(path, None, error)
