"""From the files, folders and globs that a user names to a list of images."""

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from structnoise_infer.errors import InputError
from structnoise_infer.images.formats import TIFF, Format, format_by_name, format_of, is_zarr
from structnoise_infer.images.guard import RefusalError, guarded, without_warnings
from structnoise_infer.marks import OWN_MARK, is_own_picture

# NAME.partial, NAME.partial-log and the like.
_OWN_UNFINISHED = re.compile(r"\.partial(-\w+)?\Z")
_COPY_SUFFIXES = (".part", ".filepart", ".crdownload", ".tmp")
_NAMED_IN_ERRORS = 3
SUBFOLDER = "is a subfolder, which is not searched"


@dataclass(frozen=True)
class LeftOut:
    """A file or folder that was seen and is no input."""

    path: Path
    reason: str


@dataclass
class Listing:
    """Everything that was seen is in one of the two lists. `found_in` has each image's folder or glob."""

    images: list[Path] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    found_in: dict[Path, Path] = field(default_factory=dict)


@dataclass
class _Header:
    """What listing needs of a file of this size and time: is it a result, and is it known to be no set?"""

    state: tuple[int, int]
    format: Format | None
    is_own: bool = False
    is_alone: bool = True


type Headers = dict[Path, _Header]


def find_images(inputs: Sequence[str | Path]) -> list[Path]:
    """The images that files, folders (not recursive) and globs name, in order and each once.

    A path that is named outright always stays, even if missing, so that a batch can report it.
    """
    return list_inputs(inputs).images


def list_inputs(inputs: Sequence[str | Path]) -> Listing:
    """The same, with what was left out and why."""
    found = Listing()
    known: Headers = {}
    for given in inputs:
        with guarded(Path(given)):
            part = _expand(Path(given), known)
        if not part.images and part.left_out != [_preview(Path(given))]:
            raise _no_images(given, part)
        found.images += part.images
        found.left_out += part.left_out
        found.found_in |= {path: Path(given) for path in part.images if path != Path(given)}
    if inputs and not found.images:
        raise _no_images(inputs[0], found)
    return _once_each(found, known)


def list_folder(folder: str | Path, known: Headers | None = None) -> list[Path]:
    """The images in one folder, perhaps none. A half-written file is listed and raises nothing."""
    return list_entries(Path(folder), {} if known is None else known).images


def list_entries(folder: Path, known: Headers) -> Listing:
    """The same, with what was left out. Given the same `known`, it opens only files that have changed."""
    with guarded(folder):
        entries = set(folder.iterdir())
        for gone in known.keys() - entries:
            del known[gone]
        return _once_each(_sort_out(entries, known), known)


def is_zarr_result(path: Path) -> bool:
    return is_zarr(path) and OWN_MARK in _zarr_attributes(path)


def _no_images(given: str | Path, found: Listing) -> InputError:
    reasons = [f"; {one.path.name} {one.reason}" for one in found.left_out[:_NAMED_IN_ERRORS]]
    rest = len(found.left_out) - len(reasons)
    return InputError(f"{given}: no images found{''.join(reasons)}" + f"; and {rest:,} more" * (rest > 0))


def _expand(path: Path, known: Headers) -> Listing:
    # Unlike Path's, these tests say no to a path that cannot be reached or that Windows finds malformed.
    if os.path.isdir(path):  # noqa: PTH112
        return Listing([path]) if is_zarr(path) else _sort_out(path.iterdir(), known)
    if os.path.lexists(path) or not re.search(r"[*?]|\[.+\]", str(path).removeprefix(path.anchor)):
        # A shell's `*.png` names previews outright.
        return Listing([], [_preview(path)]) if is_own_picture(path) else Listing([path])
    # Folders that exist are taken literally, brackets and all.
    root = next((parent for parent in path.parents if os.path.isdir(parent)), path.parent)  # noqa: PTH112
    pattern = str(path.relative_to(root))
    matches = [Path(match) for match in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
    # Brackets alone are more often part of a missing file's name than a pattern.
    if not matches and not re.search(r"[*?]", pattern):
        return Listing([path])

    def stands_for_its_files(folder: Path) -> bool:
        return bool(_OWN_UNFINISHED.search(folder.name)) or is_zarr(folder)

    # The subfolders that hold matches were searched, and so are not left out.
    searched = {part for match in matches for part in match.parents[:-1]}
    closed = {part for part in searched if stands_for_its_files(root / part)}
    searched -= closed
    kept = (match for match in matches if closed.isdisjoint(match.parents) and match not in searched)
    return _sort_out((root / match for match in kept), known)


def _sort_out(paths: Iterable[Path], known: Headers) -> Listing:
    found = Listing()
    for path in sorted(paths, key=natural_order):
        if left_out := _why_left_out(path, known):
            found.left_out.append(left_out)
        else:
            found.images.append(path)
    return found


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """scan2 before scan10, and the same on every system."""
    parts = re.split(r"(\d+)", path.as_posix().casefold())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], path.as_posix()


