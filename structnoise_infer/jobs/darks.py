"""The dark frames that `--calibration` names."""

import os
from dataclasses import replace
from itertools import islice
from math import prod
from pathlib import Path

import numpy as np

from structnoise_infer.adaptive.calibration import Calibration
from structnoise_infer.arrays import Array
from structnoise_infer.images import Request, open_images
from structnoise_infer.images.formats import format_of
from structnoise_infer.images.guard import guarded
from structnoise_infer.images.request import Reading
from structnoise_infer.paths import PathLike

_MOST_PIXELS = 2**27


def read_darks(darks: PathLike | Array, reading: Reading) -> Calibration:
    """Of a file that holds arrays by name, they are a tomography scan's own darks, or else `--dataset`."""
    if isinstance(darks, str | os.PathLike):
        path = Path(darks)
        with guarded(path):
            has_datasets = format_of(path).has_datasets
        if has_datasets:
            with open_images(Request(path, dataset=reading.dataset, frames="darks")) as (image, *_):
                if image.dataset and image.axes in ("YX", "ZYX"):
                    planes = islice(
                        np.ndindex(image.shape[:-2]), max(2, _MOST_PIXELS // prod(image.shape[-2:]))
                    )
                    frames = np.stack([image.read(plane).astype(image.dtype) for plane in planes])
                    return replace(Calibration.read(frames, reading.axes), source=str(path.absolute()))
    return Calibration.read(darks, reading.axes)
