"""What goes to a worker in another process: the models once, then tasks that name their input."""

import hashlib
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from structnoise_infer.errors import ModelError, StructnoiseError
from structnoise_infer.frozen import manifest as schema
from structnoise_infer.frozen.bundle import Bundle, hashes_of
from structnoise_infer.images import Image, Request
from structnoise_infer.images.guard import guarded
from structnoise_infer.images.windows import spread
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.worker import Task

T = TypeVar("T")
_SAMPLED_FILES, _PIECES, _PIECE_BYTES = 8, 64, 2**16


@dataclass(frozen=True)
class Parcel:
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
class Ticket:
    """An image on the shared file system, and the signature by which a worker knows that it is the same."""

    request: Request
    series: int
    signature: str


class Post:
    """The sending side. All travels as bytes, so that a worker compares versions before it unpickles."""

    def __init__(self, job: Job) -> None:
        parcels = {
            slot: Parcel(one.text, one.files, one.source, one.fingerprint, job.devices[slot])
            for slot, one in job.bundles.items()
        }
        self.brief = pickle.dumps(parcels)
        self._tickets: WeakKeyDictionary[Image, Ticket] = WeakKeyDictionary()

    def request(self, task: Task[T], image: Image) -> bytes:
        if image not in self._tickets:
            assert image.request is not None
            self._tickets[image] = Ticket(image.request.absolute(), image.series, signature(image))
        return pickle.dumps((task, self._tickets[image]))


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
