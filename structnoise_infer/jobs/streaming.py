"""Fill a store. Any pool computes the blocks; only this process writes them, and logs them in order."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from math import inf, prod

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.engine.denoising import Counts
from structnoise_infer.images import Image
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Pool
from structnoise_infer.jobs.scheduling import denoise_blocks
from structnoise_infer.jobs.tasks import Part
from structnoise_infer.results.draft import Draft, Entry
from structnoise_infer.results.layout import Block
from structnoise_infer.results.rounding import rounded
from structnoise_infer.results.store import Store
from structnoise_infer.tiling import extent, within

_LARGEST = float(np.finfo(np.float32).max)


@dataclass
class Tally:
    """What the blocks of one channel add up to. `bounds` are the mean's, then any variance's."""

    counts: Counts = field(default_factory=Counts)
    clipped: int = 0
    bounds: tuple[tuple[float, float], ...] = ((inf, -inf), (inf, -inf))
    devices: set[str] = field(default_factory=set)

    def add(self, entry: Entry) -> None:
        self.counts += Counts(entry.missing, entry.outlying, entry.copied)
        self.clipped += entry.clipped
        self.devices.update(entry.devices)
        if entry.ranges:
            pairs = zip(self.bounds, entry.ranges, strict=False)
            self.bounds = tuple((min(old[0], new[0]), max(old[1], new[1])) for old, new in pairs)

    def range_of(self, image: int) -> tuple[float, float]:
        low, high = self.bounds[min(image, len(self.bounds) - 1)]
        return (low, high) if low <= high else (0.0, 1.0)


def fill_store(
    pool: Pool, plan: Plan, image: Image, store: Store, draft: Draft, done: Sequence[Entry], monitor: Monitor
) -> list[Tally]:
    """Write every block after those that are `done`. Returns a tally for each channel."""
    tallies, pixels = [Tally() for _ in plan.manifests], 0

    def parts_of(block: Block) -> Iterator[Part]:
        nonlocal pixels
        end = pixels + block.pixels
        while pixels < end:
            monitor.report(image.label, pixels / prod(plan.layout.shape))
            yield (part := next(parts))
            pixels += part.block.pixels

    with closing(denoise_blocks(pool, plan, image, islice(plan.blocks(), len(done), None), monitor)) as parts:
        for number, block in enumerate(plan.blocks()):
            if number < len(done):
                entry, pixels = done[number], pixels + block.pixels
            else:
                draft.add(entry := _write(store, block, parts_of(block)))
            tallies[plan.layout.channel(block.planes[0])].add(entry)
    return tallies


def _write(store: Store, block: Block, parts: Iterator[Part]) -> Entry:
    layout, counts, devices, clipped = store.layout, Counts(), set(), 0
    images = [
        np.empty((len(block.planes), *extent(block.box)), layout.dtype_of(one)) for one in layout.images
    ]
    for part in parts:
        first = block.planes.index(part.block.planes[0])
        place = slice(first, first + len(part.block.planes)), *within(part.block.box, block.box)
        mean, outside = rounded(part.values[0], images[0].dtype)
        for target, values in zip(images, (mean, *part.values[1:]), strict=True):
            target[place] = values
        counts, clipped = counts + part.counts, clipped + outside
        devices.add(part.device)
    checksums, ranges = store.write_block(block, images), _ranges(images[:2])
    del images
    if layout.is_last(block):
        checksums |= store.write_pyramid(block.planes[0])
    return Entry(checksums, counts.missing, counts.outlying, counts.copied, clipped, ranges, sorted(devices))


def _ranges(images: Sequence[Array]) -> tuple[tuple[float, float], ...]:
    bounds = np.array(
        [(np.fmin.reduce(values, None), np.fmax.reduce(values, None)) for values in images], float
    )
    if np.isnan(bounds).any():
        return ()
    return tuple((low, high) for low, high in bounds.clip(-_LARGEST, _LARGEST).tolist())
