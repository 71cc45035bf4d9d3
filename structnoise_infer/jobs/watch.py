"""Denoise files as an instrument finishes them.

The folder is polled, since network shares do not pass on change events, and a file's times are only
compared with its earlier ones, since a share's clock can be off. The results are the only state.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from structnoise_infer.errors import CancelledError, InputError, UsageError
from structnoise_infer.images import Request, open_images
from structnoise_infer.images.finding import SUBFOLDER, Headers, LeftOut, Listing, list_entries
from structnoise_infer.images.formats import is_zarr
from structnoise_infer.images.guard import guarded
from structnoise_infer.jobs.batch import optional_path
from structnoise_infer.jobs.changes import Stamp, other_files, size_and_time, stamp
from structnoise_infer.jobs.files import run_files
from structnoise_infer.jobs.job import FileOptions, Job, Outcome
from structnoise_infer.paths import PathLike
from structnoise_infer.results.names import Names, names_result

_FIRST_RETRY, _LAST_RETRY, _MAX_SECONDS = 5.0, 900.0, 86_400


def watch(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
    on_left_out: Callable[[LeftOut], None] = lambda left_out: None,
    settle: float = 10.0,
    interval: float = 2.0,
    stop: threading.Event | None = None,
    **options: Unpack[FileOptions],
) -> None:
    """Denoise each image in `folder` once it has not changed for `settle` seconds, until `stop` is set.

    The folder is looked at every `interval` seconds. A file that fails is reported once and tried again.
    With `stack`, the images in each subfolder are one input.
    `on_left_out` hears once of each file that is neither an input nor the output of one.
    """
    if not (0 <= settle <= _MAX_SECONDS and 0 < interval <= _MAX_SECONDS):
        raise UsageError(f"settle and interval are seconds, up to {_MAX_SECONDS}; interval must be over 0.")
    watcher = Watcher(Path(folder), optional_path(out), Job(replace_grown=True, **options), settle)
    stop = stop or threading.Event()
    while not stop.is_set():
        if (cancel := options.get("cancel")) and cancel.is_set():
            raise CancelledError("the work was cancelled.")
        with closing(watcher.poll()) as outcomes:
            for outcome in outcomes:
                on_outcome(outcome)
                if stop.is_set():
                    return
        for left_out in watcher.newly_left_out():
            on_left_out(left_out)
        stop.wait(interval)


@dataclass
class _Seen:
    """One state of an input: when to try it next, and what has been said about it."""

    stamp: Stamp
    due: float
    others: set[Path]
    retry: float = _FIRST_RETRY
    reported: set[tuple[int | None, bool]] = field(default_factory=set)


@dataclass
class _Other:
    """An entry that is no input, as it was when that was decided, and when to say so."""

    left_out: LeftOut
    state: tuple[int, int] | None
    due: float


class Watcher:
    """Each `poll` denoises what has become ready since the last."""

    def __init__(
        self,
        folder: Path,
        out: Path | None,
        job: Job,
        settle: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if names_result(out, job.format):
            raise UsageError(f"{out}: names one result; watch needs a folder.")
        with guarded(folder):
            if not folder.is_dir() or is_zarr(folder):
                raise InputError(f"{folder}: is not a folder of images. Name the one that receives them.")
        self._folder, self._out, self._job, self._settle, self._clock = folder, out, job, settle, clock
        self._entries: set[Path] = set()
        self._inputs: list[Path] = []
        self._headers: Headers = {}
        self._stacks: dict[Path, tuple[Path, ...]] = {}
        self._slice_headers: dict[Path, Headers] = {}
        self._seen: dict[Path, _Seen] = {}
        self._others: dict[Path, _Other] = {}
        self._outputs: set[str] = set()
        self._looked = -math.inf
        self._reachable = True

    def poll(self) -> Generator[Outcome]:
        self._looked = self._clock()
        try:
            ready = self._look()
        except InputError as error:
            if self._reachable:
                yield Outcome.failure(self._folder, None, error)
            self._reachable = False
            return
        self._reachable = True
        if ready:
            names = Names(list(map(self._request, self._inputs)), self._out, self._job.format)
            with closing(run_files(self._job, self._starting(ready), names)) as outcomes:
                yield from filter(self._is_news, outcomes)

    def newly_left_out(self) -> Iterator[LeftOut]:
        """After a `poll`: the entries that have stayed for the settling time and have no outcome."""
        for path, other in self._others.items():
            if other.due <= self._looked:
                other.due = math.inf
                if os.path.realpath(path) not in self._outputs:
                    yield other.left_out

    def _look(self) -> list[Path]:
        with guarded(self._folder):
            entries = set(self._folder.iterdir())
        # A file that was empty at first can turn out to be an image. These are taken before the listing,
        # so that a change during it shows next time.
        states = {path: size_and_time(path) for path in entries.difference(self._inputs)}
        changed = any(other.state != states.get(path) for path, other in self._others.items())
        # Listing looks into every store, which is too much for each idle poll of a full folder.
        if not (entries != self._entries or changed or any(map(self._is_due, self._inputs))):
            return []
        listing = self._list()
        self._inputs, self._entries = listing.images, entries
        self._seen = {path: self._seen[path] for path in self._inputs if path in self._seen}
        ready = list(filter(self._is_due, self._inputs))
        # No sooner than the inputs of this listing, whose results are then known as theirs.
        dues, due = {path: other.due for path, other in self._others.items()}, self._clock() + self._settle
        self._others = {
            one.path: _Other(one, states.get(one.path), dues.get(one.path, due)) for one in listing.left_out
        }
        return ready

    def _list(self) -> Listing:
        listing = list_entries(self._folder, self._headers)
        folders = [one.path for one in listing.left_out if self._job.stack and one.reason == SUBFOLDER]
        self._slice_headers = {folder: self._slice_headers.get(folder, {}) for folder in folders}
        self._stacks = {folder: slices for folder in folders if (slices := self._slices(folder))}
        left_out = [one for one in listing.left_out if one.path not in self._stacks]
        return Listing([*listing.images, *self._stacks], left_out)

    def _slices(self, folder: Path) -> tuple[Path, ...]:
        with suppress(InputError):
            return tuple(list_entries(folder, self._slice_headers[folder]).images)
        return ()

    def _request(self, path: Path) -> Request:
        return self._job.reading.request(path, self._stacks.get(path, ()))

    def _is_due(self, path: Path) -> bool:
        seen = self._seen.get(path)
        others = seen.others if seen else set()
        if seen and seen.stamp == stamp([path, *others]):
            return self._clock() >= seen.due
        self._restart(path, others)
        return False

    def _restart(self, path: Path, others: set[Path]) -> None:
        self._seen[path] = _Seen(stamp([path, *others]), self._clock() + self._settle, others)

    def _knows_members(self, path: Path) -> bool:
        """The other files of a multi-file set must settle too, and only opening it reveals them."""
        with suppress(InputError), open_images(self._request(path)) as images:
            others = other_files([path], set().union(*{image.files for image in images}))
            if others != self._seen[path].others:
                self._restart(path, others)
                return False
        return True

    def _starting(self, ready: list[Path]) -> Iterator[Request]:
        for path in ready:
            # The files before it may have taken hours.
            if self._is_due(path) and self._knows_members(path):
                self._seen[path].due = math.inf
                yield self._request(path)

    def _is_news(self, outcome: Outcome) -> bool:
        seen = self._seen[outcome.input]
        self._outputs.update(os.path.realpath(path) for path in (outcome.output, outcome.preview) if path)
        if outcome.status == "failed" and seen.due == math.inf:
            # A full disk, a lost share or an instrument's lock can end without the file changing.
            seen.due, seen.retry = self._clock() + seen.retry, min(2 * seen.retry, _LAST_RETRY)
        news = outcome.series, outcome.status == "failed"
        known = news in seen.reported
        seen.reported.add(news)
        return not known
