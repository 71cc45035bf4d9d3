"""Give a file or folder its final name only when it is whole."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from structnoise_infer.errors import OutputError

_RENAME_WAITS = (0.05, 0.2, 0.5, 1.0, 2.0, 4.0)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report an operating-system failure as an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot be written: {error.strerror or error}") from error


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def publish(partial: Path, final: Path) -> None:
    """Rename `partial` to `final`. What `final` held is deleted only once its successor is in place."""
    if not final.exists() or (final.is_file() and partial.is_file()):
        _rename(partial, final)
        return
    previous = final.with_name(f"{final.name}.partial-old")
    remove(previous)
    _rename(final, previous)
    try:
        _rename(partial, final)
    except OSError:
        _rename(previous, final)
        raise
    remove(previous)


@contextmanager
def publishing(final: Path) -> Iterator[Path]:
    """Yield a path to write to, and publish it as `final` unless the block fails."""
    partial = final.with_name(f"{final.name}.partial-{os.getpid()}")
    with writing(final):
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            publish(partial, final)
        finally:
            remove(partial)


def _rename(source: Path, target: Path) -> None:
    # On Windows, a viewer or a virus scanner that holds either path open blocks the rename for a while.
    for wait in _RENAME_WAITS:
        try:
            source.replace(target)
        except PermissionError:
            time.sleep(wait)
        else:
            return
    source.replace(target)
