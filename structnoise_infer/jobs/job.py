"""What a user asks for, and what comes of it."""

import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypedDict, get_args

from structnoise_infer.adaptive.calibration import Calibration
from structnoise_infer.arrays import Array
from structnoise_infer.catalog import load_model, read_model, start_copies
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.runtime import parse_device
from structnoise_infer.errors import (
    CancelledError,
    InputError,
    MismatchError,
    StructnoiseError,
    UsageError,
    WorkerError,
)
from structnoise_infer.frozen.bundle import Bundle
from structnoise_infer.images import Image
from structnoise_infer.images.request import Reading
from structnoise_infer.jobs.monitor import Monitor, Progress, Stopped
from structnoise_infer.jobs.pool import LocalPool, Pool, Slot
from structnoise_infer.jobs.remote.messages import pack_models
from structnoise_infer.paths import PathLike
from structnoise_infer.results.record import Format, Record, ZarrVersion
from structnoise_infer.settings import Settings

type ModelChoice = PathLike | Model | None
MAX_WORKERS = 256


class Options(TypedDict, total=False):
    """The keyword options of every function that denoises. All but the last two mirror a flag.

    `progress` is called with a label and the share of the oldest unfinished image that is done: perhaps from
    another thread, but never from two at once. Once `cancel` is set, the call soon raises CancelledError.
    """

    model: ModelChoice
    calibration: PathLike | Array | None
    settings: Settings
    device: str
    threads: int
    axes: str | None
    allow_mismatch: bool
    progress: Progress
    cancel: threading.Event | None


class InputOptions(Options, total=False):
    """With those for reading files, as `measure` takes them.

    `channels` chooses channels, and as a mapping gives each its model; None there stands for `model`.
    """

    stack: bool
    dataset: str | None
    partial: bool
    channels: Iterable[int] | Mapping[int, ModelChoice] | None


class FileOptions(InputOptions, total=False):
    """With those for writing results, as `denoise_file`, `denoise_batch` and `watch` take them."""

    overwrite: bool
    preview: bool
    format: Format
    zarr_version: ZarrVersion


@dataclass(frozen=True)
class Outcome:
    """What became of one series of one input. `series` is None if the input could not be opened."""

    input: Path
    series: int | None
    status: Literal["written", "skipped", "mismatch", "failed"]
    output: Path | None = None
    record: Record | None = None
    error: StructnoiseError | None = None
    seconds: float = 0.0
    preview: Path | None = None

    @classmethod
    def failure(cls, path: Path, series: int | None, error: StructnoiseError) -> Outcome:
        # A traceback keeps its frames' arrays alive, which would add up over a batch.
        link: BaseException | None = error
        while link:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        return cls(path, series, "mismatch" if isinstance(error, MismatchError) else "failed", error=error)


