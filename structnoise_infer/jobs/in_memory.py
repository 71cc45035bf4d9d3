"""Denoise an array."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structnoise_infer.arrays import Float32
from structnoise_infer.checks.verdict import Verdict, worst
from structnoise_infer.images import from_array
from structnoise_infer.jobs.job import Job, ModelChoice
from structnoise_infer.planes import denoise_plane
from structnoise_infer.results.layout import Layout
from structnoise_infer.settings import Settings


@dataclass(frozen=True, eq=False)
class Denoised:
    """`mean` and `variance` have the input's shape and axis order; `samples` has one more axis in front.

    `verdicts` and `offsets` (the detector offset that was removed) have an entry for each channel.
    """

    mean: Float32
    variance: Float32
    samples: Float32 | None
    verdicts: tuple[Verdict, ...]
    offsets: tuple[float, ...]
    missing_pixels: int
    outlying_pixels: int
    device: str

    @property
    def verdict(self) -> Verdict:
        """The worst among the channels."""
        return worst(self.verdicts)


def denoise(
    array: ArrayLike,
    *,
    model: ModelChoice = None,
    settings: Settings | None = None,
    axes: str | None = None,
    channel_models: Mapping[int, ModelChoice] | None = None,
    allow_mismatch: bool = False,
    device: str = "auto",
    threads: int = 0,
) -> Denoised:
    """The posterior mean of `array`, in its units less the detector offset, and the variance.

    Without `axes`, 2 to 5 dimensions are YX, ZYX, TZYX and TCZYX, and a last axis of 3 or 4 is colour.
    Every channel is denoised: with its entry in `channel_models`, or else with `model`.
    Raises MismatchError if the data does not fit the model, unless `allow_mismatch` is set.
    """
    image = from_array(array, axes=axes)
    job = Job(
        model=model,
        settings=settings or Settings(),
        channels={**dict.fromkeys(range(image.channels)), **(channel_models or {})},
        allow_mismatch=allow_mismatch,
        device=device,
        threads=threads,
    )
    verdicts, models = job.check_fit(image), job.models_for(image)
    layout = Layout(image.axes, image.shape, job.settings.save_samples)
    mean, variance = np.empty(image.shape, np.float32), np.empty(image.shape, np.float32)
    samples = np.empty((layout.saved_samples, *image.shape), np.float32)
    missing = outlying = 0
    for plane in np.ndindex(image.shape[:-2]):
        for piece in denoise_plane(models[layout.channel(plane)], image, plane, job.settings):
            mean[plane][piece.box], variance[plane][piece.box] = piece.estimate.mean, piece.estimate.variance
            if piece.estimate.samples is not None:
                samples[:, *plane, *piece.box] = piece.estimate.samples
            missing, outlying = missing + piece.missing, outlying + piece.outlying
    return Denoised(
        image.restore_order(mean),
        image.restore_order(variance),
        image.restore_order(samples) if layout.saved_samples else None,
        tuple(verdicts.values()),
        tuple(used.manifest.normalisation.removed for used in models.values()),
        missing,
        outlying,
        device=", ".join(dict.fromkeys(used.device for used in models.values())),
    )
