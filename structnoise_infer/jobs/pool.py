"""The one pool of threads that computes, and the one budget of memory that it keeps to."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from itertools import count
from typing import Any, Protocol

from structnoise_infer.engine.model import Model
from structnoise_infer.engine.resources import Resources
from structnoise_infer.images import Image
from structnoise_infer.jobs.monitor import POLL_SECONDS, Monitor, result_of

type Slot = int | None
"""What a model is chosen for: one channel, or with None all of them."""
type Models = Callable[[int], Model]
"""Gives a channel's model."""

BUDGET_BYTES = 2**30


class Task[Result](Protocol):
    """It only reads, so it may run anywhere and more than once."""

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes while it runs."""

    def run(self, models: Models, image: Image, resources: Resources) -> Result: ...


class Pool(Protocol):
    """This process's threads, or a cluster. It takes `width` tasks at once to keep it busy."""

    width: int

    def map[T](self, tasks: Iterable[Task[T]], image: Image, monitor: Monitor) -> Generator[T]:
        """The results in order, while the next few tasks run. Closing the generator stops them."""

    def close(self) -> None: ...


class Inline(Executor):
    """The caller's own thread, for work that is shorter than handing it to another."""

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class Budget:
    """Bytes that threads borrow, first come first served. One that wants more than all runs alone."""

    def __init__(self, size: int) -> None:
        self._size, self._used = size, 0
        self._turn, self._changed = threading.Lock(), threading.Condition()

    def take(self, size: int, monitor: Monitor) -> None:
        with self._turn, self._changed:
            while self._used and self._used + size > self._size:
                self._changed.wait(POLL_SECONDS)
                monitor.check()
            self._used += size

    def give_back(self, size: int) -> None:
        with self._changed:
            self._used -= size
            self._changed.notify()


class LocalPool:
    """A thread for each core. A slot with several models has one on each GPU, and tasks take them in turn."""

    def __init__(self, models: Mapping[Slot, Sequence[Model]]) -> None:
        self._models, self._turns = models, count()
        self._cores = max(copies[0].workers for copies in models.values())
        # While a GPU computes one task, a thread reads the next.
        self.width = max(self._cores, *(2 * len(one) for one in models.values() if one[0].device != "cpu"), 1)
        self._threads = ThreadPoolExecutor(self.width, "structnoise-compute")
        self._budget = Budget(BUDGET_BYTES * max(map(len, models.values())))

    def map[T](self, tasks: Iterable[Task[T]], image: Image, monitor: Monitor) -> Generator[T]:
        running: deque[Future[T]] = deque()
        monitor = monitor.child()

        def oldest() -> T:
            result = result_of(running[0])
            running.popleft()
            return result

        try:
            for task in tasks:
                running.append(self._submit(task, image, monitor))
                # Finished results are outside the budget, so only few may wait.
                while len(running) > min(self.width, max(1, BUDGET_BYTES // task.nbytes)):
                    yield oldest()
            while running:
                yield oldest()
        finally:
            monitor.stop()
            wait([future for future in reversed(running) if not future.cancel()])

    def close(self) -> None:
        self._threads.shutdown()

    def _submit[T](self, task: Task[T], image: Image, monitor: Monitor) -> Future[T]:
        """It is the caller who waits for memory, so that a thread with no task is free to help another."""
        turn, nbytes = next(self._turns), task.nbytes

        def model_of(channel: int) -> Model:
            copies = self._models.get(channel) or self._models[None]
            return copies[turn % len(copies)]

        monitor.check()
        self._budget.take(nbytes, monitor)
        try:
            future = self._threads.submit(
                task.run, model_of, image, Resources(self._cores, self._share, monitor.check)
            )
        except BaseException:
            self._budget.give_back(nbytes)
            raise
        future.add_done_callback(lambda _: self._budget.give_back(nbytes))
        return future

    def _share[Item, T](self, function: Callable[[Item], T], items: Sequence[Item], /) -> Iterator[T]:
        """A task's own `map`. Idle threads take some of the items, and the task does the rest itself."""
        if len(items) == 1 or self.width == 1:
            yield from map(function, items)
            return
        futures = {n: self._threads.submit(function, item) for n, item in enumerate(items)}
        try:
            for first in range(len(items)):
                for n in range(first, len(items)):
                    if futures[first].done():
                        break
                    if futures[n].cancel():
                        futures[n] = Inline().submit(function, items[n])
                yield futures.pop(first).result()
        finally:
            wait([future for future in reversed(futures.values()) if not future.cancel()])
