"""Workers on a Dask cluster. Dask itself runs a task again if its worker dies."""

import logging
import pickle
import platform
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from distributed import Client, KilledWorker, Reschedule, WorkerPlugin, get_worker
from distributed.comm.addressing import resolve_address

from structnoise_infer.errors import UsageError, WorkerError
from structnoise_infer.images import Image
from structnoise_infer.jobs.job import Job, label
from structnoise_infer.jobs.recording import VERSIONS
from structnoise_infer.jobs.remote.messages import Post, unpack
from structnoise_infer.jobs.remote.worker import Host
from structnoise_infer.jobs.threads import POLL_SECONDS, Budget, Halt, Halted
from structnoise_infer.jobs.worker import RESULT_BYTES, Task

T = TypeVar("T")
CONNECT_SECONDS = 5.0
_LOG = logging.getLogger("distributed.client")
_SAME = "Install the same versions for the command, the scheduler and every worker."


class Cluster:
    """A crew whose size may change while it runs. Results wait on their workers until there is room here."""

    width = 256

    def __init__(self, job: Job, address: str) -> None:
        self._address, self._post, self._results = address, Post(job), Budget(2 * RESULT_BYTES)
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
                self._client.register_plugin(_Shipment(self._post.brief, job.threads), name=self._name)
            while not self._has_workers():
                job.progress(f"{address}: waiting for workers", 0)
                time.sleep(1)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def running(self, task: Task[T], image: Image, halt: Halt) -> Iterator[T]:
        request, done = self._post.request(task, image), threading.Event()
        problem, advice = f"failed on {label(image)}", "The same command continues from here."
        with self._reporting(problem, advice):
            future = self._client.submit(_answer, self._name, VERSIONS, request, pure=False)
        try:
            future.add_done_callback(lambda _: done.set())
            while not (done.wait(POLL_SECONDS) or future.done()):
                halt.check()
            with self._results.holding(task.nbytes):
                with self._reporting(problem, advice):
                    answer = future.result()
                yield unpack(answer)
        finally:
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


class _Shipment(WorkerPlugin):
    def __init__(self, brief: bytes, threads: int) -> None:
        self.brief, self.threads = brief, threads

    def setup(self, worker: Any) -> None:
        self.host = Host(self.brief, self.threads or worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        self.host.close()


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
    shipment: Any = get_worker().plugins[name]
    host: Host = shipment.host
    try:
        return host.answer(request)
    except Halted:
        # This worker is shutting down, as at the end of its batch job.
        raise Reschedule from None
