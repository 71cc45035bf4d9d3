"""The windows that a check reads, in units of the model's noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.model import Model
from structnoise_infer.images import Image
from structnoise_infer.images.windows import SIDE, is_flat, places, saturated, spread


@dataclass(frozen=True)
class Window:
    """`values` are (input - offset - pattern) / scale, so that a dark has mean 0 and sd 1.

    They lie in the frame numbered `frame`, at `corner`. Where `flat`, the input is one value throughout.
    `seen` is the same window exactly as the engine standardises it, unless `values` were changed.
    """

    values: Float32
    saturated: Array
    flat: bool
    frame: int
    corner: tuple[int, int]
    seen: Float32 | None = None


def read_windows(
    model: Model,
    images: Sequence[Image],
    *,
    pixels: int,
    most: int,
    channel: int | None = None,
    origin: tuple[int, int] | None = None,
) -> list[Window]:
    """At most `most` windows that hold about `pixels` in all, with an equal share for each image."""
    norm = model.manifest.normalisation
    area = max(min(SIDE, image.shape[-2]) * min(SIDE, image.shape[-1]) for image in images)
    wanted = max(1, min(most, pixels // area))
    images = [images[n] for n in spread(len(images), wanted)]
    windows: list[Window] = []
    frames: dict[tuple[int, tuple[int, ...]], int] = {}
    for number, image in enumerate(images):
        pattern = model.pattern_for(image.shape, origin)
        share = (wanted - len(windows)) // (len(images) - number)
        for index, box in places(image, channel, share, *map(_cells, image.shape[-2:])):
            raw = image.read(index, *box)
            seen = model.standardise(raw, pattern, box)
            seen[np.isinf(seen)] = np.nan
            values = seen + np.float32(norm.level / norm.scale)
            frame = frames.setdefault((number, index), len(frames))
            corner = box[0].start, box[1].start
            windows.append(
                Window(values, saturated(raw, image.saturation), is_flat(raw), frame, corner, seen)
            )
    return windows


def _cells(length: int) -> list[slice]:
    parts = -(-length // SIDE)
    return [slice(at * length // parts, (at + 1) * length // parts) for at in range(parts)]
