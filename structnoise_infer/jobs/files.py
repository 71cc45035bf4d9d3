"""Work on several images at once, so that small ones keep the pool busy, and give their outcomes in order."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from structnoise_infer.errors import MEMORY_ADVICE, DeviceError, StructnoiseError, UsageError
from structnoise_infer.images import Image, Request, open_images
from structnoise_infer.jobs.changes import other_files, stamp
from structnoise_infer.jobs.job import Job, Outcome
from structnoise_infer.jobs.monitor import result_of
from structnoise_infer.jobs.pool import Pool
from structnoise_infer.jobs.series import denoise_series
from structnoise_infer.marks import PICTURE
from structnoise_infer.publishing import reserve
from structnoise_infer.results.names import Names
from structnoise_infer.results.preview import preview_path, write_preview

# Each holds up to three files open, of the 256 that macOS allows.
_MAX_IMAGES = 64
# A reader may cache all that it decodes, and results wait to be written, so large images take turns.
_LOCAL_PIXELS, _TASK_PIXELS = 2**25, 2**20


@dataclass
class _Running:
    """One series. The last of a file holds the `file`, and closes it when it is done."""

    pixels: int = 0
    outcome: Future[Outcome] = field(default_factory=Future)
    file: ExitStack = field(default_factory=ExitStack)


def run_files(job: Job, requests: Iterable[Request], names: Names) -> Generator[Outcome]:
    """An outcome for each series. Only wrong usage and a cluster that cannot start are raised.

    An input is taken from `requests` once there is room for it. Closing the generator stops all work.
    """
    with job.open_pool() as pool, closing(_Queue(job, pool)) as queue:
        for request in requests:
            yield from queue.add(request, names)
        yield from queue.finish()


class _Queue:
    """Each image has a thread, which hands its tasks to the pool and writes their results."""

    def __init__(self, job: Job, pool: Pool) -> None:
        self._job, self._pool, self._monitor = job, pool, job.monitor.child()
        self._count = min(pool.width + 1, _MAX_IMAGES)
        self._room = max(_LOCAL_PIXELS, pool.width * _TASK_PIXELS if job.scheduler else 0)
        self._threads = ThreadPoolExecutor(self._count, "structnoise-image")
        self._running: deque[_Running] = deque()
        self._opening = ExitStack()

    def add(self, request: Request, names: Names) -> Iterator[Outcome]:
        """Start each series of an input, and give finished outcomes until there is room again."""
        path, start, before = request.path, time.perf_counter(), stamp(request.paths)
        try:
            images = self._opening.enter_context(open_images(request))
            # Here and not in its thread, so that of two inputs that want one name the first gets it.
            targets = [names.target(path, image.series, len(images)) for image in images]
        except UsageError:
            raise
        except StructnoiseError as error:
            self._running.append(_Running(file=self._opening.pop_all()))
            self._running[-1].outcome.set_result(Outcome.failure(path, None, error))
            yield from self._make_room()
            return
        others = other_files(request.paths, set().union(*{image.files for image in images}))
        before |= stamp(others)
        for image, target in zip(images, targets, strict=True):
            running = _Running(prod(image.shape) * (2 + self._job.settings.save_samples) // 2)
            if image is images[-1]:
                running.file = self._opening.pop_all()
            self._running.append(running)
            running.outcome = self._threads.submit(
                self._denoise,
                running,
                path,
                image,
                target,
                lambda: stamp([*request.paths, *others]) == before,
                start,
            )
            yield from self._make_room()
            start = time.perf_counter()

    def finish(self) -> Iterator[Outcome]:
        while self._running:
            yield self._oldest()

    def close(self) -> None:
        self._monitor.stop()
        self._threads.shutdown()
        for file in (self._opening, *(running.file for running in self._running)):
            file.close()

    def _make_room(self) -> Iterator[Outcome]:
        while self._running and (
            self._running[0].outcome.done()
            or len(self._running) >= self._count
            or sum(running.pixels for running in self._running) >= self._room
        ):
            yield self._oldest()

    def _oldest(self) -> Outcome:
        outcome = result_of(self._running[0].outcome)
        self._running.popleft().file.close()
        return outcome

    def _denoise(
        self,
        running: _Running,
        path: Path,
        image: Image,
        target: Path,
        unchanged: Callable[[], bool],
        start: float,
    ) -> Outcome:
        def progress(label: str, done: float) -> None:
            if self._running[0] is running:
                self._job.progress(label, done)

        monitor = self._monitor.child(progress)
        try:
            if self._job.preview:
                reserve(preview_path(target), PICTURE)
            record, new = denoise_series(self._job, self._pool, image, target, unchanged, monitor)
            # A picture of the result that was replaced must not pass for this one's.
            wanted = self._job.preview or (new and PICTURE.is_own(preview_path(target)))
            preview = write_preview(image.as_recorded or image, target, record) if wanted else None
        except StructnoiseError as error:
            return Outcome.failure(path, image.series, error)
        except MemoryError:
            return Outcome.failure(path, image.series, DeviceError(f"{path}: {MEMORY_ADVICE}"))
        seconds = time.perf_counter() - start
        return Outcome(
            path, image.series, "written" if new else "skipped", target, record, None, seconds, preview
        )
