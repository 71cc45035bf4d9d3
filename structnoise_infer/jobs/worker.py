"""Tasks, the crews that run them, and the one that computes: this process's threads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, TypeAlias, TypeVar

from structnoise_infer.engine.model import Model
from structnoise_infer.images import Image
from structnoise_infer.jobs.threads import Budget, Halt

T = TypeVar("T")
Result = TypeVar("Result", covariant=True)

Slot: TypeAlias = int | None
"""What a model is chosen for: one channel, or with None all of them."""

RESULT_BYTES = 256 * 2**20
NETWORK_BYTES = 768 * 2**20


class Task(Protocol[Result]):
    """It can be pickled, and only reads, so it may run anywhere and more than once."""

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds, apart from the network's."""

    def run(self, worker: "Worker", image: Image, halt: Halt) -> Result: ...


class Crew(Protocol):
    """Threads, processes or a cluster. It takes `width` tasks at once to keep it busy."""

    width: int

    def running(self, task: Task[T], image: Image, halt: Halt) -> AbstractContextManager[T]:
        """Wait for the result, which counts against a memory budget until the block ends."""

    def close(self) -> None: ...


class Worker:
    """Loaded models, and threads to run them on. Memory is bounded however many cores there are."""

    def __init__(self, models: Mapping[Slot, Model]) -> None:
        self._models = models
        # One more than the cores, to read and write while they all compute.
        self.width = max(model.workers for model in models.values()) + 1
        # The allocator keeps what each thread has freed, so steps get no more threads than run at once.
        self._pools = [ThreadPoolExecutor(count + 1, "structnoise-tile") for count in range(self.width)]
        self._results, self._network = Budget(RESULT_BYTES), Budget(NETWORK_BYTES)

    def model(self, channel: int) -> Model:
        return self._models.get(channel) or self._models[None]

    @contextmanager
    def running(self, task: Task[T], image: Image, halt: Halt) -> Iterator[T]:
        with self._results.holding(task.nbytes):
            halt.check()
            yield task.run(self, image, halt)

    def spread(self, steps: Sequence[Callable[[], T]], nbytes: int) -> list[T]:
        """Run steps that each need `nbytes` for the network, as many at once as cores and memory allow."""

        def run(step: Callable[[], T]) -> T:
            with self._network.holding(nbytes):
                return step()

        count = max(1, min(self.width, NETWORK_BYTES // nbytes))
        if len(steps) == 1 and count == self.width:
            return [run(steps[0])]
        futures = [self._pools[count - 1].submit(run, step) for step in steps]
        wait(futures)
        return [future.result() for future in futures]

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown()
