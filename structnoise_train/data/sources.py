"""Read one channel of the training files into memory."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import InputError
from structnoise_infer.images import Image, open_images
from structnoise_infer.images.grouping import plane_sources
from structnoise_infer.images.request import Frames, Reading
from structnoise_train.options import Recipe

MIN_SIDE = 16
MAX_IMAGE_PIXELS, MAX_DARK_PIXELS = 2**28, 2**26


def read_recipe_planes(
    recipe: Recipe, inputs: Sequence[str], most_pixels: int, frames: Frames = "projections"
) -> list[Float32]:
    return read_planes(
        inputs, channel=recipe.channel, reading=recipe.reading, most_pixels=most_pixels, frames=frames
    )


def hash_planes(planes: Sequence[Float32]) -> str:
    digest = hashlib.sha256()
    for plane in planes:
        digest.update(np.ascontiguousarray(plane).data)
    return digest.hexdigest()


def read_planes(
    inputs: Sequence[str | Path],
    *,
    channel: int | None,
    reading: Reading,
    most_pixels: int,
    frames: Frames = "projections",
) -> list[Float32]:
    """The planes of files, folders and globs. Inf and saturated pixels become NaN, which marks a gap.

    Past `most_pixels`, evenly spaced planes are taken, and of a larger plane, its middle.
    """
    requests = plane_sources(inputs, reading, frames)
    sizes = []
    for request in requests:
        with open_images(request) as images:
            sizes += [image.shape[-2] * image.shape[-1] for image in images for _ in _indices(image, channel)]
    if not sizes:
        return []
    count = int(np.clip(most_pixels // np.mean(sizes), 1, len(sizes)))
    wanted = set(np.linspace(0, len(sizes) - 1, count).round().astype(int).tolist())

    planes, number = [], 0
    for request in requests:
        with open_images(request) as images:
            for image in images:
                for index in _indices(image, channel):
                    if number in wanted:
                        planes.append(_read(image, index, most_pixels))
                    number += 1
    return planes


def _indices(image: Image, channel: int | None) -> list[tuple[int, ...]]:
    height, width = image.shape[-2:]
    if min(height, width) < MIN_SIDE:
        raise InputError(
            f"{image.path}: planes of {height}×{width} are too small; training needs {MIN_SIDE} a side."
        )
    indices = list(np.ndindex(image.shape[:-2]))
    channels = image.channels
    if channels == 1:
        return indices
    if channel is None or channel >= channels:
        raise InputError(
            f"{image.path}: has {channels} channels, and a model serves one. "
            f"Choose it with --channel, from 0 to {channels - 1}."
        )
    return [index for index in indices if index[image.axes.index("C")] == channel]


def _read(image: Image, index: tuple[int, ...], most_pixels: int) -> Float32:
    height, width = image.shape[-2:]
    rows = max(MIN_SIDE, most_pixels // width)
    top = max(0, (height - rows) // 2)
    plane = image.read(index, slice(top, top + rows))
    plane[np.isinf(plane) | (plane >= (image.saturation or np.inf))] = np.nan
    return plane
