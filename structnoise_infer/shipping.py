"""Move frozen models between machines: list, show, pack, install, verify, and choose the default."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from structnoise_infer import catalog
from structnoise_infer.catalog import ModelName
from structnoise_infer.engine.example import replay_example
from structnoise_infer.engine.model import Model
from structnoise_infer.errors import ModelError, OutputError, UsageError
from structnoise_infer.frozen.bundle import CHECKSUM, DETECTOR, MODEL, read_bundle
from structnoise_infer.frozen.manifest import Manifest
from structnoise_infer.ownership import FileKind
from structnoise_infer.publishing import publishing, reserve, writing

# Fixed, so that the same model gives the same zip. A file that is added or edited gets the day's date.
_ZIP_DATE = 1980, 1, 1, 0, 0, 0
_CHOICE = FileKind.starting("the name of a default model", rb"[^\n]*\n?\Z")


@dataclass(frozen=True)
class Listed:
    """A model that has a name. `problem` says why it cannot be read, and is None for a sound one."""

    name: str
    path: Path
    built_in: bool
    default: bool
    fingerprint: str | None
    notes: str
    problem: str | None


@dataclass(frozen=True)
class Description:
    """`pattern_shape` is the size of the darks, for a model that holds their fixed pattern."""

    name: str
    path: Path
    fingerprint: str
    pattern_shape: tuple[int, ...] | None
    manifest: Manifest


@dataclass(frozen=True)
class Verified:
    """A model whose hashes hold, and whose example replayed on `device` within `difference` noise sd."""

    name: str
    path: Path
    fingerprint: str
    device: str
    difference: float


def list_models() -> list[Listed]:
    """The built-in and installed models. A damaged one is listed with its problem."""
    default = None
    # A default that is gone must not hide the list from which to choose another.
    with suppress(ModelError):
        default = catalog.locate().resolve()
    listed = []
    for name, path in sorted(catalog.named_models().items()):
        built_in, chosen = path.parent == catalog.built_in_folder(), path.resolve() == default
        try:
            bundle = read_bundle(path)
        except ModelError as error:
            listed.append(Listed(name, path, built_in, chosen, None, "", str(error)))
        else:
            listed.append(
                Listed(name, path, built_in, chosen, bundle.fingerprint, bundle.manifest.notes, None)
            )
    return listed


def describe_model(model: ModelName = None) -> Description:
    path = catalog.locate(model)
    bundle = read_bundle(path)
    pattern = bundle.arrays(DETECTOR).get("pattern")
    shape = None if pattern is None else pattern.shape
    return Description(name_of(path), path, bundle.fingerprint, shape, bundle.manifest)


def verify_model(model: ModelName = None, *, device: str = "auto") -> Verified:
    """Check a model's hashes and replay its example. Raises ModelError if either fails."""
    path = catalog.locate(model)
    return _verify(catalog.load_model(path, device=device), name_of(path), path)


def install_model(
    source: str | os.PathLike[str], *, name: str | None = None, overwrite: bool = False, device: str = "auto"
) -> Verified:
    """Verify a folder or zip, and copy it to where `name` (by default its own) finds it.

    Installing the same model again changes nothing. Any other needs `overwrite` to take the name.
    """
    path = catalog.locate(Path(source))
    name = name_of(path) if name is None else name
    _check_name(name)
    model, target = catalog.load_model(path, device=device), catalog.installed_folder() / name
    verified = _verify(model, name, target)
    with suppress(ModelError):
        if read_bundle(target).fingerprint == verified.fingerprint:
            return verified
    reserve(target, MODEL)
    if os.path.lexists(target) and not overwrite:
        raise OutputError(
            f"{target}: another model is installed as {name}. Choose a new --name, or give --overwrite."
        )
    with publishing(target, MODEL) as partial:
        model.bundle.write(partial)
    return verified


def use_model(model: str | os.PathLike[str]) -> Description:
    """Make a model the default. A folder or zip is remembered by its absolute path, and is not copied."""
    found = describe_model(model)
    named = catalog.named_models().get(found.name) == found.path
    with publishing(catalog.default_file(), _CHOICE) as partial:
        partial.write_bytes(os.fsencode(found.name if named else found.path.absolute()) + b"\n")
    return found


def pack_model(
    model: ModelName = None, out: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> Path:
    """Verify a model and write it as one zip, by default NAME.zip in the working directory."""
    path = catalog.locate(model)
    target = zip_target(f"{name_of(path)}.zip" if out is None else out, path, overwrite=overwrite)
    loaded = catalog.load_model(path, device="cpu")
    replay_example(loaded)
    write_zip(target, loaded.bundle.contents())
    return target


def name_of(path: Path) -> str:
    """The name that a model's folder or zip suggests."""
    path = path.resolve() if path.name in ("", "..") else path
    return path.stem if path.suffix.lower() == ".zip" else path.name


def zip_target(out: str | os.PathLike[str], source: Path, *, overwrite: bool) -> Path:
    """`out` as a path, once it is clear that a zip of the model at `source` may be written there."""
    target = Path(out)
    with writing(target):
        if target.suffix.lower() != ".zip" or target.is_dir():
            raise UsageError(f"{target}: --out must name a file that ends in .zip.")
        if target.exists() and target.samefile(source):
            raise OutputError(f"{target}: this is the model itself. Choose another --out.")
        reserve(target, _PACK)
        if target.exists() and not overwrite:
            raise OutputError(f"{target}: already exists. Choose another --out, or give --overwrite.")
    return target


def write_zip(target: Path, files: Mapping[str, bytes]) -> None:
    with publishing(target, _PACK) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name, _ZIP_DATE)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)


def _is_own_zip(path: Path) -> bool:
    """Whether it holds a model or a BioImage.IO package of one, and nothing else."""
    with suppress(zipfile.BadZipFile, zlib.error, KeyError, ModelError), zipfile.ZipFile(path) as archive:
        if any(member.date_time != _ZIP_DATE for member in archive.infolist()):
            return False
        if CHECKSUM in archive.namelist():
            return set(archive.namelist()) == read_bundle(path).contents().keys()
        description = archive.read("rdf.yaml")
        return b'"name": "structnoise ' in description and all(
            name == "rdf.yaml" or f'"{name}"'.encode() in description for name in archive.namelist()
        )
    return False


_PACK = FileKind("a packed model", _is_own_zip)


def _verify(model: Model, name: str, path: Path) -> Verified:
    return Verified(name, path, model.bundle.fingerprint, model.device, replay_example(model))


def _check_name(name: str) -> None:
    if not catalog.is_safe_name(name):
        raise UsageError(
            f"{name!r} cannot name a model. Give --name with up to 64 letters and digits, and only "
            "'.', '_' or '-' between them, and not a name that Windows reserves."
        )
    for other, path in catalog.named_models().items():
        # Windows and macOS take names that differ only in case for one folder.
        if other.lower() == name.lower() and (other != name or path.parent == catalog.built_in_folder()):
            raise OutputError(f"{name} would hide the model {other} at {path}. Choose another --name.")
