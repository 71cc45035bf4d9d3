"""The segments of a CZI file: its list of sub-blocks, their pixels, its XML and its time stamps.

pylibCZIrw only gives tiles pasted over each other, which would mix the noise of two frames.
"""

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.shortfall import check_length

_SEGMENT = struct.Struct("<16sqq")
_FILE = struct.Struct("<52xqqiq")
_ENTRY = struct.Struct("<2siqii6xi")
_DIMENSION = struct.Struct("<4sii4xi")
_ATTACHMENT = struct.Struct("<12xq20x8s80x")
_FIXED_BYTES, _DIRECTORY_BYTES = 256, 128
# By pixel type: the type of a sample, and the samples in a pixel.
_TYPES = {
    0: ("u1", 1),
    1: ("<u2", 1),
    2: ("<f4", 1),
    3: ("u1", 3),
    4: ("<u2", 3),
    8: ("<f4", 3),
    12: ("<i4", 1),
}
_RAW, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER = 0, 4, 5, 6


class SubBlock(NamedTuple):
    """One frame or tile. `at` has its index along each dimension; X and Y are in pixels on the stage."""

    at: dict[str, int]
    height: int
    width: int
    pixel_type: int
    compression: int
    offset: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_TYPES[self.pixel_type][0])

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, 3)[: 2 + (_TYPES[self.pixel_type][1] > 1)]


class Segments:
    def __init__(self, path: Path, access: Access) -> None:
        self._path, self._access = path, access
        if access.read_bytes(path, 0, min(10, path.stat().st_size)) != b"ZISRAWFILE":
            raise RefusalError("is not a CZI file")
        self._directory, self._metadata, _, self._attachments = _FILE.unpack_from(
            self._body(0, b"ZISRAWFILE")
        )
        if not self._directory:
            raise RefusalError("has no list of its planes yet; wait until it is written")

    def sub_blocks(self) -> list[SubBlock]:
        """Those of full resolution."""
        body = self._body(self._directory, b"ZISRAWDIRECTORY")
        blocks, cursor = [], _DIRECTORY_BYTES
        for _ in range(int.from_bytes(body[:4], "little")):
            schema, pixel_type, offset, part, compression, count = _ENTRY.unpack_from(body, cursor)
            start, cursor = cursor + _ENTRY.size, cursor + _ENTRY.size + count * _DIMENSION.size
            if schema != b"DV" or part:
                raise RefusalError("is a CZI in several files, or of an old kind; save it again as one file")
            if pixel_type not in _TYPES or compression not in (_RAW, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER):
                raise RefusalError(
                    f"has pixel type {pixel_type} with compression {compression}; export it as OME-TIFF"
                )
            found = {
                name.rstrip(b"\0").decode(): rest
                for name, *rest in _DIMENSION.iter_unpack(body[start:cursor])
            }
            (_, height, stored_height), (_, width, stored_width) = found["Y"], found["X"]
            if (stored_height, stored_width) == (height, width):
                at = {name: first for name, (first, _, _) in found.items()}
                blocks.append(SubBlock(at, height, width, pixel_type, compression, offset))
        if blocks:
            self._size(max(block.offset for block in blocks), b"ZISRAWSUBBLOCK")
        return blocks

    def xml(self) -> bytes:
        if not self._metadata:
            return b"<ImageDocument/>"
        body = self._body(self._metadata, b"ZISRAWMETADATA")
        return body[_FIXED_BYTES : _FIXED_BYTES + int.from_bytes(body[:4], "little")].rstrip(b"\0")

    def time_stamps(self) -> list[float]:
        """In seconds, one for each time point, or none."""
        if not self._attachments:
            return []
        body = self._body(self._attachments, b"ZISRAWATTDIR")
        for n in range(int.from_bytes(body[:4], "little")):
            offset, kind = _ATTACHMENT.unpack_from(body, _FIXED_BYTES + n * _ATTACHMENT.size)
            if kind.rstrip(b"\0") == b"CZTIMS":
                data = self._body(offset, b"ZISRAWATTACH")[_FIXED_BYTES:]
                return list(struct.unpack_from(f"<{int.from_bytes(data[4:8], 'little')}d", data, 8))
        return []

    def pixels(self, block: SubBlock) -> Array:
        """Colour comes as RGB."""
        body = self._body(block.offset, b"ZISRAWSUBBLOCK")
        xml_bytes, _, size = struct.unpack_from("<iiq", body)
        dimensions = _ENTRY.unpack_from(body, 16)[-1]
        start = max(_FIXED_BYTES, 16 + _ENTRY.size + dimensions * _DIMENSION.size) + xml_bytes
        data: Any = memoryview(body)[start : start + size]
        needed = math.prod(block.shape) * block.dtype.itemsize
        if block.compression == _JPEG_XR:
            pixels: Array = imagecodecs.jpegxr_decode(data)
            if pixels.shape != block.shape:
                raise RefusalError(f"has a tile of {pixels.shape} where it declares {block.shape}")
            return pixels
        if block.compression == _ZSTD:
            data = imagecodecs.zstd_decode(data, out=needed)
        elif block.compression == _ZSTD_WITH_HEADER:
            header = bytes(data[: data[0]])
            data = imagecodecs.zstd_decode(data[len(header) :], out=needed)
            if header[1:2] == b"\1" and header[2] & 1:  # All the low bytes come before all the high ones.
                data = np.frombuffer(data, np.uint8).reshape(2, -1).T.tobytes()
        if len(data) != needed:
            raise RefusalError(f"has a tile of {len(data):,} bytes where it declares {needed:,}")
        pixels = np.frombuffer(data, block.dtype).reshape(block.shape)
        return pixels[..., ::-1] if pixels.ndim == 3 else pixels

    def _body(self, offset: int, kind: bytes) -> bytes:
        return self._access.read_bytes(self._path, offset + _SEGMENT.size, self._size(offset, kind))

    def _size(self, offset: int, kind: bytes) -> int:
        check_length(self._path, offset + _SEGMENT.size)
        name, allocated, used = _SEGMENT.unpack(self._access.read_bytes(self._path, offset, _SEGMENT.size))
        if name.rstrip(b"\0") != kind or min(allocated, used) < 0:
            raise RefusalError(f"is damaged: there is no {kind.decode()} segment at byte {offset:,}")
        check_length(self._path, offset + _SEGMENT.size + (used or allocated))
        return int(used or allocated)
