"""Fill a store block by block. One block is compressed and written while the next is computed."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from math import inf, prod

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.images import Image
from structnoise_infer.jobs.job import Job, label
from structnoise_infer.planes import denoise_plane
from structnoise_infer.results.draft import Draft, Entry
from structnoise_infer.results.layout import Block, Layout
from structnoise_infer.results.store import Store
from structnoise_infer.tiling import extent, within

_LARGEST = float(np.finfo(np.float32).max)


@dataclass
class Tally:
    """What the blocks of one channel add up to. `bounds` are the mean's, then the variance's."""

    missing: int = 0
    outlying: int = 0
    bounds: tuple[tuple[float, float], ...] = ((inf, -inf), (inf, -inf))

    def add(self, entry: Entry) -> None:
        self.missing += entry.missing
        self.outlying += entry.outlying
        if entry.ranges:
            pairs = zip(self.bounds, entry.ranges, strict=True)
            self.bounds = tuple((min(old[0], new[0]), max(old[1], new[1])) for old, new in pairs)

    def range_of(self, image: int) -> tuple[float, float]:
        low, high = self.bounds[image]
        return (low, high) if low <= high else (0.0, 1.0)


def fill_store(job: Job, image: Image, store: Store, draft: Draft, done: Sequence[Entry]) -> list[Tally]:
    """Compute and write every block after those that are `done`. Returns a tally for each channel."""
    layout = store.layout
    tallies = [Tally() for _ in job.models_for(image)]

    def write(block: Block, values: Float32, missing: int, outlying: int) -> None:
        entry = Entry(store.write_block(block, list(values)), missing, outlying, _ranges(values[:2]))
        draft.add(entry)
        tallies[layout.channel(block.planes[0])].add(entry)

    pixels = 0
    pending: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for number, block in enumerate(layout.blocks(job.settings.tile)):
            if number < len(done):
                tallies[layout.channel(block.planes[0])].add(done[number])
            else:
                job.progress(label(image), pixels / prod(layout.shape))
                computed = _compute(job, image, layout, block)
                if pending:
                    pending.result()
                pending = writer.submit(write, block, *computed)
            pixels += len(block.planes) * prod(extent(block.box))
        if pending:
            pending.result()
    return tallies


def _compute(job: Job, image: Image, layout: Layout, block: Block) -> tuple[Float32, int, int]:
    """The block as (images, planes, rows, columns), with its counts of missing and outlying pixels."""
    channel, model = list(job.models_for(image).items())[layout.channel(block.planes[0])]
    values = np.empty((len(layout.images), len(block.planes), *extent(block.box)), np.float32)
    missing = outlying = 0
    for depth, plane in enumerate(block.planes):
        index = tuple(channel if axis == "C" else at for axis, at in zip(image.axes, plane, strict=False))
        for piece in denoise_plane(model, image, index, job.settings, block.box):
            target = values[:, depth, *within(piece.box, block.box)]
            target[0], target[1] = piece.estimate.mean, piece.estimate.variance
            if piece.estimate.samples is not None:
                target[2:] = piece.estimate.samples
            missing, outlying = missing + piece.missing, outlying + piece.outlying
    return values, missing, outlying


def _ranges(images: Float32) -> tuple[tuple[float, float], ...]:
    bounds = np.array([(np.fmin.reduce(values, None), np.fmax.reduce(values, None)) for values in images])
    if np.isnan(bounds).any():
        return ()
    return tuple((low, high) for low, high in bounds.clip(-_LARGEST, _LARGEST).tolist())
