"""The two tasks for a channel with context: denoise planes alone, and merge each with its neighbours."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.denoising import Counts, Piece
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.moments import GROUP
from structnoise_infer.engine.resources import Resources
from structnoise_infer.engine.sampling import Samples
from structnoise_infer.errors import ModelError
from structnoise_infer.images import Image
from structnoise_infer.jobs.pool import Models
from structnoise_infer.jobs.tasks import Denoise
from structnoise_infer.neighbours.merger import FILE, HALO, STRIDE, merge, merger_input, with_residual
from structnoise_infer.neighbours.samples import WIDTHS, draw_weights, lasting_errors, wide_grain
from structnoise_infer.tiling import Box, Tile, extent, fitted_tiles, round_up, surround, within

type Plane = tuple[int, ...]
# The merger takes pieces of at most this side, and so many bytes for each pixel and each plane that it sees.
_PIECE, _MERGER_BYTES = 544, 70
_MAPS = 3 + len(WIDTHS)


@dataclass(frozen=True, eq=False)
class Alone:
    """`box` of one plane, denoised alone: the merger's input, and the pixels that it must leave as they are.

    `kept` has the mean and the variance of those, in the input's units.
    """

    box: Box
    values: Float32
    kept: Float32

    @property
    def skipped(self) -> Array:
        return np.asarray(self.values[1] == 0)


@dataclass(frozen=True)
class DenoiseAlone:
    """The first stage for some planes of a task's tile, over the core and the merger's halo."""

    task: Denoise

    @classmethod
    def of(cls, task: Denoise, planes: tuple[Plane, ...]) -> DenoiseAlone:
        geometry, shape = task.plan.manifests[task.channel].geometry, task.plan.layout.shape
        # The merger's halo counts for little at its far edge, so the two halos can overlap.
        halo = max(geometry.halo, geometry.halo // 2 + HALO + STRIDE)
        window = surround(task.tile.core, shape, halo, geometry.stride).window
        area = surround(task.tile.core, shape, HALO, STRIDE).window
        return cls(Denoise(task.plan, planes, Tile(area, window), range(0)))

    @property
    def nbytes(self) -> int:
        return self.task.nbytes

    def run(self, models: Models, image: Image, resources: Resources) -> list[Alone]:
        task, area = self.task, self.task.tile.core
        model = task.plan.model(models, task.channel)
        pattern = model.pattern_for(image.shape, task.plan.settings.origin)
        maps = np.empty((len(task.planes), 3, *extent(area)), np.float32)

        def keep(depth: int, tile: Tile, piece: Piece) -> None:
            raw = image.read(task.plan.source(task.planes[depth]), *tile.core)
            maps[depth, :, *within(tile.core, area)] = with_residual(model, piece, raw, pattern, tile.core)

        task.each_piece(keep, models, image, resources)
        scale = model.manifest.normalisation.scale
        inputs = [merger_input(one, scale, task.plan.contexts[task.channel].noise) for one in maps]
        return [Alone(area, one, whole[:2, one[1] == 0]) for one, whole in zip(inputs, maps, strict=True)]


def neighbourhood(task: Denoise, plane: Plane) -> list[Plane | None]:
    """The plane, then those before and after it at each distance. None lies beyond the stack's end."""
    context, layout = task.plan.contexts[task.channel], task.plan.layout
    axis = layout.axes.index(context.axis)
    at, length = plane[axis], layout.shape[axis]
    distances = range(1, min(context.planes, max(at, length - 1 - at)) + 1)
    places = [at, *(at + sign * distance for distance in distances for sign in (-1, 1))]
    return [(*plane[:axis], n, *plane[axis + 1 :]) if 0 <= n < length else None for n in places]


