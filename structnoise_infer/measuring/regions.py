"""The mean of each label in each plane, with its error bar."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Unpack

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.images import Image
from structnoise_infer.jobs.checking import check_fit
from structnoise_infer.jobs.job import InputOptions, Job
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Pool
from structnoise_infer.measuring.intervals import quantile_interval, student_interval
from structnoise_infer.measuring.labels import Labels, opened_labels
from structnoise_infer.measuring.posterior import LEAST_FOR_QUANTILES, Source, opened, sampling_job
from structnoise_infer.measuring.sums import LabelSums, sum_labels
from structnoise_infer.tiling import Box, tiles, whole
from structnoise_infer.verdict import worst

_LEAST_SAMPLES, _BLOCK = 4, 2048


@dataclass(frozen=True)
class Measurement:
    """One label in one plane, in the input's units. `low` and `high` bound the 90% interval.

    `series`, `t`, `c` and `z` count from 0, and are None where the scan has no such axis. `pixels` leaves
    out those that are NaN. `fit` is the verdict of the fit check.
    """

    label: int
    series: int | None
    t: int | None
    c: int | None
    z: int | None
    pixels: int
    mean: float
    sd: float
    low: float
    high: float
    fit: str


@dataclass(frozen=True)
class _Means:
    """`values` has a row for the result and one for each sample, and a column for each label."""

    labels: Array
    pixels: Array
    values: Array


def measure(
    scan: Source,
    labels: Source,
    *,
    background: int | None = None,
    ratio: tuple[int, int] | None = None,
    **options: Unpack[InputOptions],
) -> list[Measurement]:
    """Measure each label of `labels` in each plane of `scan`. Both are files or arrays.

    `labels` has one plane for all, or one for each; 0 is unlabelled. The mean of the label `background`,
    which may be 0, is subtracted within each sample. `ratio` divides its first channel by its second.
    """
    return list(measurements(scan, labels, background=background, ratio=ratio, **options))


def measurements(
    scan: Source,
    labels: Source,
    *,
    background: int | None = None,
    ratio: tuple[int, int] | None = None,
    **options: Unpack[InputOptions],
) -> Iterator[Measurement]:
    """The rows of `measure`, as each plane is done."""
    if ratio:
        chosen = options.get("channels")
        if ratio[0] == ratio[1] or (chosen is not None and set(chosen) - set(ratio)):
            raise UsageError("--ratio takes two different channels, and --channel can name only those.")
        options["channels"] = dict.fromkeys(ratio) | (dict(chosen) if isinstance(chosen, dict) else {})
    job = sampling_job(LEAST_FOR_QUANTILES if ratio else _LEAST_SAMPLES, options)
    with opened(scan, job.reading) as images, opened_labels(labels) as drawn, job.open_pool() as pool:
        if images[0].as_recorded:
            raise UsageError(
                f"{images[0].label}: with these --axes its planes cut across the frames that labels are "
                "drawn on. Leave out --axes."
            )
        if len(drawn) not in (1, len(images)):
            raise InputError(f"{drawn[0].label}: holds {len(drawn)} series, and the scan {len(images)}.")
        matched = [Labels.for_scan(drawn[n % len(drawn)], image) for n, image in enumerate(images)]
        for image, regions in zip(images, matched, strict=True):
            _check_labels(image, regions, background)
        for image, regions in zip(images, matched, strict=True):
            yield from _series(job, pool, image, regions, background, ratio, len(images) > 1)


def _check_labels(image: Image, labels: Labels, background: int | None) -> None:
    """Before any work, so that a fault in the last plane costs no time."""
    spans = (range(n if axis in labels.follows.values() else 1) for axis, n in enumerate(image.shape[:-2]))
    name, anything = labels.image.path or "the labels", False
    for index in product(*spans):
        found = {int(one) for box in _blocks(image) for one in np.unique(labels.read(index, box))}
        anything |= (wanted := bool(found - {0, background}))
        if wanted and background is not None and background not in found:
            where = f" for plane {index}" if labels.follows else ""
            raise InputError(f"{name}: has no label {background}{where}, to subtract as the background.")
    if not anything:
        raise InputError(f"{name}: holds no label to measure. Pixels with the value 0 are unlabelled.")


def _series(
    job: Job,
    pool: Pool,
    image: Image,
    labels: Labels,
    background: int | None,
    ratio: tuple[int, int] | None,
    several: bool,
) -> Iterator[Measurement]:
    plan = check_fit(pool, job, Plan.of(job, image), image, job.monitor)
    planes = list(np.ndindex(plan.layout.shape[:-2]))
    if ratio:
        # Each dividend is followed by its divisor.
        axis, order = image.axes.index("C"), [list(plan.manifests).index(one) for one in ratio]
        planes = [(*one[:axis], c, *one[axis + 1 :]) for one in planes if not one[axis] for c in order]
    with closing(
        sum_labels(pool, plan, image, labels, planes, 0 if background == 0 else 1, job.monitor)
    ) as sums:
        found = (_means(plan, one, background) for one in sums)
        for number in range(0, len(planes), 2 if ratio else 1):
            job.monitor.report(image.label, number / len(planes))
            place: dict[str, int] = dict(zip(image.axes, plan.source(planes[number]), strict=False))
            means, channels = next(found), ratio or [plan.channel(planes[number])]
            if ratio:
                means = _divided(means, next(found))
                del place["C"]
            mean, samples = means.values[0], means.values[1:]
            figures = quantile_interval(samples) if ratio else student_interval(mean, samples)
            fit = worst([plan.verdicts[channel] for channel in channels]).status
            where = image.series if several else None, place.get("T"), place.get("C"), place.get("Z")
            for name, pixels, value, sd, low, high in zip(
                *(one.tolist() for one in (means.labels, means.pixels, mean, *figures)), strict=True
            ):
                yield Measurement(name, *where, pixels, value, sd, low, high, fit)


def _means(plan: Plan, tiles: Iterable[LabelSums], background: int | None) -> _Means:
    nothing = LabelSums(np.empty(0, np.int32), np.empty((plan.settings.draws + 2, 0)))
    names, sums = (np.concatenate(column, -1) for column in zip(nothing, *tiles, strict=True))
    found, at = np.unique(names, return_inverse=True)
    pixels, *totals = (np.bincount(at, row, len(found)) for row in sums)
    values = np.array(totals) / np.where(pixels, pixels, np.nan)
    if background is not None and background in found:
        values -= values[:, found == background]
    return _Means(found[kept := found != background], pixels[kept].astype(int), values[:, kept])


def _divided(means: _Means, divisor: _Means) -> _Means:
    both, ours, theirs = np.intersect1d(means.labels, divisor.labels, return_indices=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return _Means(both, means.pixels[ours], means.values[:, ours] / divisor.values[:, theirs])


def _blocks(image: Image) -> Iterator[Box]:
    return (tile.core for tile in tiles(whole(image.shape), image.shape, _BLOCK, 0, 1))
