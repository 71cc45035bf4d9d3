"""What threads that share a run need: a way to stop, a memory budget, and results in order."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.2


class Halted(BaseException):
    """Like KeyboardInterrupt, it passes through every handler of errors."""


class Halt(threading.Event):
    """Only the main thread sees Ctrl-C, so the others call `check` between steps."""

    def check(self) -> None:
        if self.is_set():
            raise Halted


class Budget:
    """Bytes that threads borrow, first come first served. One that wants more than all runs alone."""

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._turn, self._changed = threading.Lock(), threading.Condition()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        size = min(size, self._size)
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify()


def outcome_of(future: Future[T]) -> T:
    """In short waits, since on Windows an endless one is deaf to Ctrl-C."""
    while not wait([future], POLL_SECONDS).done:
        pass
    return future.result()


@contextmanager
def in_order(futures: Iterable[Future[T]], ahead: int, halt: Halt) -> Iterator[Iterator[T]]:
    """Give the results in order, while `ahead` of the lazily started futures run.

    If the block ends early, `halt` is set. No future outlives it.
    """
    running: deque[Future[T]] = deque()

    def oldest() -> T:
        result = outcome_of(running[0])
        running.popleft()
        return result

    def results() -> Iterator[T]:
        for future in futures:
            running.append(future)
            if len(running) >= ahead:
                yield oldest()
        while running:
            yield oldest()

    try:
        yield results()
    finally:
        if running:
            halt.set()
            wait([future for future in reversed(running) if not future.cancel()])