@dataclass(frozen=True)
class Merge(Denoise):
    """It gives what a `Denoise` does, from the first stage of each plane's neighbourhood."""

    alone: Mapping[Plane, Alone]

    @property
    def nbytes(self) -> int:
        core, seen = prod(extent(self.tile.core)), 1 + 2 * self.plan.contexts[self.channel].planes
        merging = _MERGER_BYTES * seen * min(2 * core, (_PIECE + 2 * HALO) ** 2) + 8 * _MAPS * core
        inputs = sum(one.values.nbytes for one in self.alone.values())
        return inputs + 8 * len(self.planes) * core + max(merging, super().nbytes if self.samples else 0)

    @property
    def _scale(self) -> float:
        return (
            self.plan.adaptations.get(self.channel) or self.plan.manifests[self.channel]
        ).normalisation.scale

    def each_piece[T](
        self, use: Callable[[int, Tile, Piece], T], models: Models, image: Image, resources: Resources
    ) -> list[T]:
        model, found = self.plan.model(models, self.channel), []
        for depth, plane in enumerate(self.planes):
            maps = self._merged(model, plane, resources)

            def finish(
                _: int, tile: Tile, drawn: Piece | None, depth: int = depth, maps: Float32 = maps
            ) -> T:
                return use(depth, tile, self._piece(image, self.planes[depth], tile.core, maps, drawn))

            if self.samples:
                # Holding the encoder's outputs since the first stage would take ten times the memory.
                plan = replace(self.plan, settings=replace(self.plan.settings, samples=1, save_samples=0))
                found += _Draw(plan, (plane,), self.tile, self.samples).each_piece(
                    finish, models, image, resources
                )
            else:
                found.append(finish(0, self.tile, None))
        return found

    def _merged(self, model: Model, plane: Plane, resources: Resources) -> Float32:
        """For the tile's core: the mean and the variance in the input's units, and the variance's shares."""
        own, core = self.alone[plane], self.tile.core
        others = [self.alone[one].values if one else None for one in neighbourhood(self, plane)[1:]]
        noise = self.plan.contexts[self.channel].noise
        pairs = list(zip(others[::2], others[1::2], strict=True))
        maps = np.empty((_MAPS, *extent(own.box)), np.float32)
        for piece in fitted_tiles(core, self.plan.layout.shape, _PIECE, HALO, STRIDE):
            resources.check()
            found = merge(model.graph_from(FILE), own.values, pairs, within(piece.window, own.box), noise)
            maps[:, *within(piece.core, own.box)] = found[:, *piece.inner]
        inner, scale = maps[:, *within(core, own.box)], np.float32(self._scale)
        if (found_for := self.plan.adaptations.get(self.channel)) and (share := found_for.pattern_share):
            # No neighbour mends the error of a pattern that was taken from them all.
            parts = inner[2:] * inner[1] * np.float32(1 - share)
            parts[-1] += np.float32(share) * own.values[1, *within(core, own.box)]
            inner[1] = parts.sum(0)
            np.divide(parts, inner[1], out=inner[2:], where=inner[1] > 0)
        inner[0] *= scale
        inner[1] *= scale**2
        if not np.isfinite(inner).all():
            raise ModelError(f"{FILE}: the merger gave non-finite values on {model.device}. Try --context 0.")
        maps[:2, own.skipped] = own.kept
        return inner

    def _piece(self, image: Image, plane: Plane, box: Box, maps: Float32, drawn: Piece | None) -> Piece:
        """`drawn` is the same box denoised alone, whose samples give the errors their shape."""
        mean, variance = maps[:2, *within(box, self.tile.core)]
        skipped = self.alone[plane].skipped[within(box, self.alone[plane].box)]
        missing, copied = int(np.isnan(mean).sum()), int((variance == 0).sum())

        def samples(wanted: range) -> Iterator[Samples]:
            assert drawn is not None and drawn.variance is not None
            grain_sd = np.float32(self.plan.contexts[self.channel].noise.grain_sd * self._scale)
            source, axis = self.plan.source(plane), image.axes.index(self.plan.contexts[self.channel].axis)
            key = (
                self.plan.settings.seed,
                *_Draw(self.plan, self.planes, self.tile, self.samples).keys(image, source),
            )
            for group in drawn.samples(range(wanted.start // GROUP * GROUP, round_up(wanted.stop, GROUP))):
                first, part = group.numbers.start, maps[:, *within(group.box, self.tile.core)]
                numbers = range(max(first, wanted.start), min(first + GROUP, wanted.stop))
                weights = draw_weights((*key, first), source[axis], GROUP)
                errors = lasting_errors(group.values, weights[:, np.subtract(numbers, first)], part[2:])
                errors *= np.sqrt(part[1])
                # The draws hold the share of wide regions' grain that the variance has kept.
                before = drawn.variance[within(group.box, box)]
                wide = grain_sd * np.sqrt(1 - np.fmin(1, part[1] / np.where(before > 0, before, np.nan)))
                for number, error in zip(numbers, errors, strict=True):
                    error += part[0] + wide * wide_grain((*key, number, source[axis]), group.box)
                yield Samples(numbers, group.box, errors)

        counts = Counts(missing, int(skipped.sum()) - missing - copied, copied)
        return Piece(mean, variance, counts, samples, skipped)


@dataclass(frozen=True)
class _Draw(Denoise):
    """All planes of a stack draw with the latent noise of its first one."""

    def keys(self, image: Image, index: Plane) -> tuple[int, int]:
        axis = image.axes.index(self.plan.contexts[self.channel].axis)
        return super().keys(image, (*index[:axis], 0, *index[axis + 1 :]))
