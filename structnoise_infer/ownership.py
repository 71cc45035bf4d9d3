"""The one rule for replacing or removing: only files that structnoise can show it wrote are ever deleted."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from structnoise_infer.errors import OutputError

# File browsers leave these in any folder that they show, and make them again.
_THUMBNAILS = re.compile(r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini")
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class FileKind:
    """A kind of file that structnoise writes, such as "a report". `is_own` tells one by its content."""

    name: str
    is_own: Callable[[Path], bool]

    @classmethod
    def starting(cls, name: str, pattern: bytes) -> FileKind:
        """The files whose first bytes match a regular expression."""

        def is_own(path: Path) -> bool:
            with path.open("rb") as stream:
                return re.match(pattern, stream.read(_HEAD_BYTES), re.DOTALL) is not None

        return cls(name, is_own)


@dataclass(frozen=True)
class FolderKind:
    """A kind of folder. `own_files` gives the relative POSIX names of what structnoise wrote in one."""

    name: str
    own_files: Callable[[Path], set[str]]


NEW = FileKind("a file", lambda path: False)
"""Replaces nothing."""
SCRATCH = FileKind("unfinished work", lambda path: True)
"""A file that may be cut short anywhere, so that only its name shows whose it is: NAME.partial-log."""


def claim(path: Path, kind: FileKind | FolderKind) -> list[str]:
    """Raise OutputError unless all that lies at `path` is structnoise's. Returns a folder's entries."""
    if not os.path.lexists(path):
        return []
    if not path.is_symlink():
        if isinstance(kind, FileKind) and path.is_file() and kind.is_own(path):
            return []
        if isinstance(kind, FolderKind) and path.is_dir():
            own, found = kind.own_files(path), list(entries(path))
            if own or not found:
                _refuse_additions(path, found, own)
                return found
    raise OutputError(
        f"{path}: exists, and is not {kind.name} as structnoise wrote it, so it is never replaced. "
        "Move it, or choose another name."
    )


def remove(path: Path, kind: FileKind | FolderKind) -> None:
    """Delete what `claim` allows. A file that arrives meanwhile stays, and so does its folder."""
    found = claim(path, kind)
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for name in reversed(found):
        if name.endswith("/"):
            (path / name).rmdir()
        else:
            # macOS deletes "._x" along with "x".
            (path / name).unlink(missing_ok=True)
    path.rmdir()


def entries(folder: Path, prefix: str = "") -> Iterator[str]:
    """The relative names at any depth. A folder's ends in "/" and comes first. Links are not followed."""
    with os.scandir(folder) as scan:
        found = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan)
    for name, is_folder in found:
        yield prefix + name + "/" * is_folder
        if is_folder:
            yield from entries(folder / name, f"{prefix}{name}/")


def _refuse_additions(path: Path, found: list[str], own: set[str]) -> None:
    folders = {name[: slash.end()] for name in own for slash in re.finditer("/", name)}
    for name in found:
        known = name in own or name in folders or _THUMBNAILS.fullmatch(name.rpartition("/")[2])
        if not known or (path / name).is_symlink():
            raise OutputError(
                f"{path}: holds {name.rstrip('/')!r}, which is not as structnoise wrote it, so nothing is "
                "replaced. Move that out, or choose another name."
            )
