"""Dark frames, as a general model takes them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from structnoise_infer.adaptive.pattern import FrameMean
from structnoise_infer.adaptive.sample import Window, read_sample, stacked
from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.images import Image, Request, from_array, open_images
from structnoise_infer.images.formats import format_of
from structnoise_infer.images.guard import guarded
from structnoise_infer.images.windows import plane_indices
from structnoise_infer.paths import PathLike

_MOST_FRAMES = 256


@dataclass(frozen=True)
class Darks:
    """One channel. `mean` is None for frames that are too large to hold."""

    source: str
    windows: list[Window]
    saturation: float | None
    mean: FrameMean | None

    def unusable(self) -> InputError:
        return InputError(f"{self.source}: these frames are constant or too small to show any noise.")


@dataclass(frozen=True)
class Calibration:
    """`readings` holds the channels as the file labels them, and then as the scan's `--axes` would.

    `sha256` covers the pixels that are used.
    """

    source: str
    readings: tuple[tuple[Darks, ...], ...]
    sha256: str

    @classmethod
    def read(
        cls, darks: PathLike | Array, axes: str | None = None, dataset: str | None = None
    ) -> Calibration:
        """In a file of named arrays, they are a tomography scan's own darks, or else `dataset`."""
        source = (
            str(Path(darks).absolute()) if isinstance(darks, str | os.PathLike) else "the calibration array"
        )
        with _opened(darks, None, dataset) as image:
            readings = [_channels(image, source)]
        # Darks that are stored like the scan lack the same labels. They may have one more axis, for frames.
        axes = (axes or "").upper()
        for relabelled in (axes, "TZ"["T" in axes] + axes) if "C" in axes else ():
            with suppress(InputError, UsageError), _opened(darks, relabelled, dataset) as image:
                readings.append(_channels(image, source))
        digest = hashlib.sha256()
        for channel in readings[0]:
            digest.update(stacked(channel.windows).data)
            digest.update(channel.mean.frame.data if channel.mean else b"")
        return cls(source, tuple(readings), digest.hexdigest())

    def for_channel(self, channel: int, image: Image, chosen: int) -> Darks:
        """`chosen` counts the image's channels that are denoised."""
        for channels in self.readings:
            if len(channels) == image.channels:
                return channels[channel]
        if len(self.readings[0]) == chosen == 1:
            return self.readings[0][0]
        raise InputError(
            f"{self.source}: has {len(self.readings[0])} channels, and {image.path or 'the array'} has "
            f"{image.channels}. Give darks of every channel, or choose the one that they show with --channel."
        )


@contextmanager
def _opened(darks: PathLike | Array, axes: str | None, dataset: str | None) -> Iterator[Image]:
    if isinstance(darks, str | os.PathLike):
        with guarded(path := Path(darks)):
            named = format_of(path).has_datasets
        with open_images(Request(path, axes, dataset if named else None, frames="darks")) as images:
            yield images[0]
    else:
        yield from_array(darks, axes=axes)


def _channels(image: Image, source: str) -> tuple[Darks, ...]:
    return tuple(
        Darks(
            source,
            read_sample(image, channel),
            image.saturation,
            FrameMean.of(image, plane_indices(image, channel, _MOST_FRAMES)),
        )
        for channel in range(image.channels)
    )
