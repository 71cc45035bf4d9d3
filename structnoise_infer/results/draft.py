"""An unfinished result: its lock, its chunks, and the log of blocks from which a run resumes."""

import re
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from structnoise_infer.ownership import SCRATCH, FolderKind, claim, entries, remove

# Earlier work may have had any layout and version, and may have been stopped before its metadata.
_STORE_ENTRY = re.compile(
    r"(variance/|(samples|noise)/)?(\d+/|c/)*(\d+|\.zarray|\.zattrs|\.zgroup|zarr\.json)?"
)
_STORE = FolderKind(SCRATCH.name, lambda path: set(filter(_STORE_ENTRY.fullmatch, entries(path))))


class Entry(msgspec.Struct, frozen=True):
    """One finished block. `ranges` bound its mean and its variance, and are absent if all is NaN."""

    checksums: dict[str, int]
    missing: int
    outlying: int
    copied: int
    clipped: int
    ranges: tuple[tuple[float, float], ...]
    devices: list[str]


class Draft:
    """Use it only inside `locked`.

    `key` is one line that tells which result this is. It holds the input's hash, so it may take long:
    new work does not wait for it. `check` is called during long steps, and may raise to stop them.
    """

    def __init__(self, final: Path, key: Future[bytes], check: Callable[[], None]) -> None:
        self._key, self._check = key, check
        self._unlogged: list[Entry] = []
        self.store, self.turned, self.tiff, self._log, self._lock = (
            final.with_name(f"{final.name}.partial{ending}")
            for ending in ("", "-turned", "-tif", "-log", "-lock")
        )
        self.saved_bytes = 0
        self.has_work = False

    @contextmanager
    def locked(self, waiting: Callable[[], None]) -> Iterator[None]:
        """Wait for any other writer. The system frees the lock of a process that is killed."""
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=1)
            except Timeout:
                self._check()
                waiting()
        try:
            claim(self.store, _STORE)
            yield
        finally:
            # Deleted while held, which filelock's waiters notice. On Windows the release deletes it.
            with suppress(OSError):
                self._lock.unlink()
            lock.release()

    def resume(self) -> list[Entry]:
        """The blocks that an earlier run with this key finished, up to the first damaged one."""
        lines = self._log.read_bytes().split(b"\n") if self._log.exists() else []
        done = []
        # So that a stop in the steps below deletes nothing.
        self.has_work = bool(lines)
        if lines and lines[0] == self._key.result():
            # A kill cuts the log short, and a power cut can empty chunks that the log lists.
            with suppress(msgspec.DecodeError, FileNotFoundError):
                for line in lines[1:]:
                    entry = msgspec.json.decode(line, type=Entry)
                    if not all(self._intact(*file) for file in entry.checksums.items()):
                        break
                    done.append(entry)
        self.has_work = bool(done)
        if done:
            self.discard_copies()
            with self._log.open("r+b") as log:
                log.truncate(len(b"\n".join(lines[: len(done) + 1])))
        else:
            self.discard()
        return done

    def add(self, entry: Entry) -> None:
        self._unlogged.append(entry)
        if self._key.done():
            self.flush()

    def flush(self) -> None:
        """Log the blocks that were finished before the key was."""
        if self._unlogged:
            lines = [b"" if self.has_work else self._key.result(), *map(msgspec.json.encode, self._unlogged)]
            with self._log.open("ab") as log:
                log.write(b"\n".join(lines))
            self._unlogged, self.has_work = [], True

    def discard(self) -> None:
        remove(self._log, SCRATCH)
        remove(self.store, _STORE)
        self.discard_copies()

    def discard_copies(self) -> None:
        """What is copied from the finished store cannot be resumed."""
        remove(self.tiff, SCRATCH)
        remove(self.turned, _STORE)

    def _intact(self, name: str, checksum: int) -> bool:
        self._check()
        content = (self.store / name).read_bytes()
        self.saved_bytes += len(content)
        return zlib.crc32(content) == checksum
