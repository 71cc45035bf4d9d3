"""What a user asks for, and what comes of it."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, get_args

from structnoise_infer.catalog import load_model
from structnoise_infer.checks import Verdict, check_scan
from structnoise_infer.errors import InputError, MismatchError, StructnoiseError, UsageError
from structnoise_infer.images import Image
from structnoise_infer.model import Model
from structnoise_infer.paths import PathLike
from structnoise_infer.results.record import Format, Record, ZarrVersion
from structnoise_infer.settings import Settings

ModelChoice: TypeAlias = PathLike | Model | None


class Options(TypedDict, total=False):
    """The keyword options of `denoise_file`, `denoise_batch` and `watch`. Each mirrors a flag.

    `channels` chooses channels, and as a mapping gives each its model; None there stands for `model`.
    `progress` is called with a label and the share of the current image that is done.
    """

    model: ModelChoice
    settings: Settings
    device: str
    threads: int
    axes: str | None
    channels: Iterable[int] | Mapping[int, ModelChoice] | None
    allow_mismatch: bool
    overwrite: bool
    format: Format
    zarr_version: ZarrVersion
    progress: Callable[[str, float], None]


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

    @classmethod
    def failure(cls, path: Path, series: int | None, error: StructnoiseError) -> "Outcome":
        # A traceback keeps its frames' arrays alive, which would add up over a batch.
        link: BaseException | None = error
        while link:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        return cls(path, series, "mismatch" if isinstance(error, MismatchError) else "failed", error=error)


@dataclass(kw_only=True)
class Job:
    """Checked options, with every model loaded once."""

    model: ModelChoice = None
    settings: Settings = field(default_factory=Settings)
    device: str = "auto"
    threads: int = 0
    axes: str | None = None
    channels: Iterable[int] | Mapping[int, ModelChoice] | None = None
    allow_mismatch: bool = False
    overwrite: bool = False
    format: Format = "zarr"
    zarr_version: ZarrVersion = "0.4"
    progress: Callable[[str, float], None] = lambda label, done: None
    replace_grown: bool = False

    def __post_init__(self) -> None:
        for name, allowed in (("format", get_args(Format)), ("zarr_version", get_args(ZarrVersion))):
            if getattr(self, name) not in allowed:
                raise UsageError(f"{name} is {getattr(self, name)!r}; use {' or '.join(map(repr, allowed))}.")
        loaded: dict[ModelChoice, Model] = {}

        def load(choice: ModelChoice) -> Model:
            if choice not in loaded:
                loaded[choice] = load_model(choice, device=self.device, threads=self.threads)
            return loaded[choice]

        if self.channels is None:
            self._models: Model | dict[int, Model] = load(self.model)
            return
        chosen = self.channels if isinstance(self.channels, Mapping) else dict.fromkeys(self.channels)
        if not chosen or min(chosen) < 0:
            raise UsageError("choose at least one channel; they are counted from 0.")
        self._models = {int(index): load(chosen[index] or self.model) for index in sorted(chosen)}

    def models_for(self, image: Image) -> dict[int, Model]:
        """The model of each chosen channel, in the input's order."""
        count = image.channels
        if isinstance(self._models, Model):
            return dict.fromkeys(range(count), self._models)
        if max(self._models) >= count:
            raise InputError(
                f"{label(image)}: has no channel {max(self._models)}; it has {count}, counted from 0."
            )
        return self._models

    def check_fit(self, image: Image) -> dict[int, Verdict]:
        """Each chosen channel's verdict. Raises if one fails, unless that is allowed."""
        verdicts = {}
        for index, model in self.models_for(image).items():
            where = label(image) + (f", channel {index}" if image.channels > 1 else "")
            try:
                model.pattern_for(image.shape, self.settings.origin)
            except MismatchError as error:
                raise MismatchError(f"{where}: {error}") from error
            channel = index if "C" in image.axes else None
            verdict = verdicts[index] = check_scan(model, image, channel=channel, origin=self.settings.origin)
            if verdict.status == "failed" and not self.allow_mismatch:
                raise MismatchError(f"{where}: {verdict.message} --allow-mismatch gives a marked result.")
        return verdicts


def label(image: Image) -> str:
    return str(image.path or "array") + (f", series {image.series}" if image.series else "")
