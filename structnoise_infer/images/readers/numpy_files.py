"""NumPy's .npy and .npz. Only headers are parsed, so nothing is ever unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import uncompressed, unpacked
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError
from structnoise_infer.images.limits import check_array
from structnoise_infer.images.request import Request, choose_dataset
from structnoise_infer.images.shortfall import check_length, run_shortfall
from structnoise_infer.images.stored import Stored, plane_letters
from structnoise_infer.images.views import Transposed


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.is_fortran else self.shape


def read(path: Path, access: Access, request: Request) -> list[Stored]:
    with path.open("rb") as file:
        if file.peek(2).startswith(b"PK"):
            return [_member(path, file, access, request.dataset)]
        header, offset = _header(file), file.tell()
    check_array(header.shape, header.dtype)
    pixels = uncompressed(access, header.stored_shape, header.dtype, [(path, offset)])
    axes = plane_letters(header.shape)
    if header.is_fortran:
        check_length(path, offset + math.prod(header.shape) * header.dtype.itemsize)
        return [Stored(Transposed(pixels), axes, (path,))]
    shortfall = run_shortfall(path, offset, header.shape, header.dtype, len(axes.lstrip("Q")))
    return [Stored(pixels, axes, (path,), shortfall=shortfall)]


def _member(path: Path, file: IO[bytes], access: Access, wanted: str | None) -> Stored:
    if not zipfile.is_zipfile(file):
        raise RefusalError(f"is cut short: the list of its arrays is missing; {COPY_AGAIN}")
    with zipfile.ZipFile(file) as archive:
        shapes = {}
        for entry in archive.namelist():
            if entry.endswith(".npy"):
                with archive.open(entry) as stream:
                    shapes[entry.removesuffix(".npy")] = _header(stream).shape
        name = choose_dataset(shapes, wanted)
        with archive.open(f"{name}.npy") as stream:
            header = _header(stream)
            check_array(header.shape, header.dtype)
            pixels = unpacked(access, stream, header.stored_shape, header.dtype)
    ordered = Transposed(pixels) if header.is_fortran else pixels
    return Stored(ordered, plane_letters(header.shape), (path,), name=name, dataset=name)


def _header(stream: IO[bytes]) -> _Header:
    major, _ = npy.read_magic(stream)
    return _Header(*(npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream))
