"""What goes to a worker on a cluster: the models once, then tasks that name their input.

All travels as bytes, so that a worker compares versions before it unpickles.
"""

import hashlib
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from structnoise_infer.engine import runtime
from structnoise_infer.errors import ModelError, StructnoiseError
from structnoise_infer.frozen import manifest as schema
from structnoise_infer.frozen.bundle import Bundle, hashes_of
from structnoise_infer.images import Image, Request
from structnoise_infer.images.guard import guarded
from structnoise_infer.images.windows import spread
from structnoise_infer.jobs.pool import Slot
from structnoise_infer.version import __version__

VERSIONS = {"structnoise": __version__, "onnxruntime": runtime.VERSION, "numpy": np.__version__}
_SAMPLED_FILES, _PIECES, _PIECE_BYTES = 8, 64, 2**16


@dataclass(frozen=True)
class PackedModel:
    """A model as the bytes of its files, the hash that the result will record, and the device to run on."""

    manifest: bytes
    files: Mapping[str, bytes]
    source: str
    fingerprint: str
    device: str

    def verified(self) -> Bundle:
        bundle = Bundle(schema.decode(self.manifest, self.source), self.files, self.source, self.manifest)
        if bundle.fingerprint != self.fingerprint or hashes_of(self.files) != bundle.manifest.files:
            raise ModelError(f"{self.source}: the model arrived damaged. Run the command again.")
        return bundle


@dataclass(frozen=True)
class SharedImage:
    """An image on the shared file system, and the signature by which a worker knows that it is the same."""

    request: Request
    series: int
    signature: str

    @classmethod
    def of(cls, image: Image) -> SharedImage:
        assert image.request is not None
        return cls(image.request.absolute(), image.series, signature(image))


def pack_models(bundles: Mapping[Slot, Bundle], devices: Mapping[Slot, str]) -> bytes:
    return pickle.dumps(
        {
            slot: PackedModel(one.text, one.files, one.source, one.fingerprint, devices[slot])
            for slot, one in bundles.items()
        }
    )


def unpack(answer: bytes) -> Any:
    """A task's result. Raises the task's error."""
    found = pickle.loads(answer)
    if isinstance(found, StructnoiseError):
        raise found
    return found


def signature(image: Image) -> str:
    """Of the layout, every file's size and time, and a spread of the bytes: all of a file up to 4 MiB.

    A hash of everything would make each worker read the whole input.
    """
    digest = hashlib.sha256(repr((image.axes, image.shape, image.dtype.name)).encode())
    files = sorted(image.files)
    with guarded(image.path):
        for status in map(os.stat, files):
            digest.update(f"{status.st_size} {status.st_mtime_ns},".encode())
        for path in (files[number] for number in spread(len(files), _SAMPLED_FILES)):
            with path.open("rb") as file:
                for piece in spread(-(-path.stat().st_size // _PIECE_BYTES), _PIECES):
                    file.seek(piece * _PIECE_BYTES)
                    digest.update(file.read(_PIECE_BYTES))
    return digest.hexdigest()
