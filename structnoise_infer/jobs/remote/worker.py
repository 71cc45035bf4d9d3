"""A worker in another process: it checks what it is sent, opens the inputs itself, and writes nothing."""

import pickle
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from structnoise_infer.engine.model import Model
from structnoise_infer.errors import DeviceError, InputError, MismatchError, StructnoiseError, WorkerError
from structnoise_infer.frozen.bundle import Bundle
from structnoise_infer.images import Image, open_images
from structnoise_infer.jobs.remote.messages import Parcel, Ticket, signature
from structnoise_infer.jobs.threads import Halt
from structnoise_infer.jobs.worker import Slot, Worker

_IDLE_FILES = 2
_SHARED = "Every worker must see the input, unchanged, under the same path."


@dataclass
class _Opened:
    images: list[Image]
    file: ExitStack
    users: int = 0
    signatures: dict[int, str] = field(default_factory=dict)


class Host:
    """Serves one run, from several threads. With a `turn`, it takes that one of the machine's GPUs."""

    def __init__(self, brief: bytes, threads: int, turn: int | None = None) -> None:
        self._brief, self._threads, self._turn = brief, threads, turn
        self._worker: Worker | None = None
        self._files: dict[Path, _Opened] = {}
        self._lock, self._halt = threading.Lock(), Halt()

    def answer(self, request: bytes) -> bytes:
        """The result of a task or its error, pickled. An empty request only loads the models."""
        try:
            worker = self._loaded()
            if not request:
                return pickle.dumps(None)
            task, ticket = pickle.loads(request)
            with self._image(ticket) as image, worker.running(task, image, self._halt) as result:
                return pickle.dumps(result, protocol=5)
        except StructnoiseError as error:
            # A share that drops out here says nothing about the input, so the work so far must stay.
            kind = WorkerError if isinstance(error.__cause__, OSError) else type(error)
            where = "" if kind is MismatchError else f"worker on {platform.node()}: "
            return pickle.dumps(kind(f"{where}{error}"))

    def close(self) -> None:
        self._halt.set()
        with self._lock:
            self._close_idle(0)
            # Its threads end when the tasks that still hold it have.
            self._worker = None

    def _loaded(self) -> Worker:
        with self._lock:
            self._halt.check()
            if self._worker is None:
                parcels: dict[Slot, Parcel] = pickle.loads(self._brief)
                unique = {(one.fingerprint, one.device): one for one in parcels.values()}
                models = {key: self._load(one.verified(), one.device) for key, one in unique.items()}
                self._worker = Worker(
                    {slot: models[one.fingerprint, one.device] for slot, one in parcels.items()}
                )
            return self._worker

    def _load(self, bundle: Bundle, device: str) -> Model:
        def on(name: str) -> Model:
            return Model(bundle, device=name, threads=self._threads)

        kind = "cuda" if device == "auto" else device
        if self._turn is None or kind not in ("cuda", "webgpu"):
            return on(device)
        with suppress(DeviceError):
            return on(f"{kind}:{self._turn}")
        # More workers than GPUs. Only loading tells how many there are that work.
        count = 0
        with suppress(DeviceError):
            while count < self._turn:
                on(f"{kind}:{count}")
                count += 1
        return on(f"{kind}:{self._turn % count}" if count else device)

    @contextmanager
    def _image(self, ticket: Ticket) -> Iterator[Image]:
        """Files stay open between tasks, since opening one can take longer than a block."""
        with self._lock:
            try:
                opened = (
                    self._files.pop(ticket.request.path)
                    if ticket.request.path in self._files
                    else _open(ticket)
                )
                self._files[ticket.request.path] = opened
                if ticket.series < len(opened.images) and ticket.series not in opened.signatures:
                    opened.signatures[ticket.series] = signature(opened.images[ticket.series])
            except InputError as error:
                raise WorkerError(f"{error}. {_SHARED}") from error
            opened.users += 1
        try:
            if opened.signatures.get(ticket.series) != ticket.signature:
                raise WorkerError(f"{ticket.request.path}: is not the file that the command sees. {_SHARED}")
            yield opened.images[ticket.series]
        finally:
            with self._lock:
                opened.users -= 1
                self._close_idle(0 if self._halt.is_set() else _IDLE_FILES)

    def _close_idle(self, keep: int) -> None:
        for path in [path for path, opened in reversed(self._files.items()) if not opened.users][keep:]:
            self._files.pop(path).file.close()


def _open(ticket: Ticket) -> _Opened:
    file = ExitStack()
    return _Opened(file.enter_context(open_images(ticket.request)), file)
