"""Denoising as tasks for a pool."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.engine.denoising import Counts, Piece, Window, denoise_windows
from structnoise_infer.engine.resources import Resources
from structnoise_infer.engine.runtime import DeviceMemoryError
from structnoise_infer.errors import MismatchError
from structnoise_infer.images import Image
from structnoise_infer.jobs import pool as pools
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Models
from structnoise_infer.results.layout import Block
from structnoise_infer.settings import MIN_TILE
from structnoise_infer.tiling import Tile, extent, grown, tiles, within

# Small planes share a task up to so many pixels, as long as a block still gives a few tasks.
_CPU_TASK_PIXELS, _GPU_TASK_PIXELS, _FEW_TASKS = 2**17, 2**21, 8
# A smaller window gains nothing from more than one core.
_WIDE_WINDOW = 2**18
# A GPU tunes itself for each shape. Padding would change the pixels at an edge, so windows grow inwards.
_GPU_SIDES = 256
_SALT_SIDE = 48


@dataclass(frozen=True, eq=False)
class Part:
    """The result for `block`, as (images, planes, rows, columns): the mean, the variance, then samples."""

    block: Block
    values: Float32
    counts: Counts
    device: str


@dataclass(frozen=True)
class Denoise:
    """One tile in some planes of one channel, with the `samples` that have these numbers."""

    plan: Plan
    planes: tuple[tuple[int, ...], ...]
    tile: Tile
    samples: range

    @property
    def channel(self) -> int:
        return self.plan.channel(self.planes[0])

    @property
    def nbytes(self) -> int:
        return self.plan.nbytes(self.channel, self.tile, len(self.planes), bool(self.samples))

    def run(self, models: Models, image: Image, resources: Resources) -> Part:
        moments, core = 1 + self.plan.layout.variance, self.tile.core
        values = np.empty((moments + len(self.samples), len(self.planes), *extent(core)), np.float32)

        def keep(depth: int, tile: Tile, piece: Piece) -> Counts:
            for n, plane in enumerate((piece.mean, piece.variance)[:moments]):
                values[n, depth, *within(tile.core, core)] = plane
            for group in piece.samples(self.samples) if self.samples else ():
                first = moments + group.numbers.start - self.samples.start
                values[first : first + len(group.numbers), depth, *within(group.box, core)] = group.values
            return piece.counts

        counts = sum(self.each_piece(keep, models, image, resources), Counts())
        return Part(Block(self.planes, core), values, counts, models(self.channel).device)

    def each_piece[T](
        self, use: Callable[[int, Tile, Piece], T], models: Models, image: Image, resources: Resources
    ) -> list[T]:
        """Call `use` with each plane's place in `planes`, a tile and its result. A full device gets less."""
        model, tile, settings = self.plan.model(models, self.channel), self.tile, self.plan.settings
        if model.device != "cpu":
            tile = grown(tile, image.shape, _GPU_SIDES, model.manifest.geometry.stride)
        pattern = model.pattern_for(image.shape, settings.origin)
        windows = [
            Window(image.read(index, *tile.window), tile, *self.keys(image, index), image.saturation, pattern)
            for index in map(self.plan.source, self.planes)
        ]
        threads = self._threads(resources.threads) if model.device == "cpu" else 1
        try:
            pieces = denoise_windows(model, windows, settings, replace(resources, threads=threads))
            return [use(depth, tile, piece) for depth, piece in enumerate(pieces)]
        except MismatchError as error:
            raise MismatchError(f"{image.label}: {error}") from error
        except DeviceMemoryError:
            side = max(extent(tile.core)) // (2 if len(self.planes) == 1 else 1)
            if (side < MIN_TILE or model.manifest.kind == "kspace") and len(self.planes) == 1:
                raise

        def smaller(depth: int, tile: Tile) -> list[T]:
            task = replace(self, planes=self.planes[depth : depth + 1], tile=tile)
            return task.each_piece(lambda _, *found: use(depth, *found), models, image, resources)

        cut = [
            self.plan.tile_around(self.channel, one.core) for one in tiles(tile.core, image.shape, side, 0, 1)
        ]
        cut = cut if len(self.planes) == 1 else [self.tile]
        return [found for depth in range(len(self.planes)) for one in cut for found in smaller(depth, one)]

    def keys(self, image: Image, index: tuple[int, ...]) -> tuple[int, int]:
        """The number and the salt that a plane's latent noise depends on."""
        blend = self.plan.manifests[self.channel].blend
        number = int(np.ravel_multi_index(index, image.shape[:-2])) if index else 0
        return number, _salt(image, index) if self.samples or (blend and blend.plain) else 0

    def _threads(self, cores: int) -> int:
        """A core for each window is the most efficient, unless memory or the image holds too few windows."""
        window = prod(extent(self.tile.window))
        at_once = min(pools.BUDGET_BYTES // self.nbytes, 2 * prod(self.plan.layout.shape) // window - 1)
        return cores if window >= _WIDE_WINDOW and at_once < cores else 1


def block_tasks(plan: Plan, blocks: Iterable[Block], samples: range) -> Iterator[Denoise]:
    most = _GPU_TASK_PIXELS if plan.on_gpu else _CPU_TASK_PIXELS
    for block in blocks:
        for tile in plan.tiles(plan.channel(block.planes[0]), block.box):
            shared = len(block.planes) // (2 if plan.on_gpu else _FEW_TASKS)
            depth = max(1, min(most // prod(extent(tile.window)), shared))
            for start in range(0, len(block.planes), depth):
                yield Denoise(plan, block.planes[start : start + depth], tile, samples)


def _salt(image: Image, index: tuple[int, ...]) -> int:
    """A hash of a few parts of the plane, so that the samples of two files are independent."""
    digest = hashlib.blake2b(digest_size=8)
    for place in (0.2, 0.5, 0.8):
        starts = (int(place * max(0, length - _SALT_SIDE)) for length in image.shape[-2:])
        digest.update(image.read(index, *(slice(at, at + _SALT_SIDE) for at in starts)).tobytes())
    return int.from_bytes(digest.digest())