@dataclass(kw_only=True)
class Job:
    """Checked options. Every model is read once, and loaded into `models` unless a cluster runs it."""

    model: ModelChoice = None
    calibration: PathLike | Array | None = None
    settings: Settings = field(default_factory=Settings)
    device: str = "auto"
    threads: int = 0
    axes: str | None = None
    stack: bool = False
    dataset: str | None = None
    partial: bool = False
    channels: Iterable[int] | Mapping[int, ModelChoice] | None = None
    allow_mismatch: bool = False
    overwrite: bool = False
    preview: bool = False
    format: Format = "zarr"
    zarr_version: ZarrVersion = "0.4"
    progress: Progress = lambda label, done: None
    cancel: threading.Event | None = None
    replace_grown: bool = False
    workers: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in (("format", get_args(Format)), ("zarr_version", get_args(ZarrVersion))):
            if getattr(self, name) not in allowed:
                raise UsageError(f"{name} is {getattr(self, name)!r}; use {' or '.join(map(repr, allowed))}.")
        if not 1 <= self.workers <= MAX_WORKERS:
            raise UsageError(f"workers is {self.workers}; it must be from 1 to {MAX_WORKERS}.")
        if self.workers > 1 and self.scheduler is not None:
            raise UsageError("a cluster has its own workers; give either --workers or --scheduler.")
        self.reading = Reading(self.axes, self.dataset, self.partial, self.stack)
        self.settings = self.settings or Settings()
        self.monitor = Monitor(self.progress, *filter(None, [self.cancel]))
        if self.device != "auto":
            parse_device(self.device)
        choices = self._choices()
        started = {choice: self._start(choice) for choice in dict.fromkeys(choices.values())}
        self.bundles = {slot: started[choice][0] for slot, choice in choices.items()}
        self.models = {slot: started[choice][1] for slot, choice in choices.items()}
        self.has_variance = self._has_variance()
        if not self.has_variance:
            if self.settings.context:
                raise UsageError(
                    "--context needs a variance, and a model that was trained on pairs has none."
                )
            self.settings = replace(self.settings, fast=True)
        if self.calibration is not None and not all(one.manifest.general for one in self.bundles.values()):
            raise UsageError(
                "--calibration is for a general model; a trained one knows its noise. Test dark frames "
                "against it with `structnoise check`."
            )
        if self.settings.stripes != "auto" or self.settings.keep_grain:
            for bundle in self.bundles.values():
                if bundle.manifest.kind != "general":
                    raise UsageError(
                        f"{bundle.source}: this model takes neither --stripes nor --keep-grain. Leave them "
                        "out, or use --model general."
                    )
        self.darks = (
            None if self.calibration is None else Calibration.read(self.calibration, self.axes, self.dataset)
        )

    @property
    def devices(self) -> set[str]:
        """Those that the models are loaded on, or else the one that a cluster is asked for."""
        return {model.device for copies in self.models.values() for model in copies} or {self.device}

    @contextmanager
    def open_pool(self) -> Iterator[Pool]:
        """Where the job's tasks run: this process's threads, or the cluster."""
        try:
            with closing(
                self._cluster(self.scheduler) if self.scheduler is not None else LocalPool(self.models)
            ) as pool:
                yield pool
        except Stopped:
            raise CancelledError("the work was cancelled.") from None

    def bundles_for(self, image: Image) -> dict[int, Bundle]:
        """The model of each chosen channel, in the input's order."""
        count = image.channels
        chosen = {slot: bundle for slot, bundle in self.bundles.items() if slot is not None}
        if not chosen:
            return dict.fromkeys(range(count), self.bundles[None])
        if max(chosen) >= count:
            raise InputError(f"{image.label}: has no channel {max(chosen)}; it has {count}, counted from 0.")
        return chosen

    def _start(self, choice: ModelChoice) -> tuple[Bundle, list[Model]]:
        if self.scheduler is not None and not isinstance(choice, Model):
            return read_model(choice), []
        if self.workers > 1 and not isinstance(choice, Model):
            return (bundle := read_model(choice)), start_copies(
                bundle, self.device, self.threads, self.workers
            )
        model = load_model(choice, device=self.device, threads=0 if self.scheduler else self.threads)
        if self.workers > 1 and model.device != "cpu":
            return model.bundle, start_copies(model.bundle, model.device, model.workers, self.workers)
        return model.bundle, [model]

    def _cluster(self, address: str) -> Pool:
        try:
            from structnoise_infer.jobs.remote.cluster import Cluster
        except ImportError as error:
            raise WorkerError(
                f'--scheduler needs the dask extra: pip install "structnoise[dask]" ({error})'
            ) from error
        devices = {slot: copies[0].device if copies else self.device for slot, copies in self.models.items()}
        return Cluster(address, pack_models(self.bundles, devices), self.threads, self.monitor)

    def _has_variance(self) -> bool:
        lacking = [one.source for one in self.bundles.values() if one.manifest.blend is None]
        if lacking and (self.settings.samples or self.settings.save_samples):
            raise UsageError(
                f"{lacking[0]}: was trained on pairs, so it has no posterior to draw samples from. Leave out "
                "--samples and --save-samples."
            )
        if 0 < len(lacking) < len(self.bundles):
            raise UsageError(
                f"{lacking[0]}: gives no variance, and other models do. Denoise its channel apart."
            )
        return not lacking

    def _choices(self) -> dict[Slot, ModelChoice]:
        if self.channels is None:
            return {None: self.model}
        chosen = self.channels if isinstance(self.channels, Mapping) else dict.fromkeys(self.channels)
        if not chosen or min(chosen) < 0:
            raise UsageError("choose at least one channel; they are counted from 0.")
        return {int(index): chosen[index] or self.model for index in sorted(chosen)}
