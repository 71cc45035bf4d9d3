"""Tell whether an input is still being written."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

type Stamp = dict[Path, tuple[int, int] | None]


def stamp(paths: Iterable[Path]) -> Stamp:
    """The size and modification time of each file, and of those in each folder. None if one is gone."""
    found: Stamp = {}
    for path in paths:
        walked = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
        for file in walked or [path]:
            found[file] = size_and_time(file)
    return found


def size_and_time(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def other_files(paths: Iterable[Path], files: Iterable[Path]) -> set[Path]:
    """Those of an image's `files` that a stamp of `paths` does not cover: the rest of a multi-file set."""
    roots = {path.absolute() for path in paths}
    return {file for file in files if file not in roots and roots.isdisjoint(file.parents)}
