"""A model's share of the CPU, which all the threads that call it divide among themselves."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

Poll: TypeAlias = Callable[[], None]
"""Called often during long work, from any thread. It raises to end that work."""


def carry_on() -> None:
    """The poll that never ends anything."""


def usable_cores() -> int:
    """A batch system or `taskset` may allow this process fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Inline(Executor):
    """The caller's own thread, for work that is shorter than handing it to another."""

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


def pool_for(tasks: int, threads: int) -> Executor:
    return ThreadPoolExecutor(threads) if tasks > 1 else Inline()


class Cores:
    """Whoever computes holds a core, and asks for no other while it does."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._free, self._turn = threading.Semaphore(count), threading.Lock()

    @contextmanager
    def held(self, count: int = 1) -> Iterator[None]:
        with ExitStack() as holding:
            # Two threads that each gathered half of the cores would wait for ever.
            with self._turn:
                for _ in range(count):
                    holding.enter_context(self._free)
            yield

    def run(
        self,
        work: Callable[[Item, Poll], Result],
        items: Sequence[Item],
        collect: Callable[[Item, Result], None],
        poll: Poll,
    ) -> None:
        """Do each item on a core, and collect the results in order. After an error the rest stop promptly."""
        failures: list[BaseException] = []

        def go_on() -> None:
            if failures:
                raise failures[0]
            poll()

        @contextmanager
        def ending_the_rest() -> Iterator[None]:
            try:
                yield
            except BaseException as failure:
                failures.append(failure)
                raise

        def on_a_core(item: Item) -> Result:
            with self.held(), ending_the_rest():
                go_on()
                return work(item, go_on)

        with pool_for(len(items), self.count) as pool, ending_the_rest():
            for item, result in zip(items, pool.map(on_a_core, items), strict=True):
                collect(item, result)
