"""One HDF5 dataset as a lazy array. HDF5 would fill in what was never written, so that is looked for."""

import math
import os
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  Importing it registers the LZ4, Blosc, Zstandard and bitshuffle filters.
import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import Blocks, band, block_at, uncompressed
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import check_array, check_size
from structnoise_infer.images.shortfall import missing_planes
from structnoise_infer.images.stored import Stored, plane_letters


def dataset_array(path: Path, access: Access, dataset: h5py.Dataset, name: str) -> Stored:
    check_array(dataset.shape, dataset.dtype)
    axes = plane_letters(dataset.shape)
    frame_axes = len(axes.lstrip("Q"))
    check_size(math.prod(dataset.shape[:-frame_axes]), *dataset.shape[-frame_axes:][:2])
    holder, offset = Path(dataset.file.filename), dataset.id.get_offset()
    files = tuple(dict.fromkeys([path, holder, *_sources(dataset)]))
    held = _written(dataset, dataset.ndim - frame_axes)
    if not held.any():
        raise RefusalError(f"its dataset {name!r} was never written in full, not even one plane")
    if offset is not None and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype):
        pixels = uncompressed(access, dataset.shape, dataset.dtype, [(holder, offset)])
    else:
        block = dataset.chunks or band(dataset.shape, dataset.dtype, frame_axes)

        def decode(place: tuple[int, ...]) -> Array:
            return np.asarray(dataset[block_at(place, block)])

        pixels = Blocks(access, dataset.shape, dataset.dtype, block, decode)
    return Stored(pixels, axes, files, name=name, dataset=name, shortfall=missing_planes(held))


def _written(dataset: h5py.Dataset, leading: int) -> Array:
    """Which frames have all their chunks on disk."""
    grid = dataset.shape[:leading]
    if not dataset.chunks:
        return np.full(grid, bool(dataset.is_virtual or dataset.external or dataset.id.get_storage_size()))
    across = [-(-length // size) for length, size in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() == math.prod(across):
        return np.ones(grid, bool)
    counts = np.zeros(grid, np.int64)

    def count(chunk: h5py.h5d.StoreInfo) -> None:
        counts[
            tuple(
                slice(at, at + n) for at, n in zip(chunk.chunk_offset[:leading], dataset.chunks, strict=False)
            )
        ] += 1

    dataset.id.chunk_iter(count)
    return np.asarray(counts == math.prod(across[leading:]))


def _sources(dataset: h5py.Dataset) -> list[Path]:
    """The other files that hold the pixels of a virtual or external dataset."""
    own = Path(dataset.file.filename)
    found = [Path(os.fsdecode(name)).absolute() for name, _, _ in dataset.external or ()]
    mappings = dataset.virtual_sources() if dataset.is_virtual else []
    for file, name in dict.fromkeys((one.file_name, one.dset_name) for one in mappings):
        source = own if file == "." else own.parent / file
        # HDF5 itself looks beside the file for a source that is no longer where it was written.
        source = source if source.is_file() else own.parent / source.name
        if not source.is_file():
            raise RefusalError(f"keeps part of its pixels in {file}, which is missing")
        with open_file(source) as other:
            if name not in other or not _written(other[name], 0):
                raise RefusalError(f"keeps part of its pixels in {source.name}, where {name!r} is not whole")
        found.append(source)
    return found


def open_file(path: Path) -> h5py.File:
    # Some shares have no locks. Where there are, a file that is still being written is refused.
    return h5py.File(path, "r", locking="best-effort")


def text(stated: object) -> str:
    """An attribute or a small dataset as a string. Imaris stores one as an array of single characters."""
    value = stated[()] if isinstance(stated, h5py.Dataset) else stated
    parts = np.ravel(np.asarray("" if value is None else value)).tolist()
    return "".join(part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in parts)
