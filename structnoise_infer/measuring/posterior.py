"""A scan that has passed its fit check, and whose samples are drawn on demand."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from structnoise_infer.engine.model import Model
from structnoise_infer.engine.planes import Piece, denoise_plane
from structnoise_infer.errors import UsageError
from structnoise_infer.images import Image, Request, from_array, open_images
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.tasks import CheckFit, Plan
from structnoise_infer.jobs.threads import Halt
from structnoise_infer.jobs.worker import Worker
from structnoise_infer.paths import PathLike
from structnoise_infer.settings import MAX_SAVED, Settings
from structnoise_infer.tiling import Box
from structnoise_infer.verdict import Verdict

Source: TypeAlias = PathLike | Request | ArrayLike
# With fewer, not even the lowest and the highest sample span a 90% interval.
LEAST_FOR_QUANTILES = 19


@dataclass(frozen=True)
class Posterior:
    """`models` and `verdicts` have an entry for each chosen channel."""

    image: Image
    settings: Settings
    models: dict[int, Model]
    verdicts: dict[int, Verdict]

    @classmethod
    def of(cls, job: Job, image: Image) -> "Posterior":
        with closing(Worker(job.models)) as worker:
            checked = CheckFit(Plan.of(job, image), job.allow_mismatch, job.darks).run(worker, image, Halt())
            models = {channel: worker.model(channel) for channel in checked.verdicts}
        models |= {channel: models[channel].adapted(one) for channel, one in checked.plan.adaptations.items()}
        return cls(image, job.settings, models, dict(checked.verdicts))

    def channel(self, index: tuple[int, ...]) -> int:
        return index[self.image.axes.index("C")] if "C" in self.image.axes else 0

    def pieces(self, index: tuple[int, ...], box: Box, numbers: range) -> Iterator[Piece]:
        """The result for `box` of one plane, with the samples that have these `numbers`."""
        settings, model = replace(self.settings, save_samples=len(numbers)), self.models[self.channel(index)]
        return denoise_plane(model, self.image, index, settings, box, first=numbers.start, alone=True)


def sampling_job(least: int, options: dict[str, Any]) -> Job:
    """A job that draws at least `least` samples."""
    job = Job(**options)
    if not job.has_variance:
        raise UsageError("a model that was trained on pairs has no posterior, so it gives no error bars.")
    if not least <= job.settings.draws <= MAX_SAVED:
        raise UsageError(
            f"error bars need from {least} to {MAX_SAVED} samples. Leave out --fast, or change --samples."
        )
    return job


@contextmanager
def opened(source: Source, axes: str | None) -> Iterator[list[Image]]:
    """The series of a file, or an array."""
    if isinstance(source, str | os.PathLike | Request):
        with open_images(source if isinstance(source, Request) else Path(source), axes=axes) as images:
            yield images
    else:
        yield [from_array(source, axes=axes)]
