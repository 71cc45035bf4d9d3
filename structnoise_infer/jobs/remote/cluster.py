"""Workers on a Dask cluster. Dask itself runs a task again if its worker dies."""

import logging
import pickle
import platform
import threading
import time
import uuid
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

from distributed import Client, KilledWorker, Reschedule, WorkerPlugin, get_worker
from distributed.comm.addressing import resolve_address

from structnoise_infer.errors import UsageError, WorkerError
from structnoise_infer.images import Image
from structnoise_infer.jobs.monitor import POLL_SECONDS, Monitor, Stopped
from structnoise_infer.jobs.pool import Budget, Task
from structnoise_infer.jobs.remote.messages import VERSIONS, SharedImage, unpack
from structnoise_infer.jobs.remote.worker import Worker

CONNECT_SECONDS = 5.0
_RECEIVED_BYTES = 2**30
_LOG = logging.getLogger("distributed.client")
_SAME = "Install the same versions for the command, the scheduler and every worker."


class Cluster:
    """A pool whose size may change while it runs. Results wait on their workers until there is room here."""

    width = 256

    def __init__(self, address: str, models: bytes, threads: int, monitor: Monitor) -> None:
        self._address, self._received = address, Budget(_RECEIVED_BYTES)
        self._name = f"structnoise-{uuid.uuid4().hex}"
        if not address.strip():
            raise UsageError("--scheduler needs an address, such as tcp://HOST:8786.")
        with self._reporting("cannot be reached", "Is it running, and is the address right?"):
            # First, since a client that fails on its address hangs when it is collected.
            resolve_address(address)
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        _LOG.addFilter(self._without_tracebacks)
        try:
            with self._reporting("cannot be sent the model", _SAME):
                # A plugin also reaches the workers that join later.
                self._client.register_plugin(_Plugin(models, threads), name=self._name)
            while not self._has_workers():
                monitor.report(f"{address}: waiting for workers", 0)
                time.sleep(1)
        except BaseException:
            self.close()
            raise

    def map[T](self, tasks: Iterable[Task[T]], image: Image, monitor: Monitor) -> Generator[T]:
        shared, waiting = SharedImage.of(image), iter(tasks)
        running: deque[tuple[Any, int]] = deque()
        reporting = partial(
            self._reporting, f"failed on {image.label}", "The same command continues from here."
        )
        try:
            while True:
                for task in islice(waiting, self.width - len(running)):
                    request = pickle.dumps((task, shared))
                    with reporting():
                        sent = self._client.submit(_answer, self._name, VERSIONS, request, pure=False)
                    running.append((sent, task.nbytes))
                if not running:
                    return
                (future, nbytes), done = running[0], threading.Event()
                future.add_done_callback(lambda _, done=done: done.set())
                while not (future.done() or done.wait(POLL_SECONDS)):
                    monitor.check()
                # Most of a task's memory is the network's, which stays on the worker.
                self._received.take(nbytes // 8, monitor)
                try:
                    with reporting():
                        answer = future.result()
                    running.popleft()[0].release()
                    yield unpack(answer)
                finally:
                    self._received.give_back(nbytes // 8)
        finally:
            for future, _ in running:
                future.release()

    def close(self) -> None:
        # The scheduler may be gone, and the error that says so is already on its way.
        with suppress(Exception):
            if self._client.status == "running":
                self._client.unregister_worker_plugin(self._name)
        self._client.close()
        _LOG.removeFilter(self._without_tracebacks)

    def _without_tracebacks(self, record: logging.LogRecord) -> bool:
        """Dask logs what it also raises."""
        return not record.exc_info

    def _has_workers(self) -> bool:
        with self._reporting("was lost", "Start it again."):
            return bool(self._client.nthreads())

    @contextmanager
    def _reporting(self, problem: str, advice: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask's errors share no other base.
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            if isinstance(error, KilledWorker):
                reason = "its workers keep dying; give them more memory, or use a smaller --tile"
            raise WorkerError(
                f"the Dask cluster at {self._address} {problem} ({reason}). {advice}"
            ) from error


class _Plugin(WorkerPlugin):
    def __init__(self, models: bytes, threads: int) -> None:
        self.models, self.threads = models, threads

    def setup(self, worker: Any) -> None:
        self.worker = Worker(self.models, self.threads or worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        self.worker.close()


def _answer(name: str, versions: dict[str, str], request: bytes) -> bytes:
    """Other versions call it too, so keep its name and arguments."""
    if versions != VERSIONS:
        found, wanted = (
            ", ".join(
                f"{package} {one[package]}"
                for package in one
                if VERSIONS.get(package) != versions.get(package)
            )
            for one in (VERSIONS, versions)
        )
        return pickle.dumps(WorkerError(f"worker on {platform.node()}: has {found}, not {wanted}. {_SAME}"))
    plugin: Any = get_worker().plugins[name]
    worker: Worker = plugin.worker
    try:
        return worker.answer(request)
    except Stopped:
        # This worker is shutting down, as at the end of its batch job.
        raise Reschedule from None
