"""What the series of one open file share: a lock, a file handle, a cache and a scratch file."""

import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, BinaryIO

from structnoise_infer.arrays import Array
from structnoise_infer.images.guard import RefusalError

MAX_CACHE_BYTES = 384 * 2**20
# What the key, the array object and the entry take; it bounds a cache of tiny blocks.
_ENTRY_BYTES = 512


class Access(ExitStack):
    """Hold `lock` while calling a method. Readers add their library's handles with `enter_context`."""

    def __init__(self, scratch_folder: Path | None = None) -> None:
        super().__init__()
        self._scratch_folder = scratch_folder
        self.lock = threading.Lock()
        self.closed = False
        self._handle: tuple[Path, BinaryIO] | None = None
        self._blocks: OrderedDict[Hashable, Array] = OrderedDict()
        self._held = 0
        self._budget = 8 * 2**20
        self._scratch: IO[bytes] | None = None

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self._blocks.clear()
            self._close_handle()
            super().close()

    def _close_handle(self) -> None:
        if self._handle:
            self._handle[1].close()
            self._handle = None

    def read_bytes(self, path: Path | None, offset: int, count: int) -> bytes:
        """Plain reads: a memory map counts as resident, and kills the process if a share drops out.

        A `path` of None is the scratch file.
        """
        file = self._scratch_file() if path is None else self._file(path)
        file.seek(offset)
        data = file.read(count)
        if len(data) < count:
            raise RefusalError(f"{path.name if path else 'it'} was cut short while it was being read")
        return data

    def _file(self, path: Path) -> IO[bytes]:
        if not self._handle or self._handle[0] != path:
            # One handle at a time, since a data set can have more files than a process may open.
            self._close_handle()
            self._handle = path, path.open("rb")
        return self._handle[1]

    def _scratch_file(self) -> IO[bytes]:
        if not self._scratch:
            self._scratch = self.enter_context(tempfile.TemporaryFile(buffering=0, dir=self._scratch_folder))  # noqa: SIM115
        return self._scratch

    def spill(self, data: bytes) -> int:
        """Append to the scratch file, which vanishes even if the process is killed. Returns the offset."""
        try:
            file = self._scratch_file()
            offset, rest = file.seek(0, os.SEEK_END), memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            if self._scratch_folder:
                raise
            raise OSError(
                error.errno,
                f"it has to be unpacked in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a folder with room for its pixels",
            ) from error
        return offset

    def reserve(self, size: int) -> None:
        """Let the cache grow to `size` bytes."""
        self._budget = min(max(self._budget, size), MAX_CACHE_BYTES)

    def cached(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        """The block under `key`. The newest block stays even if it alone is past the budget."""
        if key in self._blocks:
            self._blocks.move_to_end(key)
            return self._blocks[key]
        self._evict(keep=0)  # First, so that two oversized blocks are never held together.
        block = self._blocks[key] = decode()
        self._held += block.nbytes + _ENTRY_BYTES
        self._evict(keep=1)
        return block

    def _evict(self, keep: int) -> None:
        while self._held > self._budget and len(self._blocks) > keep:
            self._held -= self._blocks.popitem(last=False)[1].nbytes + _ENTRY_BYTES
