"""A training run: what it was asked to learn from, the folder that lets it resume, and its data."""

import csv
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch
from msgspec import Struct

from structnoise_infer.arrays import Float32
from structnoise_infer.engine.runtime import parse_device
from structnoise_infer.errors import DeviceError, InputError, OutputError, UsageError
from structnoise_infer.images.request import Frames, Reading
from structnoise_infer.ownership import FileKind, remove
from structnoise_infer.publishing import publishing, reserve, writing
from structnoise_infer.report.markup import PAGE
from structnoise_train.config import Config
from structnoise_train.data.sources import read_planes
from structnoise_train.data.standardised import Data, prepare_data
from structnoise_train.detector import survey, survey_lines, survey_repeats
from structnoise_train.loop import ranks
from structnoise_train.loop.checkpoint import CHECKPOINT, SavedNoise, load_noise_model
from structnoise_train.loop.ranks import Result
from structnoise_train.loop.trainer import Record

Paths = str | Path | Iterable[str | Path]
MAX_IMAGE_PIXELS, MAX_DARK_PIXELS = 2**28, 2**26
_STATE = FileKind.starting("the state of a run", rb'\{\s*"recipe": \{\s*"noisy":')
# A run that has not been validated yet has no rows, and so no header.
_LOG = FileKind.starting("a training log", rb"network,step,seconds,validation|\r\n\Z")


class Recipe(Struct, frozen=True, kw_only=True):
    """Inputs are absolute paths.

    The noise comes from `calibration`, `repeats` or the file `noise_model`, or else from `noisy`.
    `start` names a general model to begin with. With a `loss` the run learns from pairs, and not the noise.
    """

    noisy: tuple[str, ...] = ()
    calibration: tuple[str, ...] = ()
    repeats: tuple[str, ...] = ()
    noise_model: str | None = None
    flats: tuple[str, ...] = ()
    gain: float | None = None
    channel: int | None = None
    axes: str | None = None
    stack: bool = False
    dataset: str | None = None
    partial: bool = False
    config: Config
    seed: int = 0
    start: str | None = None
    loss: str | None = None
    targets: tuple[str, ...] = ()
    mask: tuple[str, ...] = ()
    kspace: bool = False


class State(Struct, frozen=True):
    """The content of run.json. `data_hash` tells whether the inputs still hold the same pixels."""

    recipe: Recipe
    data_hash: str
    credit: str = ""
    notes: str = ""
    exported: bool = False

    def require(self, data_hash: str, run: Path) -> None:
        if data_hash != self.data_hash:
            raise InputError(f"{run}: the input files have changed since this run. Train again.")


