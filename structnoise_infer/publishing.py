"""Give a file or folder its final name only when it is whole."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from structnoise_infer.errors import OutputError
from structnoise_infer.ownership import NEW, FileKind, FolderKind, claim, remove

_RENAME_WAITS = (0.05, 0.2, 0.5, 1.0, 2.0, 4.0)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report an operating-system failure as an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot be written: {error.strerror or error}") from error


def reserve(final: Path, kind: FileKind | FolderKind) -> None:
    """Refuse now, before any work, a name that `publish` would refuse."""
    with writing(final):
        claim(final, kind)


def publish(partial: Path, final: Path, kind: FileKind | FolderKind) -> None:
    """Rename `partial` to `final`, where only an earlier one of this `kind` may lie.

    That is deleted only once its successor is in place.
    """
    claim(final, kind)
    if not final.is_dir():
        _rename(partial, final)
        return
    previous = _scratch_name(final)
    _rename(final, previous)
    try:
        _rename(partial, final)
    except OSError:
        _rename(previous, final)
        raise
    remove(previous, kind)


@contextmanager
def publishing(final: Path, kind: FileKind | FolderKind = NEW) -> Iterator[Path]:
    """Yield a path to write to, and publish it as `final` unless the block fails."""
    partial = _scratch_name(final)
    with writing(final):
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            publish(partial, final, kind)
        finally:
            # Nothing but this call has ever known the name.
            if partial.is_dir():
                shutil.rmtree(partial)
            partial.unlink(missing_ok=True)


def _scratch_name(final: Path) -> Path:
    return final.with_name(f"{final.name}.partial-{secrets.token_hex(4)}")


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
