"""Sum the mean and each sample over labels, as the engine draws them, so that no sample is kept."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice, tee
from typing import NamedTuple

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.engine.denoising import Piece
from structnoise_infer.engine.resources import Resources
from structnoise_infer.images import Image
from structnoise_infer.jobs.merging import Plane
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Models, Pool
from structnoise_infer.jobs.scheduling import run_with_context
from structnoise_infer.jobs.tasks import Denoise
from structnoise_infer.measuring.labels import Labels
from structnoise_infer.tiling import Tile, whole, within

_RUN = 64


class LabelSums(NamedTuple):
    """`sums` has a column for each label, and rows for the pixels' number, the mean and each sample."""

    labels: Array
    sums: Array


@dataclass(frozen=True)
class SumLabels:
    """One tile of one plane. Labels below `lowest` are left out."""

    task: Denoise
    labels: Labels
    lowest: int

    @property
    def nbytes(self) -> int:
        return self.task.nbytes

    def run(self, models: Models, image: Image, resources: Resources) -> list[LabelSums]:
        return self.task.each_piece(self._sums, models, image, resources)

    def _sums(self, depth: int, tile: Tile, piece: Piece) -> LabelSums:
        under = self.labels.read(self.task.plan.source(self.task.planes[depth]), tile.core)
        present = np.unique(under[under >= self.lowest])
        counted = (under >= self.lowest) & np.isfinite(piece.mean)
        sums, total = (
            np.zeros((2 + len(self.task.samples), len(present))),
            partial(np.bincount, minlength=len(present)),
        )
        at = np.searchsorted(present, under[counted])
        sums[0], sums[1] = total(at), total(at, piece.mean[counted])
        for group in piece.samples(self.task.samples):
            inside = counted[box := within(group.box, tile.core)]
            at = np.searchsorted(present, under[box][inside])
            for number, sample in zip(group.numbers, group.values, strict=True):
                sums[2 + number] += total(at, sample[inside])
        return LabelSums(present, sums)


def sum_labels(
    pool: Pool,
    plan: Plan,
    image: Image,
    labels: Labels,
    planes: Sequence[Plane],
    lowest: int,
    monitor: Monitor,
) -> Generator[list[LabelSums]]:
    """The sums of the tiles of each of `planes`, in turn."""
    wrap = partial(SumLabels, labels=labels, lowest=lowest)
    if not plan.contexts:
        tasks, ahead = tee(_label_tasks(plan, labels, plane, lowest) for plane in planes)
        with closing(pool.map(map(wrap, chain.from_iterable(ahead)), image, monitor)) as results:
            yield from (list(chain(*islice(results, len(one)))) for one in tasks)
        return
    # Tiles are computed along the context's axis, so sums wait for the other tiles and channels.
    axis = min(image.axes.index(context.axis) for context in plan.contexts.values())
    for _, run in groupby(planes, lambda plane: (plane[:axis], plane[axis] // _RUN)):
        sums: dict[Plane, list[LabelSums]] = {plane: [] for plane in run}
        swept = [task for plane in sums for task in _label_tasks(plan, labels, plane, lowest)]
        swept.sort(key=lambda task: plan.sweep_order(task.planes[0], task.tile.core))
        with closing(run_with_context(pool, swept, wrap, image, monitor)) as results:
            for task, found in zip(swept, results, strict=True):
                sums[task.planes[0]] += found
        yield from sums.values()


def _label_tasks(plan: Plan, labels: Labels, plane: Plane, lowest: int) -> list[Denoise]:
    """The tiles that `denoise` would take, each shrunk to its labels."""
    tasks, channel = [], plan.channel(plane)
    blocks = plan.layout.squares(whole(plan.layout.shape), plan.block_side)
    for box in chain.from_iterable(map(plan.squares, blocks)):
        for tile in plan.tiles(channel, box):
            if (labelled := labels.read(plan.source(plane), tile.core) >= lowest).any():
                rows, columns = (
                    span.start + np.flatnonzero(labelled.any(1 - n)) for n, span in enumerate(tile.core)
                )
                core = slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)
                # A plane serves its neighbours only if their tiles are the same.
                moving = channel in plan.contexts and bool(labels.follows)
                shrunk = tile if moving else plan.tile_around(channel, core)
                tasks.append(Denoise(plan, (plane,), shrunk, range(plan.settings.draws)))
    return tasks
