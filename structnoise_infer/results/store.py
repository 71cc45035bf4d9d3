"""The only Zarr writer.

Chunks are written as plain files. For a small scan, importing zarr and creating its arrays would take
longer than the denoising; the tests read every kind of store back through zarr.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import imagecodecs
import msgspec
import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.results.layout import Block, Layout
from structnoise_infer.results.record import ZarrVersion
from structnoise_infer.tiling import Box, whole, within

# Blosc with LZ4 is the default codec of Zarr 2, so every OME-Zarr reader has it.
_CODEC, _LEVEL = "lz4", 5
_BLOSC = {"cname": _CODEC, "clevel": _LEVEL, "blocksize": 0}


class Store:
    """Pixels go in and out as (planes, rows, columns), for the planes that share a chunk."""

    def __init__(self, root: Path, layout: Layout, version: ZarrVersion, check: Callable[[], None]) -> None:
        """`check` is called for each chunk that is read back, and may raise to stop a long copy."""
        self.root, self.layout, self.version, self._check = root, layout, version, check

    def write_block(self, block: Block, images: Float32) -> dict[str, int]:
        """Write a block of each image, and return the CRC-32 of every file."""
        written: dict[str, int] = {}
        for image, values in zip(self.layout.images, images, strict=True):
            for box in self.layout.squares(block.box, self.layout.side):
                written |= self._write(image, 0, block.planes[0], box, values[:, *within(box, block.box)])
        return written

    def write_pyramid(self, plane: tuple[int, ...]) -> dict[str, int]:
        """The same for the smaller levels, once all blocks of these planes are written."""
        written: dict[str, int] = {}
        for image, level in product(self.layout.images, range(1, len(self.layout.levels))):
            for box, halved in self._halve(image, level, plane):
                written |= self._write(image, level, plane, box, halved)
        return written

    def read_chunk(self, image: str, level: int, plane: tuple[int, ...], row: int, column: int) -> Float32:
        """The whole chunk that holds this pixel, padded with NaN past the image's edge."""
        self._check()
        encoded = (self.root / self._name(image, level, plane, row, column)).read_bytes()
        values = np.frombuffer(imagecodecs.blosc_decode(encoded, numthreads=1), "<f4")
        return values.reshape(-1, *self.layout.chunk(level))

    def write_arrays(self, image: str) -> None:
        """Describe the levels of one image."""
        for level, shape in enumerate(self.layout.levels):
            chunks = (*self.layout.depths, *self.layout.chunk(level))
            folder = self.root / image / str(level)
            if self.version == "0.4":
                _write_json(folder / ".zarray", _array_v2(shape, chunks))
            else:
                _write_json(folder / "zarr.json", _array_v3(shape, chunks, self.layout.axes))

    def write_noise(self, spectra: Mapping[int, Float32]) -> None:
        """The spectra that a general model found, as one small array for each channel."""
        self.write_group("noise", {})
        for channel, spectrum in spectra.items():
            layout = Layout("YX", spectrum.shape, variance=False)
            store = Store(self.root / f"noise/{channel}", layout, self.version, self._check)
            store.write_block(Block(((),), whole(spectrum.shape)), spectrum[None, None])
            store.write_arrays("")
            store.write_group("", {})

    def write_group(self, group: str, attributes: dict[str, Any]) -> None:
        folder = self.root / group
        if self.version == "0.4":
            _write_json(folder / ".zgroup", {"zarr_format": 2})
            _write_json(folder / ".zattrs", attributes)
        else:
            _write_json(
                folder / "zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes}
            )

    def _halve(self, image: str, level: int, plane: tuple[int, ...]) -> Iterator[tuple[Box, Float32]]:
        """Each chunk of `level`, from up to four of the level before, so that no plane is held whole."""
        layout = self.layout
        for box in layout.squares(whole(layout.levels[level]), layout.side):
            rows, columns = (
                range(2 * span.start, min(2 * span.stop, length), layout.side)
                for span, length in zip(box, layout.levels[level - 1][-2:], strict=True)
            )
            parts = [[halve(self.read_chunk(image, level - 1, plane, y, x)) for x in columns] for y in rows]
            height, width = layout.chunk(level)
            yield box, np.block(parts)[:, :height, :width]

    def _write(
        self, image: str, level: int, plane: tuple[int, ...], box: Box, values: Float32
    ) -> dict[str, int]:
        full = (prod(self.layout.depths), *self.layout.chunk(level))
        # An array, since imagecodecs shuffles by the item size of its input whatever `typesize` says.
        chunk: Any = np.ascontiguousarray(_padded(values, full), "<f4")
        encoded = imagecodecs.blosc_encode(chunk, _LEVEL, compressor=_CODEC, shuffle=1, numthreads=1)
        name = self._name(image, level, plane, box[0].start, box[1].start)
        _write_file(self.root / name, encoded)
        return {name: zlib.crc32(encoded)}

    def _name(self, image: str, level: int, plane: tuple[int, ...], row: int, column: int) -> str:
        chunk = (*self.layout.depths, *self.layout.chunk(level))
        place = [str(at // length) for at, length in zip((*plane, row, column), chunk, strict=True)]
        return "/".join(filter(None, [image, str(level), "c" * (self.version == "0.5"), *place]))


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


def _padded(values: Float32, shape: tuple[int, ...]) -> Float32:
    if values.shape == shape:
        return values
    padded = np.full(shape, np.nan, np.float32)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _array_v2(shape: tuple[int, ...], chunks: tuple[int, ...]) -> dict[str, Any]:
    return {
        "zarr_format": 2,
        "shape": shape,
        "chunks": chunks,
        "dtype": "<f4",
        "fill_value": "NaN",
        "order": "C",
        "filters": None,
        "dimension_separator": "/",
        "compressor": {"id": "blosc", "shuffle": 1, **_BLOSC},
    }


def _array_v3(shape: tuple[int, ...], chunks: tuple[int, ...], axes: str) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": "float32",
        "fill_value": "NaN",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": {"shuffle": "shuffle", "typesize": 4, **_BLOSC}},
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
