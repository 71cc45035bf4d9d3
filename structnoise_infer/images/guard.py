"""Turns whatever a format library raises, logs or warns into one InputError, or into silence."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from structnoise_infer.errors import MEMORY_ADVICE, InputError, StructnoiseError


class RefusalError(Exception):
    """The reason why an image is refused. `guarded` puts the path in front."""


COPY_AGAIN = "copy it again, or wait until it is written"


_muted = ContextVar("muted", default=False)
_warning_filters = threading.RLock()
_PYDICOM_LOGS = ("pydicom", "pydicom.pixels.decoders.base")

# A filter, unlike a level, leaves the host program's own use of these libraries as loud as it was.
for _library in ("tifffile", "imagecodecs", "liffile", "nd2", "nibabel.global", *_PYDICOM_LOGS):
    logging.getLogger(_library).addFilter(lambda _: not _muted.get())


@contextmanager
def guarded(path: Path | None) -> Iterator[None]:
    """Mute the libraries' logs, and report any failure as one line that starts with the path."""
    token = _muted.set(True)
    try:
        yield
    except StructnoiseError:
        raise
    except Exception as error:  # Parsers raise every kind of exception on damaged bytes.
        raise InputError(f"{path or 'array'}: {' '.join(reason(error).split())}") from error
    finally:
        _muted.reset(token)


def reason(error: Exception) -> str:
    if isinstance(error, RefusalError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"cannot be read: {MEMORY_ADVICE}"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    # Whether the file or the library is at fault cannot be told from here.
    return f"cannot be decoded ({type(error).__name__}: {str(error)[:300]})"


@contextmanager
def without_warnings() -> Iterator[None]:
    """Hide warnings. The filters are global, so overlapping threads would restore each other's."""
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
