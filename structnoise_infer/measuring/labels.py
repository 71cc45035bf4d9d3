"""A label image, matched to the planes of a scan."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError
from structnoise_infer.images import Image
from structnoise_infer.images.request import Reading
from structnoise_infer.measuring.posterior import Source, opened
from structnoise_infer.tiling import Box

MAX_LABEL = 2**24 - 1


@dataclass(frozen=True)
class Labels:
    """`follows` maps each leading axis of `image` that has several planes to that axis of the scan."""

    image: Image
    follows: dict[int, int]

    @classmethod
    def for_scan(cls, image: Image, scan: Image) -> Labels:
        own, theirs = ([n for n, length in enumerate(one.shape[:-2]) if length > 1] for one in (image, scan))
        lengths = [image.shape[n] for n in own]
        fits = [axes for axes in combinations(theirs, len(own)) if [scan.shape[n] for n in axes] == lengths]
        if "C" in (image.axes[n] for n in own):
            fits = [axes for axes in fits if "C" in (scan.axes[n] for n in axes)]
        else:
            # Cells are the same in every channel.
            fits = [axes for axes in fits if "C" not in (scan.axes[n] for n in axes)] or fits
        shapes = f"{_name(image)}: is {image.axes} {image.shape}, and the scan is {scan.axes} {scan.shape}."
        if image.shape[-2:] != scan.shape[-2:]:
            raise InputError(f"{shapes} Labels must have the scan's height and width.")
        if len(fits) != 1:
            raise InputError(
                f"{shapes} Give labels as grey values: one plane for the whole scan, or one for each plane."
            )
        return cls(image, dict(zip(own, fits[0], strict=True)))

    def read(self, index: tuple[int, ...], box: Box) -> Array:
        """The labels under `box` of the scan's plane at `index`."""
        own = (index[self.follows[n]] if n in self.follows else 0 for n in range(len(self.image.shape) - 2))
        values = self.image.read(tuple(own), *box)
        if not (valid := (values >= 0) & (values <= MAX_LABEL) & (values == np.floor(values))).all():
            raise InputError(
                f"{_name(self.image)}: holds the value {values[~valid][0]:g}, so it is no label image. "
                f"Labels are whole numbers from 1 to {MAX_LABEL:,}, and 0 is unlabelled."
            )
        return values.astype(np.int32)


def opened_labels(source: Source) -> AbstractContextManager[list[Image]]:
    if isinstance(source, str | os.PathLike) and os.fspath(source).endswith("_seg.npy"):
        raise InputError(
            f"{source}: is Cellpose's working file. Save its masks as PNG or TIFF, and give those."
        )
    return opened(source, Reading(indexed=True))


def _name(image: Image) -> str:
    return str(image.path or "the labels")
