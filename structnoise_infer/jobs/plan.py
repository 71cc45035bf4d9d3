"""How one image is cut into work."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import isqrt, prod

from structnoise_infer.engine.adaptation import Adaptation
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.moments import GROUP
from structnoise_infer.engine.sampling import GROUP_SIDE
from structnoise_infer.frozen.manifest import Manifest
from structnoise_infer.images import Image
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.pool import Models
from structnoise_infer.neighbours.merger import Context
from structnoise_infer.results.layout import Block, Layout
from structnoise_infer.results.rounding import mean_type
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import Box, Tile, extent, fitted_tiles, surround, whole
from structnoise_infer.verdict import Verdict

_WINDOW_BYTES, _MAX_KEPT_PIXELS, _MAX_HELD_PIXELS = 10**9, 2**25, 3 * 2**19
# For each pixel: of a window while it is sampled, and of a window on the host while a GPU computes it.
_SAMPLING_BYTES, _HOST_BYTES = 40, 40


@dataclass(frozen=True)
class Plan:
    """What every task of one image needs. `manifests` has the input's chosen channels, in the result's order.

    The fit check adds their `verdicts`, and the `adaptations` of those that a general model serves,
    and the `contexts` of those whose neighbouring planes help.
    Planes are indexed as in the result, which differs from the input where channels are left out.
    """

    layout: Layout
    settings: Settings
    manifests: Mapping[int, Manifest]
    on_gpu: bool
    verdicts: Mapping[int, Verdict] = field(default_factory=dict)
    adaptations: Mapping[int, Adaptation] = field(default_factory=dict)
    contexts: Mapping[int, Context] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, image: Image) -> Plan:
        manifests = {channel: bundle.manifest for channel, bundle in job.bundles_for(image).items()}
        shape = tuple(len(manifests) if a == "C" else n for a, n in zip(image.axes, image.shape, strict=True))
        saved, dtype = job.settings.save_samples, mean_type(image, job.settings)
        on_gpu = job.devices.isdisjoint({"cpu", "auto"})
        # With no darks to lie in, an origin would only misplace the pattern of the scan's own stack.
        placed = job.darks or not all(one.general for one in manifests.values())
        settings = job.settings if placed else replace(job.settings, origin=None)
        return cls(Layout(image.axes, shape, saved, job.has_variance, dtype), settings, manifests, on_gpu)

    def channel(self, plane: tuple[int, ...]) -> int:
        """The input's channel."""
        return list(self.manifests)[self.layout.channel(plane)]

    def source(self, plane: tuple[int, ...]) -> tuple[int, ...]:
        """The plane's index in the input."""
        places = zip(self.layout.axes, plane, strict=False)
        return tuple(self.channel(plane) if axis == "C" else at for axis, at in places)

    def model(self, models: Models, channel: int) -> Model:
        found = self.adaptations.get(channel)
        return models(channel).adapted(found) if found else models(channel)

    def offset_removed(self, channel: int) -> float:
        return (self.adaptations.get(channel) or self.manifests[channel]).normalisation.removed

    @property
    def block_side(self) -> int:
        """Twice the tile where that must be cut anyway, since a larger block wastes less on halos."""
        side = self.settings.tile
        windows = (
            self._pixel_bytes(n) * (side + one.geometry.halo) ** 2 for n, one in self.manifests.items()
        )
        return 2 * side if side == Settings.tile and max(windows) > _WINDOW_BYTES else side

    def blocks(self) -> Iterator[Block]:
        return self.swept(self.layout.blocks(self.block_side))

    def swept(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The same pixels. With context they go a square at a time along its axis, so that little is held."""
        if not self.contexts:
            return iter(blocks)
        cut = (Block(block.planes, box) for block in blocks for box in self.squares(block.box))
        return iter(sorted(cut, key=lambda block: self.sweep_order(block.planes[0], block.box)))

    def squares(self, box: Box) -> Iterator[Box]:
        """Parts of a block that are small enough to be held for all planes of a neighbourhood."""
        if not self.contexts or prod(extent(box)) <= _MAX_HELD_PIXELS:
            return iter([box])
        return self.layout.squares(box, self.layout.side)

    def sweep_order(self, plane: tuple[int, ...], box: Box) -> tuple[int, ...]:
        context = self.contexts.get(self.channel(plane))
        axis = self.layout.axes.index(context.axis) if context else len(plane) - 1
        others = (*plane[:axis], *plane[axis + 1 :])
        return self.channel(plane), *others, box[0].start, box[1].start, plane[axis]

    def tiles(self, channel: int, box: Box) -> list[Tile]:
        """They cover `box` of a plane, with windows that fit the memory."""
        manifest, settings, shape = self.manifests[channel], self.settings, self.layout.shape
        if manifest.kind == "kspace":
            return [Tile(box, whole(shape))]
        size = min(settings.tile, isqrt(_MAX_KEPT_PIXELS // max(1, settings.save_samples)))
        # A larger tile than the default allows more memory.
        most = int(_WINDOW_BYTES * max(1, settings.tile / Settings.tile) ** 2) // self._pixel_bytes(channel)
        return fitted_tiles(box, shape, size, manifest.geometry.halo, manifest.geometry.stride, most)

    def tile_around(self, channel: int, core: Box) -> Tile:
        geometry = self.manifests[channel].geometry
        return surround(core, self.layout.shape, geometry.halo, geometry.stride)

    def nbytes(self, channel: int, tile: Tile, planes: int, samples: bool) -> int:
        """About the memory that it takes to denoise a tile in so many planes, and perhaps to draw samples."""
        window, core = prod(extent(tile.window)), prod(extent(tile.core))
        group = samples * 3 * 4 * GROUP * (core if self.on_gpu else min(core, GROUP_SIDE**2))
        batch = min(planes, self.manifests[channel].inputs.batch)
        kept = planes * 4 * (3 * window + len(self.layout.images) * core)
        return self._pixel_bytes(channel) * batch * window + group + kept

    def _pixel_bytes(self, channel: int) -> int:
        network = self.manifests[channel].geometry.pixel_bytes
        return _HOST_BYTES if self.on_gpu else network + (0 if self.settings.fast else _SAMPLING_BYTES)
