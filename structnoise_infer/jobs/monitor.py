"""Progress and stopping, for work that several threads share."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

POLL_SECONDS = 0.2

type Progress = Callable[[str, float], None]
"""Takes a label, and the share of that work which is done."""


class Stopped(BaseException):
    """Like KeyboardInterrupt, it passes through every handler of errors."""


class Monitor:
    """Only the main thread sees Ctrl-C, so the others call `check` between steps.

    It raises once `stop` was called or one of the `events` is set.
    """

    def __init__(self, progress: Progress = lambda label, done: None, *events: threading.Event) -> None:
        self._progress, self._events = progress, (*events, threading.Event())

    def child(self, progress: Progress | None = None) -> Monitor:
        """For a part of the work, which can be stopped on its own."""
        return Monitor(progress or self._progress, *self._events)

    def stop(self) -> None:
        self._events[-1].set()

    def check(self) -> None:
        if any(event.is_set() for event in self._events):
            raise Stopped

    def report(self, label: str, done: float) -> None:
        self.check()
        self._progress(label, done)


def result_of[T](future: Future[T]) -> T:
    """In short waits, since on Windows an endless one is deaf to Ctrl-C."""
    while not wait([future], POLL_SECONDS).done:
        pass
    return future.result()