def _preview(path: Path) -> LeftOut:
    return LeftOut(path, "is a preview that structnoise drew")


def _why_left_out(path: Path, known: Headers) -> LeftOut | None:
    if path.name.startswith(".") and path.name != "..":
        return LeftOut(path, "is hidden")
    if _OWN_UNFINISHED.search(path.name):
        return LeftOut(path, "is named as unfinished work")
    if path.suffix.lower() in _COPY_SUFFIXES:
        return LeftOut(path, "is named as an unfinished copy")
    if path.name == "DICOMDIR":
        return LeftOut(path, "is an index of DICOM files")
    result = LeftOut(path, "is an earlier result")
    try:
        with guarded(path):
            if is_zarr(path):
                return result if is_zarr_result(path) else None
            if path.is_dir():
                return LeftOut(path, SUBFOLDER)
            if path.exists() and not path.is_file():
                return LeftOut(path, "is a pipe, a socket or a device")
            if is_own_picture(path):
                return _preview(path)
            header = _header(path, known)
    except InputError as error:
        # What cannot be told apart from an input counts as one: opening it then says what is wrong.
        with suppress(InputError), guarded(path):
            if format_by_name(path) or format_of(path):
                return None
        return LeftOut(path, str(error).removeprefix(f"{path}: "))
    if header.format is None:
        return LeftOut(path, "is not an image in a supported format")
    return result if header.is_own else None


def _zarr_attributes(path: Path) -> dict[str, object]:
    """Read as plain JSON, since importing zarr would slow down every listing."""
    if (path / "zarr.json").exists():
        return dict(json.loads((path / "zarr.json").read_bytes()).get("attributes", {}))
    return dict(json.loads((path / ".zattrs").read_bytes()))


def _once_each(found: Listing, known: Headers) -> Listing:
    read_by: dict[str, Path] = {}
    images, repeats = [], []
    for path in found.images:
        if (first := read_by.get(_identity(path))) is None:
            images.append(path)
            read_by.update(dict.fromkeys(map(_identity, (path, *_fellow_members(path, known))), path))
        elif path != first:
            repeats.append(LeftOut(path, f"is read already, as {first} or a part of it"))
    # What a folder leaves out may have been named outright too.
    left_out = [one for one in found.left_out if _identity(one.path) not in read_by]
    return Listing(images, list(dict.fromkeys([*left_out, *repeats])), found.found_in)


def _identity(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))


def _fellow_members(path: Path, known: Headers) -> tuple[Path, ...]:
    if format_by_name(path) is TIFF and os.path.isfile(path):  # noqa: PTH113
        from structnoise_infer.images.readers.ome_xml import embedded_xml, read_ome

        with suppress(InputError), guarded(path), without_warnings():
            header = _header(path, known)
            if not header.is_alone and (ome := read_ome(path, embedded_xml(path))):
                # A set is read again each time, since its other files can change while this one does not.
                header.is_alone = ome.files == (path,)
                return ome.files
    return ()


def _header(path: Path, known: Headers) -> _Header:
    import tifffile

    status = path.stat()
    state = status.st_size, status.st_mtime_ns
    if path not in known or known[path].state != state:
        header = _Header(state, format_by_name(path))
        if header.format is None:
            with suppress(RefusalError):
                header.format = format_of(path)
        if header.format is TIFF:
            with without_warnings(), tifffile.TiffFile(path, is_lsm=False, is_scanimage=False) as tiff:
                header.is_own = tiff.pages.first.software.startswith(OWN_MARK)
                header.is_alone = not tiff.is_ome
        known[path] = header
    return known[path]
