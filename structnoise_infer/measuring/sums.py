"""Sum the mean and each sample over labels, as the engine draws them, so that no sample is kept."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.engine.denoising import Piece
from structnoise_infer.engine.resources import Resources
from structnoise_infer.images import Image
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Models
from structnoise_infer.jobs.tasks import Denoise
from structnoise_infer.measuring.labels import Labels
from structnoise_infer.tiling import Tile, whole, within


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


def label_tasks(plan: Plan, labels: Labels, plane: tuple[int, ...], lowest: int) -> list[SumLabels]:
    """The tiles that `denoise` would take, each shrunk to its labels."""
    tasks, channel = [], plan.channel(plane)
    for block in plan.layout.squares(whole(plan.layout.shape), plan.block_side):
        for tile in plan.tiles(channel, block):
            if (labelled := labels.read(plan.source(plane), tile.core) >= lowest).any():
                rows, columns = (
                    span.start + np.flatnonzero(labelled.any(1 - n)) for n, span in enumerate(tile.core)
                )
                core = slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)
                task = Denoise(plan, (plane,), plan.tile_around(channel, core), range(plan.settings.draws))
                tasks.append(SumLabels(task, labels, lowest))
    return tasks
