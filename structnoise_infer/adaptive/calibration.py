"""Dark frames that are given to the general model, as measured noise."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from structnoise_infer.adaptive.adapting import Sample
from structnoise_infer.arrays import Array
from structnoise_infer.checks.windows import MIN_PIXELS
from structnoise_infer.errors import InputError
from structnoise_infer.images import Image, from_array, open_images
from structnoise_infer.paths import PathLike


@dataclass(frozen=True)
class Calibration:
    """A sample of each channel. `sha256` covers the pixels that are used."""

    source: str
    channels: tuple[Sample, ...]
    sha256: str

    @classmethod
    def read(cls, darks: PathLike | Array) -> "Calibration":
        if not isinstance(darks, str | os.PathLike):
            return cls._of(from_array(darks), "the calibration array")
        with open_images(Path(darks)) as images:
            return cls._of(images[0], str(Path(darks).absolute()))

    def for_channel(self, channel: int, image: Image, chosen: int) -> Sample:
        """`chosen` counts the image's channels that are denoised."""
        if len(self.channels) == image.channels:
            return self.channels[channel]
        if len(self.channels) == chosen == 1:
            return self.channels[0]
        raise InputError(
            f"{self.source}: has {len(self.channels)} channels, and {image.path or 'the array'} has "
            f"{image.channels}. Give darks of every channel, or choose the one that they show with --channel."
        )

    @classmethod
    def _of(cls, image: Image, source: str) -> "Calibration":
        channels = tuple(Sample.of(image, channel) for channel in range(image.channels))
        digest = hashlib.sha256()
        for sample in channels:
            if np.isfinite(sample.windows).sum() < MIN_PIXELS:
                raise InputError(f"{source}: these frames are constant or too small to show any noise.")
            digest.update(np.array(sample.windows).data)
        return cls(source, channels, digest.hexdigest())
