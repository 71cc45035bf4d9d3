"""Workers in child processes, reached through their standard input and output.

Unlike multiprocessing's, they do not run the caller's script again, and they end when their parent dies.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import count
from typing import TypeVar

from structnoise_infer.cores import usable_cores
from structnoise_infer.errors import WorkerError
from structnoise_infer.images import Image
from structnoise_infer.jobs.job import Job, label
from structnoise_infer.jobs.remote.messages import Post, unpack
from structnoise_infer.jobs.remote.worker import Host
from structnoise_infer.jobs.threads import POLL_SECONDS, Budget, Halt, Halted, outcome_of
from structnoise_infer.jobs.worker import RESULT_BYTES, Task

T = TypeVar("T")
_ATTEMPTS = 4
_COMMAND = (
    "import sys; sys.path[:] = sys.argv[1:]; from structnoise_infer.jobs.processes import serve; serve()"
)


class Processes:
    """A crew of `job.workers` children. One that dies is replaced, and its tasks are run again."""

    def __init__(self, job: Job) -> None:
        self._post, self._lock = Post(job), threading.Lock()
        share, spare = divmod(job.threads or usable_cores(), job.workers)
        self._threads = [max(1, share + (turn < spare)) for turn in range(job.workers)]
        self.width = sum(self._threads) + job.workers
        self._results = Budget(4 * RESULT_BYTES)
        self._children: list[_Child] = []
        try:
            for turn in range(job.workers):
                self._children.append(self._start(turn))
            for loaded in [child.send(b"") for child in self._children]:
                if (answer := outcome_of(loaded)) is None:
                    raise WorkerError("a worker process died as it started. Is there memory for so many?")
                unpack(answer)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def running(self, task: Task[T], image: Image, halt: Halt) -> Iterator[T]:
        request = self._post.request(task, image)
        with self._results.holding(task.nbytes):
            for _ in range(_ATTEMPTS):
                halt.check()
                sent = self._send(request)
                while not wait([sent], POLL_SECONDS).done:
                    halt.check()
                if (answer := sent.result()) is not None:
                    yield unpack(answer)
                    return
        raise WorkerError(
            f"{label(image)}: a worker process died {_ATTEMPTS} times over it. "
            "If memory ran out, use fewer --workers or a smaller --tile."
        )

    def close(self) -> None:
        with self._lock:
            while self._children:
                self._children.pop().close()

    def _start(self, turn: int) -> "_Child":
        return _Child((self._post.brief, self._threads[turn], turn))

    def _send(self, request: bytes) -> Future[bytes | None]:
        with self._lock:
            if not self._children:
                raise Halted
            turn = min(range(len(self._children)), key=lambda turn: len(self._children[turn].pending))
            if self._children[turn].dead:
                self._children[turn].close()
                self._children[turn] = self._start(turn)
            return self._children[turn].send(request)


class _Child:
    def __init__(self, setup: tuple[bytes, int, int]) -> None:
        self.pending: dict[int, Future[bytes | None]] = {}
        self.dead = False
        self._numbers, self._lock = count(), threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _COMMAND, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            # Out of reach of the terminal's Ctrl-C, which is the parent's to handle.
            start_new_session=True,
        )
        # One thread sends, so that a child that is still starting holds nobody up.
        self._sender = ThreadPoolExecutor(1, "structnoise-send")
        self._sender.submit(self._write, setup)
        self._reader = threading.Thread(target=self._read, name="structnoise-receive")
        self._reader.start()

    def send(self, request: bytes) -> Future[bytes | None]:
        """The answer, or None if the child dies first."""
        future: Future[bytes | None] = Future()
        with self._lock:
            if self.dead:
                future.set_result(None)
            else:
                number = next(self._numbers)
                self.pending[number] = future
                self._sender.submit(self._write, (number, request))
        return future

    def close(self) -> None:
        self._process.kill()
        self._reader.join()
        self._sender.shutdown()
        with suppress(OSError):
            self._process.communicate()

    def _write(self, message: object) -> None:
        assert self._process.stdin
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    number, answer = pickle.load(self._process.stdout)
                    self.pending.pop(number).set_result(answer)
        finally:
            with self._lock:
                self.dead = True
                while self.pending:
                    self.pending.popitem()[1].set_result(None)


def serve() -> None:
    """A child's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Whatever a library prints must stay out of the answers.
    answers, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)

    def answer(number: int, request: bytes) -> None:
        try:
            found = host.answer(request)
            with lock:
                pickle.dump((number, found), answers)
                answers.flush()
        except BaseException as error:
            # The parent would wait for this answer for ever.
            if not isinstance(error, BrokenPipeError):
                traceback.print_exc()
            os._exit(1)

    with suppress(EOFError, pickle.UnpicklingError):
        brief, threads, turn = pickle.load(sys.stdin.buffer)
        host, pool = Host(brief, threads, turn), ThreadPoolExecutor(threads + 1)
        while True:
            pool.submit(answer, *pickle.load(sys.stdin.buffer))
    # The parent is gone, so nobody wants what is still running.
    os._exit(0)
