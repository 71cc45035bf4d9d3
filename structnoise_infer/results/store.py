"""The only Zarr writer.

Chunks are written as plain files. For a small scan, importing zarr and creating its arrays would take
longer than the denoising; the tests read every kind of store back through zarr.
"""

import json
import posixpath
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import imagecodecs
import msgspec
import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.results.layout import Block, Layout
from structnoise_infer.results.record import ZarrVersion
from structnoise_infer.results.rounding import rounded
from structnoise_infer.tiling import Box, whole, within

# Blosc with LZ4 is the default codec of Zarr 2, so every OME-Zarr reader has it.
_CODEC, _LEVEL = "lz4", 5
_BLOSC = {"cname": _CODEC, "clevel": _LEVEL, "blocksize": 0}


class Store:
    """Pixels go in and out as (planes, rows, columns), for the planes that share a chunk."""

    def __init__(
        self,
        root: Path,
        layout: Layout,
        version: ZarrVersion,
        check: Callable[[], None],
        variance_ratios: Sequence[Sequence[float]] = (),
    ) -> None:
        """`check` is called for each chunk that is read back, and may raise to stop a long copy.

        `variance_ratios` has, for each channel and level, the variance of a bin's mean over the mean of its
        pixels' variances. The last serves all further levels. Without them, variances are only averaged.
        """
        self._variance_ratios = variance_ratios
        self.root, self.layout, self.version, self._check = root, layout, version, check

    def write_block(self, block: Block, images: Sequence[Array]) -> dict[str, int]:
        """Write a block of each image, and return the CRC-32 of every file."""
        written: dict[str, int] = {}
        for image, values in zip(self.layout.images, images, strict=True):
            for box in self.layout.squares(block.box, self.layout.side):
                written |= self.write_chunk(
                    image, 0, block.planes[0], box, values[:, *within(box, block.box)]
                )
        return written

    def write_pyramid(self, plane: tuple[int, ...]) -> dict[str, int]:
        """The same for the smaller levels, once all blocks of these planes are written."""
        written: dict[str, int] = {}
        for image, level in product(self.layout.images, range(1, len(self.layout.levels))):
            for box, halved in self._halve(image, level, plane):
                written |= self.write_chunk(image, level, plane, box, halved)
        return written

    def read_chunk(self, image: str, level: int, plane: tuple[int, ...], row: int, column: int) -> Array:
        """The whole chunk that holds this pixel, padded with the fill value past the image's edge."""
        self._check()
        encoded = (self.root / self._name(image, level, plane, row, column)).read_bytes()
        values = np.frombuffer(imagecodecs.blosc_decode(encoded, numthreads=1), self.layout.dtype_of(image))
        return values.reshape(-1, *self.layout.chunk(level))

    def write_arrays(self, image: str) -> None:
        """Describe the levels of one image."""
        for level, shape in enumerate(self.layout.levels):
            chunks = (*self.layout.depths, *self.layout.chunk(level))
            folder, dtype = self.root / image / str(level), self.layout.dtype_of(image)
            if self.version == "0.4":
                _write_json(folder / ".zarray", _array_v2(shape, chunks, dtype))
            else:
                _write_json(folder / "zarr.json", _array_v3(shape, chunks, dtype, self.layout.axes))

    def write_noise(self, spectra: Mapping[int, Float32]) -> None:
        """The spectra that a general model found, as one small array for each channel."""
        self.write_group("noise", {})
        for channel, spectrum in spectra.items():
            store = self.noise(channel, spectrum.shape)
            store.write_block(Block(((),), whole(spectrum.shape)), [spectrum[None]])
            store.write_arrays("")
            store.write_group("", {})

    def noise(self, channel: int, shape: tuple[int, ...] = (1, 1)) -> Store:
        """The store of one spectrum. It is a single chunk, so its files do not depend on its shape."""
        layout = Layout("YX", shape, variance=False)
        return Store(self.root / f"noise/{channel}", layout, self.version, self._check)

    def group_files(self, group: str) -> list[str]:
        """The relative names of what `write_group` writes."""
        names = (".zgroup", ".zattrs") if self.version == "0.4" else ("zarr.json",)
        return [posixpath.join(group, name) for name in names]

    def files(self) -> Iterator[str]:
        """The relative names of the metadata and the chunks of every image."""
        layout = self.layout
        for image in layout.images:
            yield from self.group_files(image)
            for level, shape in enumerate(layout.levels):
                yield posixpath.join(image, str(level), ".zarray" if self.version == "0.4" else "zarr.json")
                steps = zip(shape, (*layout.depths, *layout.chunk(level)), strict=True)
                for *plane, row, column in product(*(range(0, length, step) for length, step in steps)):
                    yield self._name(image, level, tuple(plane), row, column)

    def write_group(self, group: str, attributes: dict[str, Any]) -> None:
        folder = self.root / group
        if self.version == "0.4":
            _write_json(folder / ".zgroup", {"zarr_format": 2})
            _write_json(folder / ".zattrs", attributes)
        else:
            _write_json(
                folder / "zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes}
            )

    def _halve(self, image: str, level: int, plane: tuple[int, ...]) -> Iterator[tuple[Box, Array]]:
        """Each chunk of `level`, from up to four of the level before, so that no plane is held whole."""
        layout = self.layout
        height, width = layout.levels[level - 1][-2:]

        def halved(y: int, x: int) -> Float32:
            # Without the padding, which in an integer type would count as zeros.
            chunk = self.read_chunk(image, level - 1, plane, y, x)[:, : height - y, : width - x]
            return halve(np.asarray(chunk, np.float32))

        for box in layout.squares(whole(layout.levels[level]), layout.side):
            rows, columns = (
                range(2 * span.start, min(2 * span.stop, length), layout.side)
                for span, length in zip(box, (height, width), strict=True)
            )
            values = np.block([[halved(y, x) for x in columns] for y in rows])
            if image == "variance" and self._variance_ratios:
                ratios = self._variance_ratios[layout.channel(plane)]
                values *= np.float32(ratios[level] / ratios[level - 1] if level < len(ratios) else 1)
            yield box, rounded(values, layout.dtype_of(image))[0]

    def write_chunk(
        self, image: str, level: int, plane: tuple[int, ...], box: Box, values: Array
    ) -> dict[str, int]:
        full = (prod(self.layout.depths), *self.layout.chunk(level))
        # An array, since imagecodecs shuffles by the item size of its input whatever `typesize` says.
        chunk: Any = np.ascontiguousarray(_padded(values, full), self.layout.dtype_of(image))
        encoded = imagecodecs.blosc_encode(chunk, _LEVEL, compressor=_CODEC, shuffle=1, numthreads=1)
        name = self._name(image, level, plane, box[0].start, box[1].start)
        _write_file(self.root / name, bytes(encoded))
        return {name: zlib.crc32(encoded)}

    def _name(self, image: str, level: int, plane: tuple[int, ...], row: int, column: int) -> str:
        chunk = (*self.layout.depths, *self.layout.chunk(level))
        place = [str(at // length) for at, length in zip((*plane, row, column), chunk, strict=True)]
        return "/".join(filter(None, [image, str(level), "c" * (self.version == "0.5"), *place]))


def is_whole(path: Path) -> bool:
    """Whether a file of a store is there at its full length. A chunk's Blosc header states that."""
    if not path.is_file():
        return False
    size = path.stat().st_size
    if not path.name.isdigit():
        return size > 0
    with path.open("rb") as chunk:
        return 0 < size == int.from_bytes(chunk.read(16)[12:], "little")


def halve(planes: Float32) -> Float32:
    """The mean of the pixels that are not NaN in each 2×2 square of (planes, rows, columns)."""
    depth, height, width = planes.shape
    planes = _padded(planes, (depth, height + height % 2, width + width % 2))

    def quarters(values: Float32) -> Float32:
        # Scaled first, so that values near the top of float32 do not overflow.
        pairs = values[:, ::2] * np.float32(0.25) + values[:, 1::2] * np.float32(0.25)
        return pairs[:, :, ::2] + pairs[:, :, 1::2]

    mean = quarters(planes)
    if not np.isnan(mean).any():
        return mean
    present = ~np.isnan(planes)
    share = quarters(present.astype(np.float32))
    return np.divide(quarters(np.where(present, planes, np.float32(0))), share, out=mean, where=share > 0)


def _fill_value(dtype: np.dtype[Any]) -> str | int:
    return "NaN" if dtype.kind == "f" else 0


def _padded(values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape == shape:
        return values
    padded = np.full(shape, float(_fill_value(values.dtype)), values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _array_v2(shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    return {
        "zarr_format": 2,
        "shape": shape,
        "chunks": chunks,
        "dtype": dtype.str,
        "fill_value": _fill_value(dtype),
        "order": "C",
        "filters": None,
        "dimension_separator": "/",
        "compressor": {"id": "blosc", "shuffle": 1, **_BLOSC},
    }


def _array_v3(
    shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any], axes: str
) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype.name,
        "fill_value": _fill_value(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": {"shuffle": "shuffle", "typesize": dtype.itemsize, **_BLOSC}},
        ],
        "dimension_names": list(axes.lower()),
        "attributes": {},
    }


def _write_json(path: Path, document: dict[str, Any]) -> None:
    # ASCII, since some readers open these files in the system's own encoding.
    _write_file(path, msgspec.json.format(json.dumps(document, allow_nan=False).encode()))


def _write_file(path: Path, content: bytes | bytearray) -> None:
    try:
        path.write_bytes(content)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
