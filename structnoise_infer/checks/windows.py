"""A bounded, evenly spread and repeatable choice of windows from images of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.images import Image
from structnoise_infer.model import Model

SIDE = 128
MIN_SIDE, MIN_PIXELS = 16, 512
TOO_FEW = f"too few usable pixels (it takes {MIN_PIXELS}, in frames of at least {MIN_SIDE}×{MIN_SIDE})"
_GOLDEN = 0.6180339887


@dataclass(frozen=True)
class Window:
    """`values` are (input - offset - pattern) / scale, so that a dark has mean 0 and sd 1.

    They lie in the frame numbered `frame`, at `corner`. Where `flat`, the input is one value throughout.
    """

    values: Float32
    saturated: Array
    flat: bool
    frame: int
    corner: tuple[int, int]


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
            saturated = raw >= (np.inf if image.saturation is None else image.saturation)
            values = model.standardise(raw, pattern, box) + np.float32(norm.level / norm.scale)
            values[np.isinf(values)] = np.nan
            frame = frames.setdefault((number, index), len(frames))
            windows.append(Window(values, saturated, is_flat(raw), frame, (box[0].start, box[1].start)))
    return windows


def spread(total: int, count: int) -> list[int]:
    """At most `count` numbers below `total`, each the middle of an equal share."""
    count = min(count, total)
    return [(2 * n + 1) * total // (2 * count) for n in range(count)]


def plane_indices(image: Image, channel: int | None, most: int) -> list[tuple[int, ...]]:
    """The first planes of a channel, which an image that has several must be given."""
    require_channel(image, channel)
    lengths = _lengths(image, channel)
    return [_index(image, channel, lengths, number) for number in range(min(most, prod(lengths)))]


def require_channel(image: Image, channel: int | None) -> None:
    if channel is None and (count := image.channels) > 1:
        raise InputError(
            f"{image.path or 'the array'}: it has {count} channels, and a model describes one detector. "
            f"Choose one with --channel, from 0 to {count - 1}."
        )


def _lengths(image: Image, channel: int | None) -> list[int]:
    """Of the leading axes, within one channel."""
    if not 0 <= (channel or 0) < image.channels:
        raise UsageError(
            f"{image.path or 'the array'}: there is no channel {channel}; "
            f"choose from 0 to {image.channels - 1}."
        )
    return [1 if axis == "C" else length for axis, length in zip(image.axes[:-2], image.shape, strict=False)]


def _index(image: Image, channel: int | None, lengths: Sequence[int], number: int) -> tuple[int, ...]:
    plane = np.unravel_index(number, lengths) if lengths else ()
    return tuple(
        (channel or 0) if axis == "C" else int(at) for axis, at in zip(image.axes[:-2], plane, strict=True)
    )


def _cells(length: int) -> list[slice]:
    parts = -(-length // SIDE)
    return [slice(at * length // parts, (at + 1) * length // parts) for at in range(parts)]


def places(
    image: Image, channel: int | None, count: int, rows: Sequence[slice], columns: Sequence[slice]
) -> list[tuple[tuple[int, ...], tuple[slice, slice]]]:
    """Planes and boxes of the grid `rows` × `columns`, over as many planes as `count` allows."""
    lengths = _lengths(image, channel)
    planes, cells = prod(lengths), len(rows) * len(columns)
    # Golden-ratio steps scatter the cells, where equal shares could put them all in one column.
    step = next(n for n in range(round(_GOLDEN * cells), 2 * cells + 1) if gcd(n, cells) == 1)
    found = []
    for n, chosen in enumerate(spread(planes * cells, count)):
        index = _index(image, channel, lengths, chosen // cells)
        row, column = divmod((cells // 2 + n * step) % cells, len(columns))
        found.append((index, (rows[row], columns[column])))
    return found


def is_flat(raw: Float32) -> bool:
    """Stray pixels, up to one in a hundred, do not count."""
    present = np.sort(raw[np.isfinite(raw)])
    stray = round(0.005 * (present.size - 1))
    return present.size > 1 and bool(present[stray] == present[-1 - stray])
