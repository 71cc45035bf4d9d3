"""A bounded, evenly spread and repeatable choice of windows from images of any size."""

from collections.abc import Sequence
from math import gcd, prod

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.images.image import Image

SIDE = 128
MIN_SIDE, MIN_PIXELS = 16, 512
TOO_FEW = f"too few usable pixels (it takes {MIN_PIXELS}, in frames of at least {MIN_SIDE}×{MIN_SIDE})"
_GOLDEN = 0.6180339887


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


def saturated(raw: Float32, saturation: float | None) -> Array:
    """Where pixels have reached an image's `saturation`."""
    return np.zeros(raw.shape, bool) if saturation is None else raw >= saturation


def stack_axes(image: Image) -> list[int]:
    """The leading axes along which a plane has neighbours of its own channel."""
    return [n for n, axis in enumerate(image.axes[:-2]) if axis != "C" and image.shape[n] > 1]


def next_plane(image: Image, index: tuple[int, ...], axis: int, step: int = 1) -> tuple[int, ...]:
    """The plane one `step` on along `axis`, or at the stack's end the one on the other side."""
    step = step if 0 <= index[axis] + step < image.shape[axis] else -step
    return (*index[:axis], index[axis] + step, *index[axis + 1 :])
