"""Fill a store. Any crew computes the blocks; only this process writes them, and logs them in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from itertools import islice
from math import inf, prod

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.cores import Inline
from structnoise_infer.images import Image
from structnoise_infer.jobs.job import label
from structnoise_infer.jobs.tasks import Compute, Computed, Plan, computing
from structnoise_infer.jobs.threads import Halt, in_order
from structnoise_infer.jobs.worker import Crew
from structnoise_infer.results.draft import Draft, Entry
from structnoise_infer.results.layout import Block
from structnoise_infer.results.rounding import rounded
from structnoise_infer.results.store import Store

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Lane:
    """The means of one image, among those that are worked on at once. `writers` wait for the crew."""

    crew: Crew
    writers: Executor
    halt: Halt
    progress: Callable[[str, float], None]


@dataclass
class Tally:
    """What the blocks of one channel add up to. `bounds` are the mean's, then any variance's."""

    missing: int = 0
    outlying: int = 0
    copied: int = 0
    clipped: int = 0
    bounds: tuple[tuple[float, float], ...] = ((inf, -inf), (inf, -inf))
    devices: set[str] = field(default_factory=set)

    def add(self, entry: Entry) -> None:
        self.missing += entry.missing
        self.outlying += entry.outlying
        self.copied += entry.copied
        self.clipped += entry.clipped
        self.devices.add(entry.device)
        if entry.ranges:
            pairs = zip(self.bounds, entry.ranges, strict=False)
            self.bounds = tuple((min(old[0], new[0]), max(old[1], new[1])) for old, new in pairs)

    def range_of(self, image: int) -> tuple[float, float]:
        low, high = self.bounds[min(image, len(self.bounds) - 1)]
        return (low, high) if low <= high else (0.0, 1.0)


def fill_store(
    lane: Lane,
    image: Image,
    plan: Plan,
    store: Store,
    draft: Draft,
    done: Sequence[Entry],
    ready: Mapping[int, Computed],
) -> list[Tally]:
    """Write every block after those that are `done`. Returns a tally for each channel."""
    layout = plan.layout

    def write(number: int, block: Block, fellows: Sequence[Future[Entry]]) -> Entry:
        lane.halt.check()
        with computing(lane.crew, Compute(plan, block), ready.get(number), image, lane.halt) as found:
            mean, clipped = rounded(found.values[0], layout.dtype_of(""))
            checksums = store.write_block(block, [mean, *found.values[1:]])
            ranges = _ranges([mean, *found.values[1:2]])
            entry = Entry(
                checksums, found.missing, found.outlying, ranges, found.device, found.copied, clipped
            )
        del found, mean
        if layout.is_last(block):
            # They were started earlier, so waiting for them cannot lock the pool up.
            for fellow in fellows:
                fellow.result()
            entry.checksums.update(store.write_pyramid(block.planes[0]))
        return entry

    def start() -> Iterator[Future[Entry]]:
        fellows: list[Future[Entry]] = []
        for number, block in islice(enumerate(layout.blocks(plan.settings.tile)), len(done), None):
            if block.pixels == prod(layout.shape):
                yield Inline().submit(write, number, block, [])
            elif layout.is_last(block):
                yield lane.writers.submit(write, number, block, fellows)
                fellows = []
            else:
                fellows.append(lane.writers.submit(write, number, block, []))
                yield fellows[-1]

    tallies, pixels = [Tally() for _ in plan.channels], 0
    with in_order(start(), 2 * lane.crew.width, lane.halt) as entries:
        for number, block in enumerate(layout.blocks(plan.settings.tile)):
            if number < len(done):
                entry = done[number]
            else:
                lane.progress(label(image), pixels / prod(layout.shape))
                entry = next(entries)
                draft.add(entry)
            tallies[layout.channel(block.planes[0])].add(entry)
            pixels += block.pixels
    return tallies


def _ranges(images: Sequence[Array]) -> tuple[tuple[float, float], ...]:
    bounds = np.array(
        [(np.fmin.reduce(values, None), np.fmax.reduce(values, None)) for values in images], float
    )
    if np.isnan(bounds).any():
        return ()
    return tuple((low, high) for low, high in bounds.clip(-_LARGEST, _LARGEST).tolist())
