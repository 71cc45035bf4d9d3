"""MRC and CCP4 maps, through mrcfile."""

import math
from pathlib import Path

import mrcfile
import numpy as np
from mrcfile.utils import data_dtype_from_header, data_shape_from_header

from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import uncompressed
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import check_size
from structnoise_infer.images.metadata import stated_steps
from structnoise_infer.images.shortfall import run_shortfall
from structnoise_infer.images.stored import Stored

_IMOD_STAMP = 1146047817
_IMOD_OFFSET = 152


def read(path: Path, access: Access) -> list[Stored]:
    # Much software that is still in use leaves out the machine stamp or the word "MAP ".
    with mrcfile.open(path, header_only=True, permissive=True) as file:
        header = file.header
        compressed = type(file) is not mrcfile.mrcfile.MrcFile
    if compressed:
        raise RefusalError("is a compressed MRC file; unpack it first")
    shape, dtype = data_shape_from_header(header), data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_OFFSET)
    if dtype == np.int8 and stamp == _IMOD_STAMP and not flags & 1:
        dtype = np.dtype(np.uint8)  # IMOD's bytes are unsigned unless it says otherwise.
    offset = header.nbytes + int(header.nsymbt)
    check_size(math.prod(shape[:-2]), *shape[-2:])

    # Crystallographic maps may run their sections, rows and columns along any axis.
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    permuted = len(shape) > 2 and sorted(order) == [1, 2, 3]
    axes = "".join("XYZ"[axis - 1] for axis in order) if permuted else "ZYX"
    stated = {
        axis.upper(): (float(str(header.cella[axis])) / int(header[f"m{axis}"]), "angstrom")
        for axis in "xyz"
        if header[f"m{axis}"] > 0
    }
    if header.ispg == 0 and header.mz == 1:  # A stack of images, such as a movie, has no depth.
        stated.pop("Z")
    pixels = uncompressed(access, shape, dtype, [(path, offset)])
    shortfall = run_shortfall(path, offset, shape, dtype)
    return [
        Stored(pixels, f"P{axes}"[-len(shape) :], (path,), steps=stated_steps(**stated), shortfall=shortfall)
    ]
