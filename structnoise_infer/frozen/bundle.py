"""A frozen model's files, in a folder, in a zip and in memory, checked against their hashes."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import ModelError
from structnoise_infer.frozen import manifest as schema
from structnoise_infer.frozen.manifest import Manifest
from structnoise_infer.ownership import FolderKind

MANIFEST = "manifest.json"
ENCODER = "encoder.onnx"
DECODER = "decoder.onnx"
FLOAT16_TWINS = {ENCODER: "encoder.float16.onnx", DECODER: "decoder.float16.onnx"}
NOISE = "noise.onnx"
READER = "reader.onnx"
WEIGHTS = "weights.npz"
DETECTOR = "detector.npz"
REFERENCE = "reference.npz"
EXAMPLE = "example.npz"
CARD = "README.md"
CHECKSUM = "manifest.sha256"
MAX_BYTES, _PIECE = 2**30, 2**20


@dataclass(frozen=True, eq=False)
class Bundle:
    """`files` holds every file that the manifest lists. `source` names the model in messages.

    `text` is the manifest as it was exported, so that a later schema cannot change the fingerprint.
    """

    manifest: Manifest
    files: Mapping[str, bytes]
    source: str
    text: bytes

    @classmethod
    def seal(cls, manifest: Manifest, files: Mapping[str, bytes], source: str) -> Bundle:
        """A bundle whose manifest lists `files` with their hashes."""
        manifest = msgspec.structs.replace(manifest, files=hashes_of(files))
        return cls(manifest, files, source, schema.encode(manifest))

    @cached_property
    def fingerprint(self) -> str:
        """One hash for the whole model, since the manifest holds the hashes of the rest."""
        return _sha256(self.text)

    def file(self, name: str) -> bytes:
        if name not in self.files:
            raise ModelError(f"{self.source}: the model lacks {name}. Export or copy it again.")
        return self.files[name]

    def arrays(self, name: str) -> dict[str, Array]:
        try:
            with np.load(io.BytesIO(self.file(name)), allow_pickle=False) as archive:
                return dict(archive)
        except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
            raise ModelError(f"{self.source}: {name} is damaged ({error}).") from error

    def contents(self) -> dict[str, bytes]:
        """Every file of the model's folder or zip."""
        return {MANIFEST: self.text, CHECKSUM: self.fingerprint.encode(), **self.files}

    def write(self, folder: Path) -> None:
        folder.mkdir()
        for name, content in self.contents().items():
            (folder / name).write_bytes(content)


def hashes_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: _sha256(content) for name, content in sorted(files.items())}


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_bundle(path: Path) -> Bundle:
    """Read a model from a folder or a zip, and refuse it if any byte differs from what was exported."""
    try:
        if path.is_dir():
            return _read(path, str(path))
        with zipfile.ZipFile(path) as archive:
            return _read(_root(archive, path), str(path))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ModelError(f"{path}: not a model folder, nor a sound zip of one ({error}).") from error
    except OSError as error:
        raise ModelError(f"{path}: the model cannot be read: {error.strerror or error}.") from error


def _own_files(folder: Path) -> set[str]:
    """The manifest, and each file that still has the hash which it lists."""

    def holds(name: str, digest: str) -> bool:
        return (folder / name).is_file() and _sha256((folder / name).read_bytes()) == digest

    if not (folder / CHECKSUM).is_file():
        return set()
    if not holds(MANIFEST, (folder / CHECKSUM).read_bytes().decode(errors="replace").strip()):
        return set()
    listed = schema.decode((folder / MANIFEST).read_bytes(), str(folder)).files
    return {MANIFEST, CHECKSUM, *(name for name, digest in listed.items() if holds(name, digest))}


MODEL = FolderKind("a model", _own_files)


def _root(archive: zipfile.ZipFile, path: Path) -> zipfile.Path:
    """The folder of the zip that holds the manifest: people zip a model's files, or the folder itself."""
    for name in archive.namelist():
        member = PureWindowsPath(name)
        if member.anchor or ".." in member.parts:
            raise ModelError(f"{path}: the zip's entry {name!r} points outside it. Do not use this file.")
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ModelError(f"{path}: the zip unpacks to over {MAX_BYTES >> 30} GiB, which no model does.")
    found = [name for name in archive.namelist() if name.rpartition("/")[2] == MANIFEST]
    if len(found) != 1:
        raise ModelError(f"{path}: a model's zip holds one {MANIFEST}; this one holds {len(found)}.")
    return zipfile.Path(archive, found[0].removesuffix(MANIFEST))


def _read(root: Path | zipfile.Path, source: str) -> Bundle:
    def content(name: str, expected: str | None = None) -> bytes:
        file = root / name
        if not file.is_file():
            raise ModelError(f"{source}: {name} is missing, so this is not a whole model.")
        with file.open("rb") as stream:
            # In pieces, since one read would first set aside all that it may return.
            found = b"".join(islice(iter(lambda: stream.read(_PIECE), b""), MAX_BYTES // _PIECE))
        if expected is not None and _sha256(found) != expected:
            raise ModelError(f"{source}: {name} is damaged or was altered. Copy the model again.")
        return found

    manifest = schema.decode(content(MANIFEST), source)
    text = content(MANIFEST, content(CHECKSUM).decode(errors="replace").strip())
    files = {name: content(name, digest) for name, digest in manifest.files.items()}
    return Bundle(manifest, files, source, text)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
