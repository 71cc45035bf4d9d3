"""A fixed pattern that is found from the stack itself, with no darks.

In the mean of many planes, the noise that changes has faded and a moving specimen is blurred. What the
general model removes from that mean is the pattern, so whatever it would keep in any image stays here too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from structnoise_infer.adaptive.pattern import FrameMean, differences, share_of
from structnoise_infer.adaptive.sample import Window, stacked
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.moments import Estimate
from structnoise_infer.engine.screening import Screen
from structnoise_infer.images import Image
from structnoise_infer.images.windows import MIN_SIDE, places, spread, stack_axes

_LEAST_PLANES, _MOST_PLANES, _MOST_FRAME_PIXELS = 8, 64, 2**24
_PAIRS, _CELL = 12, 4
# Shares of the power that repeats in a distant plane: of the columns', the rows' and the pixels' offsets.
_REPEATED = (0.3, 0.3, 0.12)
_MOVED, _WORTHWHILE = 1.5, 0.1


@dataclass(frozen=True, eq=False)
class StackPattern:
    """`variance` is the mean squared error of the `offsets`, which every plane then shares."""

    offsets: Float32
    variance: float


def may_show_pattern(shape: tuple[int, ...], axes: str) -> bool:
    planes = [length for axis, length in zip(axes[:-2], shape, strict=False) if axis != "C"]
    frame = shape[-2:]
    return (
        max(planes, default=0) >= _LEAST_PLANES
        and min(frame) >= MIN_SIDE
        and prod(frame) <= _MOST_FRAME_PIXELS
    )


def find_stack_pattern(
    image: Image,
    channel: int,
    windows: list[Window],
    screen: Screen,
    denoise: Callable[[Float32], Estimate | None],
) -> StackPattern | None:
    """None unless fine detail stays in place while coarser detail moves. `windows` are screened."""
    if not may_show_pattern(image.shape, image.axes) or screen.counts:
        return None
    axis = max(stack_axes(image), key=image.shape.__getitem__)
    length, chosen = image.shape[axis], [windows[n] for n in spread(len(windows), _PAIRS)]

    def distant(window: Window) -> Float32:
        index = list(window.index)
        index[axis] = (index[axis] + length // 2) % length
        return screen.apply(image.read(tuple(index), *window.box)).values

    first = stacked(chosen).astype(float)
    change = first - [distant(window) for window in chosen]
    first[np.isnan(change)] = np.nan
    shares = map(share_of, differences(first), differences(first - change), strict=True)
    noise = _white_power(change) / 2
    if not any(np.greater(list(shares), _REPEATED)) or not _has_moved(change, noise):
        return None

    mean = FrameMean.of(
        image, [index for index, _ in places(image, channel, _MOST_PLANES, [slice(None)], [slice(None)])]
    )
    if mean is None or (found := denoise(mean.frame)) is None or found.variance is None:
        return None
    offsets = np.nan_to_num(mean.frame - found.mean)
    if offsets.var(dtype=float) < noise * (_WORTHWHILE + 1 / mean.count):
        return None
    # Saturated pixels have a large variance, and no offset.
    return StackPattern(offsets, float(found.variance.mean(dtype=float, where=offsets != 0)))


def _white_power(planes: Array) -> float:
    """The variance of white noise with as much of the finest detail. No offset of a line adds to it."""
    finest = np.diff(np.diff(planes, axis=1), axis=2)
    return float(np.nansum(finest**2) / max(1, np.isfinite(finest).sum()) / 4)


def _has_moved(change: Array, noise: float) -> bool:
    count, rows, columns = len(change), *(side // _CELL for side in change.shape[1:])
    cells = change[:, : rows * _CELL, : columns * _CELL].reshape(count, rows, _CELL, columns, _CELL)
    return _CELL**2 * _white_power(cells.mean((2, 4))) > _MOVED * 2 * noise > 0
