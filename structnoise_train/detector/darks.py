"""Checks that frames given as darks can stand for the detector's noise."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError
from structnoise_train.detector.floor import BLOCK
from structnoise_train.detector.tiles import whole_tiles

_LEAST_PIXELS = 64 * 64
_PILED_UP = 0.01
_AT_ZERO = 0.05


class ClippedDarksError(InputError):
    """The darks hide their noise below the lowest value, or have none, as those of a photon counter."""


def check_darks(darks: Sequence[Array]) -> None:
    """Refuse darks that are too few, constant, copies of one frame, or clipped."""
    tiles, _ = whole_tiles(darks, BLOCK)
    if tiles.size < _LEAST_PIXELS:
        raise InputError(
            f"the dark frames hold {tiles.size} pixels in whole blocks of {BLOCK}×{BLOCK}, and at least "
            f"{_LEAST_PIXELS} are needed; record more or larger frames"
        )
    values, counts = np.unique(tiles, return_counts=True)
    if len(values) == 1:
        kind = InputError if values[0] else ClippedDarksError
        raise kind(f"the dark frames are {values[0]:g} throughout; record raw frames, with their noise")
    if len(darks) > 1 and all(np.array_equal(darks[0], dark, equal_nan=True) for dark in darks[1:]):
        raise InputError("the dark frames are copies of one frame; give separate exposures")
    lowest = counts[0] / tiles.size
    # Coarsely rounded noise also has many pixels at its lowest value, but fewer than at the next.
    if (lowest > _PILED_UP and counts[0] > counts[1]) or (values[0] == 0 and lowest > _AT_ZERO):
        raise ClippedDarksError(
            f"the dark frames are clipped: {lowest:.0%} of their pixels are at the lowest value, "
            f"{values[0]:g}, which hides part of the noise; raise the detector's offset and record again"
        )


def check_distinct(darks: Sequence[Array], images: Sequence[Array]) -> None:
    """Refuse darks that are among the images. This catches a specimen however faint it is."""

    def middle_row(plane: Array) -> bytes:
        return bytes(plane[len(plane) // 2].tobytes())

    candidates = {middle_row(dark): dark for dark in darks}
    for image in images:
        dark = candidates.get(middle_row(image))
        if dark is not None and np.array_equal(dark, image, equal_nan=True):
            raise InputError(
                "a frame is given both as a dark and as a noisy image; give darks that hold no specimen, "
                "and keep them apart from the images"
            )
