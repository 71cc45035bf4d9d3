"""Files that each hold one slice, frame or volume, read as one array. Only one of them is open at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, band, block_at, flat_index
from structnoise_infer.images.formats import DICOM, format_of, read_file, reader_of
from structnoise_infer.images.guard import RefusalError, reason, without_warnings
from structnoise_infer.images.limits import check_array
from structnoise_infer.images.metadata import Step
from structnoise_infer.images.request import Request
from structnoise_infer.images.shortfall import first_planes
from structnoise_infer.images.stored import Shortfall, Stored


class Order(NamedTuple):
    """The files of a stack in row-major order, and the lengths and steps of the axes that they make."""

    paths: Sequence[Path]
    sizes: dict[str, int]
    steps: dict[str, Step]


class _OneOpen:
    """Keeps the file that was used last open, since its next block is usually wanted next."""

    def __init__(self, request: Request) -> None:
        self._request, self._access = request, Access()
        self._open: tuple[Path, Stored] | None = None

    def close(self) -> None:
        self._access.close()
        self._access, self._open = Access(), None

    def get(self, path: Path) -> Stored:
        if not self._open or self._open[0] != path:
            self.close()
            with without_warnings():
                arrays = read_file(replace(self._request, path=path, slices=()), self._access)
            if len(arrays) != 1:
                raise RefusalError(f"holds {len(arrays)} series, and a file of a stack must hold one")
            check_array(arrays[0].pixels.shape, arrays[0].pixels.dtype)
            if arrays[0].shortfall:
                raise RefusalError(arrays[0].shortfall.reason)
            self._open = path, arrays[0]
        return self._open[1]


def read_stack(request: Request, access: Access) -> Stored:
    order = _order(request.absolute().slices)
    files = _OneOpen(request)
    access.callback(files.close)
    with _naming(order.paths[0]):
        first = files.get(order.paths[0])
        if "T" in _sizes(first):
            raise RefusalError("is a movie itself, and --stack joins only planes or volumes; leave it out")
    members, shortfall = _survey(order, files, first)

    # Axes of length 1 are dropped, so that slices saved as (1, rows, columns) make a volume too.
    kept = [d for d, axis in enumerate(first.axes) if first.pixels.shape[d] > 1 or axis in "YX"]
    block = band(first.pixels.shape, first.pixels.dtype, len(first.axes) - max(0, first.axes.rfind("X") - 1))
    grid = tuple(order.sizes.values())
    shape, new_block = (
        grid + tuple(first.pixels.shape[d] for d in kept),
        (1,) * len(grid) + tuple(block[d] for d in kept),
    )
    # PET and some MRI series have another rescale for each slice.
    rescaled = any((one.slope, one.intercept) != (first.slope, first.intercept) for one in members)
    dtype = np.dtype(np.float32) if rescaled else first.pixels.dtype

    def decode(place: tuple[int, ...]) -> Array:
        path, within = order.paths[flat_index(place, grid)], dict(zip(kept, place[len(grid) :], strict=True))
        spans = zip(
            block_at([within.get(d, 0) for d in range(len(block))], block), first.pixels.shape, strict=True
        )
        with _naming(path):
            stored = files.get(path)
            _check_alike(stored, first)
            pixels = stored.pixels[tuple(slice(span.start, min(span.stop, length)) for span, length in spans)]
        if rescaled:
            pixels = (pixels * np.float64(stored.slope) + stored.intercept).astype(dtype)
        return pixels.reshape(*[1] * len(grid), *(pixels.shape[d] for d in kept))

    axes = "".join(first.axes[d] for d in kept)
    # What one file says of Z and T is not the distance between files, and a step must hold for all of them.
    steps = {
        axis: step
        for axis, step in first.steps.items()
        if axis in axes and all(axis in one.steps and one.steps[axis][:2] == step[:2] for one in members)
    }
    stack = replace(
        first,
        pixels=Blocks(access, shape, dtype, new_block, decode),
        axes="".join(order.sizes) + axes,
        files=tuple(dict.fromkeys(file for one in members for file in one.files)),
        name=first.name if all(one.name == first.name for one in members) else "",
        steps=order.steps | steps,
        shortfall=shortfall,
    )
    return replace(stack, slope=1.0, intercept=0.0, padding=None) if rescaled else stack


def _order(paths: Sequence[Path]) -> Order:
    def is_dicom(path: Path) -> bool:
        with _naming(path):
            return format_of(path) is DICOM

    by_position: Order | None = reader_of(DICOM).series_order(paths) if all(map(is_dicom, paths)) else None
    return by_position or Order(paths, {"Q": len(paths)}, {})


def _survey(order: Order, files: _OneOpen, first: Stored) -> tuple[list[Stored], Shortfall | None]:
    """Open every file now, so that a bad one is not found hours later. Only their metadata is kept."""
    members: list[Stored] = []
    for path in order.paths:
        try:
            with _naming(path):
                stored = files.get(path)
        except RefusalError as error:
            if path != order.paths[-1]:
                raise
            # An acquisition that was stopped leaves its last file unfinished.
            return members, Shortfall(str(error), first_planes(tuple(order.sizes.values()), len(members)))
        with _naming(path):
            _check_alike(stored, first)
        members.append(replace(stored, pixels=first.pixels))
    return members, None


def _sizes(stored: Stored) -> dict[str, int]:
    return {axis: length for axis, length in zip(stored.axes, stored.pixels.shape, strict=True) if length > 1}


def _check_alike(stored: Stored, first: Stored) -> None:
    found, wanted = (f"{one.axes} {one.pixels.shape} of {one.pixels.dtype.name}" for one in (stored, first))
    if found != wanted:
        raise RefusalError(
            f"is {found}, and {first.files[0].name} is {wanted}; choose the files of one stack with a glob"
        )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Say which file of the stack a failure is about."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:  # It stays one, since such a job can be resumed.
            raise OSError(error.errno, f"{path.name}: {error.strerror}") from error
        raise RefusalError(f"{path.name} {reason(error)}") from error
