"""Denoise files: one, or many, where one that fails does not stop the rest."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Unpack

from structnoise_infer.images.finding import LeftOut
from structnoise_infer.images.grouping import list_requests
from structnoise_infer.jobs.files import run_files
from structnoise_infer.jobs.job import FileOptions, Job, Outcome
from structnoise_infer.paths import PathLike
from structnoise_infer.results.names import Names


class Batch(list[Outcome]):
    """The outcome of each series. `left_out` has every other file that was seen, with the reason."""

    def __init__(self, left_out: Iterable[LeftOut] = ()) -> None:
        super().__init__()
        self.left_out = list(left_out)


def denoise_file(
    input: PathLike,
    out: PathLike | None = None,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    **options: Unpack[FileOptions],
) -> list[Outcome]:
    """Denoise one file or OME-Zarr, or with `stack` a folder or glob. Returns an outcome for each series.

    `out` is the result's own name if it ends in .zarr (or .tif, for format="tiff"), and otherwise a
    folder; the default is beside the input. If a series fails, the first error is raised at the end.
    The work is spread over up to `workers` GPUs, or over the Dask cluster at the address `scheduler`.
    """
    path, job = Path(input), Job(workers=workers, scheduler=scheduler, **options)
    requests = list_requests([path], job.reading)[0] if job.stack else [job.reading.request(path)]
    outcomes = list(run_files(job, requests, Names(requests, optional_path(out), job.format)))
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
    return outcomes


def denoise_batch(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
    workers: int = 1,
    scheduler: str | None = None,
    **options: Unpack[FileOptions],
) -> Batch:
    """Denoise files, folders and globs. A file's failure is not raised: it is in its outcome."""
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    job = Job(workers=workers, scheduler=scheduler, **options)
    requests, left_out = list_requests([Path(path) for path in given], job.reading)
    names = Names(requests, optional_path(out), job.format)
    outcomes = Batch(left_out)
    with closing(run_files(job, requests, names)) as found:
        for outcome in found:
            on_outcome(outcome)
            outcomes.append(outcome)
    return outcomes


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
