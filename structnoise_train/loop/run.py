"""A training run: the folder that lets it resume, and the steps that every way to train takes."""

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import msgspec
import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import nn

from structnoise_infer.engine.runtime import parse_device
from structnoise_infer.errors import DeviceError, InputError, OutputError, UsageError
from structnoise_infer.frozen.manifest import NoiseSource, Normalisation
from structnoise_infer.ownership import FileKind, remove
from structnoise_infer.publishing import publishing, reserve, writing
from structnoise_infer.report.markup import PAGE
from structnoise_train.config import Schedule
from structnoise_train.loop import ranks
from structnoise_train.loop.checkpoint import CHECKPOINT
from structnoise_train.loop.clock import Clock
from structnoise_train.loop.trainer import Record, Task, Trainer
from structnoise_train.options import Options, Recipe

_STATE = FileKind.starting("the state of a run", rb'\{\s*"recipe": \{\s*"noisy":')
# A run that has not been validated yet has no rows, and so no header.
_LOG = FileKind.starting("a training log", rb"network,step,seconds,validation|\r\n\Z")


class State(Struct, frozen=True):
    """The content of run.json. `data_hash` tells whether the inputs still hold the same pixels.

    The `normalisation` and the `noise_source` are those that the weights learned with.
    """

    recipe: Recipe
    data_hash: str
    credit: str = ""
    notes: str = ""
    exported: bool = False
    normalisation: Normalisation | None = None
    noise_source: NoiseSource | None = None


@dataclass(frozen=True)
class RunFolder:
    """`<out>.run`, beside the model. Its report shows the user's images, so it is no part of the model."""

    path: Path

    @classmethod
    def beside(cls, out: Path) -> RunFolder:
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

    def unfinished(self, recipe: Recipe) -> State | None:
        """The run of this recipe that the folder holds, if that has not been exported."""
        state = self.read() if (self.path / "run.json").exists() else None
        return state if state and state.recipe == recipe and not state.exported else None

    def start(self, state: State, overwrite: bool) -> bool:
        """Make the folder ready for this run. Tell whether it keeps an unfinished start of the same one."""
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

    def write_log(self, records: Mapping[str, Record]) -> None:
        if ranks.rank():
            return
        rows = [{"network": name, **row} for name, record in records.items() for row in record.history]
        with publishing(self.log, _LOG) as partial, partial.open("w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, list({name: None for row in rows for name in row}))
            writer.writeheader()
            writer.writerows(rows)


@dataclass(frozen=True)
class Run:
    """`records` gains each network that begins to train. Without `fallback`, the gate only warns."""

    state: State
    folder: RunFolder
    out: Path
    fallback: bool
    records: dict[str, Record] = field(default_factory=dict)

    def trainer[Network: nn.Module](
        self, name: str, task: Task[Network], schedule: Schedule
    ) -> Trainer[Network]:
        trainer = Trainer(task, schedule, self.folder.path / f"{name}.pt", self.state.recipe.seed)
        self.records[name] = trainer.record
        return trainer


class Method[Result](Protocol):
    """One way to train. It is made from a recipe, a device and any earlier state, and reads its data then."""

    state: State
    notes: Sequence[str]

    def train(self, run: Run, clock: Clock) -> None: ...

    def export(self, run: Run) -> Result:
        """From the checkpoints in the run's folder."""


def carry_out[Result](
    make: Callable[[Recipe, torch.device, State | None], Method[Result]],
    recipe: Recipe,
    out: Path,
    minutes: float,
    options: Options,
) -> Result:
    """Begin or resume the run beside `out`, train, and export."""
    clock, folder, device = (
        Clock(minutes, options.observer),
        RunFolder.beside(out),
        choose_device(options.device),
    )
    method = make(recipe, device, folder.unfinished(recipe))
    run = Run(
        replace(method.state, credit=options.credit, notes=options.notes), folder, out, options.fallback
    )

    def finish() -> Result:
        result = method.export(run)
        folder.write(replace(run.state, exported=True))
        return result

    with ranks.joined(device):
        if ranks.led(lambda: folder.start(run.state, options.overwrite)):
            clock.observer.note(f"Resuming from {folder.path}.")
        for note in method.notes:
            clock.observer.note(note)
        try:
            method.train(run, clock)
        finally:
            folder.write_log(run.records)
        return ranks.led(finish)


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
