"""The work that needs a model: the fit check of an image, and its blocks."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod

import numpy as np

from structnoise_infer.adaptive.adapting import adapt
from structnoise_infer.adaptive.calibration import Calibration
from structnoise_infer.arrays import Float32
from structnoise_infer.checks import Verdict, check_scan
from structnoise_infer.checks.scan import MAX_PIXELS
from structnoise_infer.engine.adaptation import Adaptation
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.planes import denoise_plane, pixel_bytes
from structnoise_infer.errors import MismatchError
from structnoise_infer.frozen.bundle import Bundle
from structnoise_infer.images import Image
from structnoise_infer.images.windows import SIDE
from structnoise_infer.jobs.job import Job, label
from structnoise_infer.jobs.remembering import Remembering
from structnoise_infer.jobs.threads import Halt
from structnoise_infer.jobs.worker import NETWORK_BYTES, Crew, Worker
from structnoise_infer.results.layout import Block, Layout
from structnoise_infer.results.rounding import mean_type
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import Box, extent, surround, within

# For each pixel of the fit check's sample.
_CHECK_BYTES = 100


@dataclass(frozen=True)
class Plan:
    """What every task of one image needs. `channels` are the input's, in the result's order.

    The fit check finds the `adaptations`, for the channels that a general model serves.
    """

    layout: Layout
    channels: tuple[int, ...]
    settings: Settings
    adaptations: Mapping[int, Adaptation] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, image: Image) -> "Plan":
        channels = tuple(job.bundles_for(image))
        shape = (len(channels) if a == "C" else n for a, n in zip(image.axes, image.shape, strict=True))
        return cls(
            Layout(
                image.axes,
                tuple(shape),
                job.settings.save_samples,
                job.has_variance,
                mean_type(image, job.settings),
            ),
            channels,
            job.settings,
        )

    def channel(self, block: Block) -> int:
        return self.channels[self.layout.channel(block.planes[0])]


@dataclass(frozen=True, eq=False)
class Computed:
    """A block as (images, planes, rows, columns), with its counts of pixels that were not denoised."""

    values: Float32
    missing: int
    outlying: int
    copied: int
    device: str


@dataclass(frozen=True)
class Compute:
    """Denoise one block."""

    plan: Plan
    block: Block

    @property
    def nbytes(self) -> int:
        # The values, and a copy on its way to a pipe or a file.
        return 2 * 4 * len(self.plan.layout.images) * self.block.pixels

    def run(self, worker: Worker, image: Image, halt: Halt) -> Computed:
        channel = self.plan.channel(self.block)
        model = worker.model(channel)
        if adaptation := self.plan.adaptations.get(channel):
            model = model.adapted(adaptation)
        return self.run_with(model, worker, image, halt)

    def run_with(self, model: Model, worker: Worker, image: Image, halt: Halt) -> Computed:
        layout, settings, block = self.plan.layout, self.plan.settings, self.block
        values = np.empty((len(layout.images), len(block.planes), *extent(block.box)), np.float32)
        boxes, geometry = list(layout.squares(block.box, settings.tile)), model.manifest.geometry
        window = surround(boxes[0], image.shape, geometry.halo, geometry.stride).window
        nbytes = pixel_bytes(model, settings) * prod(extent(window))
        nbytes += 4 * 4 * len(layout.images) * prod(extent(boxes[0]))
        alone = model.workers > max(1, NETWORK_BYTES // nbytes)

        def denoise(depth: int, box: Box) -> tuple[int, int, int]:
            places = zip(image.axes, block.planes[depth], strict=False)
            index = tuple(self.plan.channel(block) if axis == "C" else at for axis, at in places)
            missing = outlying = copied = 0
            for piece in denoise_plane(model, image, index, settings, box, alone=alone, poll=halt.check):
                target = values[:, depth, *within(piece.box, block.box)]
                target[0] = piece.estimate.mean
                if piece.estimate.variance is not None:
                    target[1] = piece.estimate.variance
                if piece.estimate.samples is not None:
                    target[2:] = piece.estimate.samples
                missing, outlying = missing + piece.missing, outlying + piece.outlying
                copied += piece.copied
            return missing, outlying, copied

        steps = [partial(denoise, depth, box) for depth in range(len(block.planes)) for box in boxes]
        counts = worker.spread(steps, nbytes)
        missing, outlying, copied = map(sum, zip(*counts, strict=True))
        return Computed(values, missing, outlying, copied, model.device)


def computing(
    crew: Crew, task: Compute, ready: Computed | None, image: Image, halt: Halt
) -> AbstractContextManager[Computed]:
    """Run `task`, unless the fit check has its result `ready`."""
    return nullcontext(ready) if ready else crew.running(task, image, halt)


@dataclass(frozen=True)
class Checked:
    """Each channel's verdict, and by their numbers the blocks that the check has computed on its way."""

    plan: Plan
    verdicts: Mapping[int, Verdict]
    ready: Mapping[int, Computed]

    def offset_removed(self, channel: int, bundle: Bundle) -> float:
        return (self.plan.adaptations.get(channel) or bundle.manifest).normalisation.removed


@dataclass(frozen=True)
class CheckFit:
    """Check each channel against its model. Raises if one fails, unless that is allowed."""

    plan: Plan
    allow_mismatch: bool
    calibration: Calibration | None

    @property
    def nbytes(self) -> int:
        return _CHECK_BYTES * min(4 * MAX_PIXELS, prod(self.plan.layout.shape))

    def run(self, worker: Worker, image: Image, halt: Halt) -> Checked:
        verdicts, adaptations = {}, {}
        ready: dict[int, Computed] = {}
        for index in self.plan.channels:
            where = label(image) + (f", channel {index}" if image.channels > 1 else "")
            model, settings, darks = worker.model(index), self.plan.settings, self.calibration
            try:
                if model.needs_adapting:
                    chosen = darks.for_channel(index, image, len(self.plan.channels)) if darks else None
                    adaptations[index] = adapt(model, image, index, settings, chosen)
                else:
                    model.pattern_for(image.shape, settings.origin)
            except MismatchError as error:
                raise MismatchError(f"{where}: {error}") from error
            if model.needs_adapting:
                verdict = adaptations[index].verdict
            else:
                verdict = self._compare(worker, image, index, ready, halt)
            if verdict.status == "failed" and not self.allow_mismatch:
                raise MismatchError(f"{where}: {verdict.message} --allow-mismatch gives a marked result.")
            verdicts[index] = verdict
        return Checked(replace(self.plan, adaptations=adaptations), verdicts, ready)

    def _compare(
        self, worker: Worker, image: Image, index: int, ready: dict[int, Computed], halt: Halt
    ) -> Verdict:
        layout, settings, model = self.plan.layout, self.plan.settings, Remembering(worker.model(index))
        # The check would encode every plane of such an image whole, which is all that --fast does.
        if settings.fast and max(layout.shape[-2:]) <= SIDE and prod(layout.shape) <= MAX_PIXELS:
            for number, block in enumerate(layout.blocks(settings.tile)):
                if self.plan.channel(block) == index:
                    ready[number] = Compute(self.plan, block).run_with(model, worker, image, halt)
        model.start_recalling()
        return check_scan(model, image, channel=index if "C" in image.axes else None, origin=settings.origin)