@dataclass(frozen=True)
class RunFolder:
    """`<out>.run`, beside the model. Its report shows the user's images, so it is no part of the model."""

    path: Path

    @classmethod
    def beside(cls, out: Path) -> "RunFolder":
        return cls(out.with_name(f"{out.name}.run"))

    @property
    def noise(self) -> Path:
        return self.path / "noise.pt"

    @property
    def ladder(self) -> Path:
        return self.path / "ladder.pt"

    @property
    def log(self) -> Path:
        return self.path / "log.csv"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def read(self) -> State:
        try:
            return msgspec.json.decode((self.path / "run.json").read_bytes(), type=State)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{self.path}: not the folder of a training run ({error}).") from error

    def write(self, state: State) -> None:
        with publishing(self.path / "run.json", _STATE) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(state)))

    def start(self, state: State, overwrite: bool, note: Callable[[str], None]) -> None:
        """Make the folder ready for this run, or keep an unfinished start of the same one."""
        if ranks.led(lambda: self._start(state, overwrite)):
            note(f"Resuming from {self.path}.")

    def finish(self, state: State, export: Callable[[], Result]) -> Result:
        """Export, and mark the run as done."""

        def work() -> Result:
            result = export()
            self.write(msgspec.structs.replace(state, exported=True))
            return result

        return ranks.led(work)

    def _start(self, state: State, overwrite: bool) -> bool:
        resumed = False
        if (self.path / "run.json").exists():
            earlier = self.read()
            same = (earlier.recipe, earlier.data_hash) == (state.recipe, state.data_hash)
            resumed = same and not earlier.exported
            if not (resumed or overwrite):
                raise OutputError(
                    f"{self.path}: holds a {'finished run' if same else 'run of other data or settings'}. "
                    "Choose another --out, or replace it with --overwrite."
                )
        files = {self.noise: CHECKPOINT, self.ladder: CHECKPOINT, self.log: _LOG, self.report: PAGE}
        for file, kind in files.items():
            reserve(file, kind)
        if not resumed:
            for file, kind in files.items():
                with writing(file):
                    remove(file, kind)
        self.write(state)
        return resumed

    def write_log(self, records: dict[str, Record]) -> None:
        if ranks.rank():
            return
        rows = [{"network": name, **row} for name, record in records.items() for row in record.history]
        with publishing(self.log, _LOG) as partial, partial.open("w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, list({name: None for row in rows for name in row}))
            writer.writeheader()
            writer.writerows(rows)


def absolute(paths: Paths) -> tuple[str, ...]:
    return tuple(str(Path(path).absolute()) for path in ([paths] if isinstance(paths, str | Path) else paths))


def choose_device(device: str) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        device = f"cuda:{ranks.local_rank()}"
    kind, index = parse_device(device)
    if kind == "webgpu":
        raise UsageError("training runs on cpu or cuda.")
    if kind == "cuda" and index >= torch.cuda.device_count():
        raise DeviceError(
            f"device {device} does not work: torch {torch.__version__} sees {torch.cuda.device_count()} CUDA "
            "devices. Install a CUDA build of torch, or use --device cpu."
        )
    return torch.device(device)


@dataclass(frozen=True)
class Inputs:
    """A recipe's pixels. `frames` are darks, or `repeats`, and may be none."""

    images: list[Float32]
    frames: list[Float32]
    repeats: bool
    flats: list[Float32]
    saved: SavedNoise | None

    @classmethod
    def read(cls, recipe: Recipe) -> "Inputs":
        saved = None if recipe.noise_model is None else load_noise_model(Path(recipe.noise_model))
        if saved is None:
            # With no images beside them, --dataset can only mean these frames.
            is_dark = recipe.calibration and (recipe.noisy or recipe.dataset is None)
            paths = recipe.calibration or recipe.repeats
            frames = read_recipe_planes(recipe, paths, MAX_DARK_PIXELS, "darks" if is_dark else "projections")
        else:
            frames = [plane.numpy() for plane in saved.frames]
        repeats = saved.repeats if saved else bool(recipe.repeats)
        if recipe.flats and (repeats or not frames):
            raise UsageError(
                "--flats give the gain only together with dark frames. Leave them out, or give --gain."
            )
        images = read_recipe_planes(recipe, recipe.noisy, MAX_IMAGE_PIXELS)
        flats = read_recipe_planes(recipe, recipe.flats, MAX_DARK_PIXELS, "flats")
        return cls(images, frames, repeats, flats, saved)

    def prepare(self, gain: float | None, device: torch.device) -> tuple[Data, str]:
        """The surveyed and standardised data, and a hash of the pixels. It changes the planes in place."""
        images, digest = self.images, hash_planes([*self.frames, *self.images, *self.flats])
        if self.repeats:
            found = survey_repeats(self.frames, images, gain=gain)
            data = prepare_data(found.detector, found.darks, images, device, found.derived)
        elif self.frames:
            detector = survey(self.frames, images, flats=self.flats, gain=gain)
            data = prepare_data(detector, self.frames, images, device)
        else:
            found = survey_lines(images, gain=gain)
            data = prepare_data(found.detector, found.darks, images, device)
        return data, digest


def hash_planes(planes: Sequence[Float32]) -> str:
    digest = hashlib.sha256()
    for plane in planes:
        digest.update(np.ascontiguousarray(plane).data)
    return digest.hexdigest()


def load_data(recipe: Recipe, device: torch.device) -> tuple[Data, str]:
    return Inputs.read(recipe).prepare(recipe.gain, device)


def read_recipe_planes(
    recipe: Recipe, inputs: Sequence[str], most_pixels: int, frames: Frames = "projections"
) -> list[Float32]:
    reading = Reading(recipe.axes, recipe.dataset, recipe.partial, recipe.stack)
    return read_planes(
        inputs, channel=recipe.channel, reading=reading, most_pixels=most_pixels, frames=frames
    )
