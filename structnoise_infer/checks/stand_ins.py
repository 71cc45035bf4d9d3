"""For a model that saw no darks: derive noise from the frames to check, as its training did."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.checks.windows import Window
from structnoise_infer.errors import InputError
from structnoise_infer.frozen.manifest import Lines, Normalisation
from structnoise_infer.images import Image, Request, open_images
from structnoise_infer.images.windows import MIN_SIDE, plane_indices, saturated
from structnoise_infer.stats.derived import LEAST_WHITE, Derived
from structnoise_infer.stats.lines import noise_from_lines
from structnoise_infer.stats.repeats import noise_from_repeats

_MOST_REPEATS, _REPEAT_SIDE = 32, 512


def from_lines(norm: Normalisation, lines: Lines, windows: Sequence[Window]) -> list[Window]:
    planes = [
        np.where(window.saturated, np.nan, window.values.astype(np.float64) * norm.scale + norm.offset)
        for window in windows
        if min(window.values.shape) >= MIN_SIDE
    ]
    derived = noise_from_lines(planes, lines)
    # Constant frames fail as they are.
    return [window for window in windows if window.flat] if derived is None else _windows(norm, derived)


def from_repeats(norm: Normalisation, planes: Sequence[Float32], pixels: int) -> list[Window]:
    if any(min(plane.shape) < MIN_SIDE for plane in planes):
        return []
    derived = noise_from_repeats(planes)
    count = max(1, pixels // derived.noise[0].size)
    chosen = np.sort(np.random.default_rng(0).permutation(len(derived.noise))[:count])
    return _windows(norm, Derived(derived.noise[chosen], derived.levels[chosen]))


def read_repeats(images: Sequence[Image], channel: int | None, most: int = _MOST_REPEATS) -> list[Float32]:
    """The middle of the first planes, with NaN where they are saturated."""
    planes = []
    found = [(one, index) for one in images for index in plane_indices(one, channel, most)]
    for image, index in found[:most]:
        starts = (max(0, (length - _REPEAT_SIDE) // 2) for length in image.shape[-2:])
        plane = image.read(index, *(slice(start, start + _REPEAT_SIDE) for start in starts))
        planes.append(np.where(saturated(plane, image.saturation), np.float32(np.nan), plane))
    return planes


def read_repeat_files(requests: Sequence[Request], channel: int | None) -> list[Float32]:
    """Repeats may lie in a file each."""
    planes: list[Float32] = []
    for request in requests:
        if len(planes) < _MOST_REPEATS:
            with open_images(request) as images:
                planes += read_repeats(images, channel, _MOST_REPEATS - len(planes))
    return planes


def _windows(norm: Normalisation, derived: Derived) -> list[Window]:
    if norm.gain and derived.white(norm.offset, norm.gain, norm.white).mean() < LEAST_WHITE * norm.white:
        raise InputError(
            f"the frames lie at a level of {derived.levels.mean():.4g}, and this model knows its noise only "
            f"from about {norm.offset:.4g} up; give frames as bright as those in training, at the same gain."
        )
    darks = derived.as_darks(norm.offset, norm.gain, norm.white) / np.float32(norm.scale)
    return [
        Window(dark, np.zeros(dark.shape, bool), False, frame, (0, 0)) for frame, dark in enumerate(darks)
    ]
