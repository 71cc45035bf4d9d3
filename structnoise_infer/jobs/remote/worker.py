"""A worker on a cluster: it checks what it is sent, opens the inputs itself, and writes nothing."""

import pickle
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from structnoise_infer.catalog import start_model
from structnoise_infer.errors import InputError, MismatchError, StructnoiseError, WorkerError
from structnoise_infer.images import Image, Request, open_images
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.pool import LocalPool, Slot
from structnoise_infer.jobs.remote.messages import PackedModel, SharedImage, signature

_IDLE_FILES = 2
_SHARED = "Every worker must see the input, unchanged, under the same path."


@dataclass
class _Opened:
    images: list[Image]
    file: ExitStack
    users: int = 0
    signatures: dict[int, str] = field(default_factory=dict)


class Worker:
    """Serves one run, from several threads."""

    def __init__(self, models: bytes, threads: int) -> None:
        self._models, self._threads = models, threads
        self._pool: LocalPool | None = None
        self._files: dict[Request, _Opened] = {}
        self._lock, self._monitor, self._idle_files = threading.Lock(), Monitor(), _IDLE_FILES

    def answer(self, request: bytes) -> bytes:
        """The result of a task or its error, pickled."""
        try:
            pool, (task, shared) = self._loaded(), pickle.loads(request)
            with self._image(shared) as image:
                (result,) = pool.map([task], image, self._monitor)
            return pickle.dumps(result, protocol=5)
        except StructnoiseError as error:
            # A share that drops out here says nothing about the input, so the work so far must stay.
            kind = WorkerError if isinstance(error.__cause__, OSError) else type(error)
            where = "" if kind is MismatchError else f"worker on {platform.node()}: "
            return pickle.dumps(kind(f"{where}{error}"))

    def close(self) -> None:
        self._monitor.stop()
        with self._lock:
            # The pool's threads end when the tasks that still hold it have.
            self._pool, self._idle_files = None, 0
            self._close_idle()

    def _loaded(self) -> LocalPool:
        with self._lock:
            self._monitor.check()
            if self._pool is None:
                packed: dict[Slot, PackedModel] = pickle.loads(self._models)
                unique = {(one.fingerprint, one.device): one for one in packed.values()}
                models = {
                    key: start_model(one.verified(), one.device, self._threads) for key, one in unique.items()
                }
                self._pool = LocalPool(
                    {slot: [models[one.fingerprint, one.device]] for slot, one in packed.items()}
                )
            return self._pool

    @contextmanager
    def _image(self, shared: SharedImage) -> Iterator[Image]:
        """Files stay open between tasks, since opening one can take longer than a task."""
        request, series = shared.request, shared.series
        with self._lock:
            try:
                opened = self._files.pop(request) if request in self._files else _open(request)
                self._files[request] = opened
                if series < len(opened.images) and series not in opened.signatures:
                    opened.signatures[series] = signature(opened.images[series])
            except InputError as error:
                raise WorkerError(f"{error}. {_SHARED}") from error
            opened.users += 1
        try:
            if opened.signatures.get(series) != shared.signature:
                raise WorkerError(f"{request.path}: is not the file that the command sees. {_SHARED}")
            yield opened.images[series]
        finally:
            with self._lock:
                opened.users -= 1
                self._close_idle()

    def _close_idle(self) -> None:
        idle = [request for request, opened in reversed(self._files.items()) if not opened.users]
        for request in idle[self._idle_files :]:
            self._files.pop(request).file.close()


def _open(request: Request) -> _Opened:
    file = ExitStack()
    return _Opened(file.enter_context(open_images(request)), file)
