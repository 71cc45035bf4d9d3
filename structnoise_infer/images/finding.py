"""From the files, folders and globs that a user names to a list of images."""

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from structnoise_infer.errors import InputError
from structnoise_infer.images.formats import TIFF, format_by_name, is_zarr
from structnoise_infer.images.guard import guarded, without_warnings
from structnoise_infer.marks import is_own_picture

_OWN_MARK = "structnoise"


@dataclass
class _Header:
    """What listing needs of a TIFF of this size and time: is it a result, and is it known to be no set?"""

    state: tuple[int, int]
    is_own: bool
    is_alone: bool


Headers: TypeAlias = dict[Path, _Header]


def find_images(inputs: Sequence[str | Path]) -> list[Path]:
    """The images that files, folders (not recursive) and globs name, in order and each once.

    A path that is named outright always stays, even if missing, so that a batch can report it.
    """
    found: list[Path] = []
    known: Headers = {}
    for given in inputs:
        path = Path(given)
        with guarded(path):
            matches = _expand(path, known)
        if not matches:
            raise InputError(
                f"{given}: no images found; subfolders, hidden files and earlier results are not searched"
            )
        # A shell's `*.png` names previews outright.
        found += [match for match in matches if not is_own_picture(match)]
    if inputs and not found:
        raise InputError(f"{inputs[0]}: is a preview that structnoise drew, and no scan")
    return _once_each(found, known)


def list_folder(folder: str | Path, known: Headers | None = None) -> list[Path]:
    """The images in one folder, perhaps none. A half-written file is listed and raises nothing.

    Give the same `known` each time, and only files that have changed are opened again.
    """
    known = {} if known is None else known
    with guarded(Path(folder)):
        entries = set(Path(folder).iterdir())
        for gone in known.keys() - entries:
            del known[gone]
        return _once_each(_images_among(entries, known), known)


def _expand(path: Path, known: Headers) -> list[Path]:
    # Unlike Path's, these tests say no to a path that cannot be reached or that Windows finds malformed.
    if os.path.isdir(path):  # noqa: PTH112
        return [path] if is_zarr(path) else _images_among(path.iterdir(), known)
    if os.path.lexists(path) or not re.search(r"[*?]|\[.+\]", str(path).removeprefix(path.anchor)):
        return [path]
    # Folders that exist are taken literally, brackets and all.
    root = next((parent for parent in path.parents if os.path.isdir(parent)), path.parent)  # noqa: PTH112
    pattern = str(path.relative_to(root))
    matches = [Path(match) for match in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
    images = _images_among(
        (
            root / match
            for match in matches
            if not any(_is_litter(part) or is_zarr(root / part) for part in match.parents[:-1])
        ),
        known,
    )
    # Brackets alone are more often part of a missing file's name than a pattern.
    return images if matches or re.search(r"[*?]", pattern) else [path]


def _images_among(paths: Iterable[Path], known: Headers) -> list[Path]:
    return sorted(
        (path for path in paths if not _is_litter(path) and _is_input(path, known)), key=_natural_order
    )


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """scan2 before scan10, and the same on every system."""
    parts = re.split(r"(\d+)", path.as_posix().casefold())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], path.as_posix()


def _is_litter(path: Path) -> bool:
    return (path.name.startswith(".") and path.name != "..") or ".partial" in path.name


def _is_input(path: Path, known: Headers) -> bool:
    # What cannot be told apart from an input counts as one: opening it then says what is wrong.
    with suppress(InputError), guarded(path):
        if is_zarr(path):
            return _OWN_MARK not in _zarr_attributes(path)
        if path.is_dir() or not format_by_name(path) or is_own_picture(path):
            return False
        if format_by_name(path) is TIFF:
            return not _header(path, known).is_own
    return True


def _zarr_attributes(path: Path) -> dict[str, object]:
    """Read as plain JSON, since importing zarr would slow down every listing."""
    if (path / "zarr.json").exists():
        return dict(json.loads((path / "zarr.json").read_bytes()).get("attributes", {}))
    return dict(json.loads((path / ".zattrs").read_bytes()))


def _once_each(paths: Iterable[Path], known: Headers) -> list[Path]:
    seen: set[str] = set()
    kept = []
    for path in paths:
        if (identity := _identity(path)) not in seen:
            kept.append(path)
            seen.update([identity, *map(_identity, _fellow_members(path, known))])
    return kept


def _identity(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))


def _fellow_members(path: Path, known: Headers) -> tuple[Path, ...]:
    if format_by_name(path) is TIFF:
        from structnoise_infer.images.ome_xml import embedded_xml, read_ome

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
        with without_warnings(), tifffile.TiffFile(path, is_lsm=False, is_scanimage=False) as tiff:
            known[path] = _Header(state, tiff.pages.first.software.startswith(_OWN_MARK), not tiff.is_ome)
    return known[path]
