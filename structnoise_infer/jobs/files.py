"""Work on several images at once, so that small ones keep a crew busy, and give their outcomes in order."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from structnoise_infer.errors import MEMORY_ADVICE, DeviceError, StructnoiseError, UsageError, WorkerError
from structnoise_infer.images import Image, Request, open_images
from structnoise_infer.jobs.changes import other_files, stamp
from structnoise_infer.jobs.job import Job, Outcome
from structnoise_infer.jobs.processes import Processes
from structnoise_infer.jobs.series import denoise_series
from structnoise_infer.jobs.streaming import Lane
from structnoise_infer.jobs.threads import Halt, outcome_of
from structnoise_infer.jobs.worker import Crew, Worker
from structnoise_infer.marks import PICTURE
from structnoise_infer.publishing import reserve
from structnoise_infer.results.names import Names
from structnoise_infer.results.preview import preview_path, write_preview

# Each lane holds up to three files open, of the 256 that macOS allows.
_MAX_LANES = 64
# A reader may cache all that it decodes, so large images take turns.
_LOCAL_PIXELS, _TASK_PIXELS = 2**25, 2**20
# With --fast such an image is mostly Python's work, and spare lanes only fight over the interpreter.
_TINY_PIXELS = 2**15


@dataclass
class _Running:
    """One series. The last of a file holds the `file`, and closes it when it is done."""

    pixels: int = 0
    halt: Halt = field(default_factory=Halt)
    outcome: Future[Outcome] = field(default_factory=Future)
    file: ExitStack = field(default_factory=ExitStack)


def run_files(job: Job, requests: Iterable[Request], names: Names) -> Generator[Outcome, None, None]:
    """An outcome for each series. Only wrong usage and a crew that cannot start are raised.

    An input is taken from `requests` once there is room for it. Closing the generator stops all work.
    """
    with closing(_Lanes(job, _hire(job))) as lanes:
        for request in requests:
            yield from lanes.add(request, names)
        yield from lanes.finish()


def _hire(job: Job) -> Crew:
    if job.scheduler is not None:
        try:
            from structnoise_infer.jobs.remote.cluster import Cluster
        except ImportError as error:
            raise WorkerError(
                f'--scheduler needs the dask extra: pip install "structnoise[dask]" ({error})'
            ) from error
        return Cluster(job, job.scheduler)
    return Processes(job) if job.workers > 1 else Worker(job.models)


class _Lanes:
    def __init__(self, job: Job, crew: Crew) -> None:
        self._job, self._crew = job, crew
        self._count = min(crew.width + 1, _MAX_LANES)
        self._room = _LOCAL_PIXELS if job.models else max(_LOCAL_PIXELS, crew.width * _TASK_PIXELS)
        self._drivers = ThreadPoolExecutor(self._count, "structnoise-image")
        self._writers = ThreadPoolExecutor(crew.width, "structnoise-block")
        self._running: deque[_Running] = deque()
        self._opening = ExitStack()

    def add(self, request: Request, names: Names) -> Iterator[Outcome]:
        """Start each series of an input, and give finished outcomes until there is room again."""
        path, start, before = request.path, time.perf_counter(), stamp(request.paths)
        try:
            images = self._opening.enter_context(open_images(request))
            # Here and not in a lane, so that of two inputs that want one name the first gets it.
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
            running = _Running(prod(image.shape))
            if image is images[-1]:
                running.file = self._opening.pop_all()
            self._running.append(running)
            running.outcome = self._drivers.submit(
                self._drive,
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
        for running in self._running:
            running.halt.set()
        # First, so that no thread is left waiting for a worker.
        self._crew.close()
        self._drivers.shutdown()
        self._writers.shutdown()
        for file in (self._opening, *(running.file for running in self._running)):
            file.close()

    def _make_room(self) -> Iterator[Outcome]:
        while self._running and (
            self._running[0].outcome.done()
            or len(self._running) >= self._lanes_for(self._running[-1])
            or sum(running.pixels for running in self._running) >= self._room
        ):
            yield self._oldest()

    def _lanes_for(self, newest: _Running) -> int:
        tiny = self._job.models and self._job.settings.fast and newest.pixels <= _TINY_PIXELS
        return min(self._count, self._crew.width - 1) if tiny else self._count

    def _oldest(self) -> Outcome:
        outcome = outcome_of(self._running[0].outcome)
        self._running.popleft().file.close()
        return outcome

    def _drive(
        self,
        running: _Running,
        path: Path,
        image: Image,
        target: Path,
        unchanged: Callable[[], bool],
        start: float,
    ) -> Outcome:
        def progress(label: str, done: float) -> None:
            running.halt.check()
            if self._running[0] is running:
                self._job.progress(label, done)

        lane = Lane(self._crew, self._writers, running.halt, progress)
        try:
            if self._job.preview:
                reserve(preview_path(target), PICTURE)
            record, new = denoise_series(self._job, lane, image, target, unchanged)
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
