"""The windows of one channel from which a general model learns what a file is like."""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.images import Image
from structnoise_infer.images.windows import places
from structnoise_infer.stats.periodograms import spans
from structnoise_infer.tiling import Box

WINDOWS = 96


@dataclass(frozen=True, eq=False)
class Window:
    """The pixels of `box` in the plane at `index`."""

    index: tuple[int, ...]
    box: Box
    values: Float32


def read_sample(image: Image, channel: int | None, most: int = WINDOWS) -> list[Window]:
    """Windows of one shape, spread over planes and positions."""
    chosen = places(image, channel, most, *map(spans, image.shape[-2:]))
    return [Window(index, box, image.read(index, *box)) for index, box in chosen]


def distinct(windows: list[Window]) -> list[Window]:
    """Copies of a frame say no more than the frame."""
    first: dict[bytes, Window] = {}
    for window in windows:
        first.setdefault(window.values.tobytes(), window)
    return list(first.values())


def stacked(windows: list[Window]) -> Float32:
    return np.array([window.values for window in windows], np.float32)
