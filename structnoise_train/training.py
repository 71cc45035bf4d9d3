"""`train`, `train_noise` and `export`: the steps from files to a frozen model."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import InputError, OutputError, UsageError
from structnoise_infer.manifest import Manifest
from structnoise_train.checkpoint import load_noise_model, save_checkpoint
from structnoise_train.config import PRESETS, Config, NoiseConfig
from structnoise_train.data import Data
from structnoise_train.freezing import Trained, claim, freeze
from structnoise_train.ladder import Ladder
from structnoise_train.ladder_task import LadderTask
from structnoise_train.loop import Trainer
from structnoise_train.noise import NoiseModel, build_noise_model
from structnoise_train.noise_task import NoiseTask, held_out_nll
from structnoise_train.run import Recipe, RunFolder, State, absolute, choose_device, load_data, read_darks
from structnoise_train.training_report import write_report

Paths = str | Path | Iterable[str | Path]
MAX_MINUTES = 30 * 24 * 60
_NOISE_SHARE = 0.12
# Calibration, export and the report take about this long, plus the time of so many training steps.
_FINISH_SECONDS, _FINISH_STEPS = 25, 400


@dataclass(frozen=True)
class Observer:
    """`progress` gets a stage's name and the share of all the time that is spent; `note` gets news."""

    progress: Callable[[str, float], None] = lambda stage, done: None
    note: Callable[[str], None] = lambda message: None


@dataclass(frozen=True)
class Outcome:
    """`concerns` are the report's reasons to doubt the model."""

    model: Path
    report: Path
    log: Path
    manifest: Manifest
    concerns: tuple[str, ...]


def train(
    noisy: Paths,
    *,
    out: str | Path,
    calibration: Paths = (),
    noise_model: str | Path | None = None,
    flats: Paths = (),
    gain: float | None = None,
    minutes: float = 30,
    config: Config = PRESETS["compact"],
    channel: int | None = None,
    axes: str | None = None,
    seed: int = 0,
    device: str = "auto",
    credit: str = "",
    notes: str = "",
    overwrite: bool = False,
    observer: Observer | None = None,
) -> Outcome:
    """Learn the noise, train the denoiser, and freeze both into the folder `out`, within `minutes`.

    The noise comes from `calibration` (frames with no specimen) or from a `train_noise` file. The run's
    state is kept in `<out>.run`, and the same call carries on from it after an interruption.
    """
    started, total = time.monotonic(), _seconds(minutes)
    observer, out = observer or Observer(), Path(out).resolve()
    recipe = Recipe(
        noisy=absolute(noisy),
        calibration=absolute(calibration),
        noise_model=None if noise_model is None else absolute(noise_model)[0],
        flats=absolute(flats),
        gain=gain,
        channel=channel,
        axes=axes,
        config=config,
        seed=seed,
    )
    if not recipe.noisy:
        raise UsageError("give the noisy images to train on.")
    if bool(recipe.calibration) == bool(recipe.noise_model):
        raise UsageError("give either --calibration (frames with no specimen) or --noise-model.")
    claim(out, overwrite)
    folder = RunFolder.beside(out)
    data, state = _begin(recipe, folder, device, overwrite, observer, credit, notes)

    noise = _noise_trainer(recipe, data, folder)
    if recipe.noise_model and not noise.record.steps:
        _adopt(noise, Path(recipe.noise_model), recipe, data, observer)
    started -= noise.record.seconds
    _run(noise, _NOISE_SHARE * total, "noise model", started, total, observer)

    ladder = _ladder_trainer(recipe, data, noise.result(), folder)
    started -= ladder.record.seconds
    before = time.monotonic() - started - ladder.record.seconds

    def seconds() -> float:
        record = ladder.record
        finish = _FINISH_SECONDS + _FINISH_STEPS * record.seconds / max(record.steps, 1)
        return max(total - before - finish, (total - before) / 2, 0.1 * total)

    try:
        ladder.run(seconds, lambda: observer.progress("denoiser", (time.monotonic() - started) / total))
    finally:
        folder.write_log({"noise": noise.record, "ladder": ladder.record})
    observer.progress("export", (time.monotonic() - started) / total)
    outcome = _finish(state, data, noise, ladder, folder, out)
    folder.write(msgspec.structs.replace(state, exported=True))
    return outcome


def train_noise(
    calibration: Paths,
    *,
    out: str | Path,
    minutes: float = 3,
    config: Config = PRESETS["compact"],
    channel: int | None = None,
    axes: str | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    observer: Observer | None = None,
) -> float:
    """Learn the noise alone, into the file `out`. Return the held-out NLL, in nats per standardised pixel.

    The file also holds the frames, which `train` needs as real noise.
    """
    started, total = time.monotonic(), _seconds(minutes)
    observer, out = observer or Observer(), Path(out).resolve()
    if out.exists() and not (overwrite and load_noise_model(out)):
        raise OutputError(f"{out}: exists. Choose another --out, or replace a noise model with --overwrite.")
    recipe = Recipe(calibration=absolute(calibration), channel=channel, axes=axes, config=config, seed=seed)
    folder = RunFolder.beside(out)
    data, state = _begin(recipe, folder, device, overwrite, observer)
    noise = _noise_trainer(recipe, data, folder)
    _run(
        noise,
        max(0.95 * total - (time.monotonic() - started), total / 2),
        "noise model",
        started,
        total,
        observer,
    )
    folder.write_log({"noise": noise.record})
    content = {"config": msgspec.to_builtins(config.noise), "weights": noise.result().state_dict()}
    content |= {"offset": data.norm.offset, "scale": data.norm.scale}
    save_checkpoint(out, content | {"darks": [torch.from_numpy(plane) for plane in read_darks(recipe)]})
    folder.write(msgspec.structs.replace(state, exported=True))
    return held_out_nll(noise.result(), data.darks.held)


def draw_noise(noise_model: str | Path, shape: tuple[int, int, int], *, seed: int = 0) -> Float32:
    """(frames, H, W) made-up darks from a `train_noise` file, in input units and without a fixed pattern."""
    saved = load_noise_model(Path(noise_model))
    model = build_noise_model(msgspec.convert(saved["config"], NoiseConfig))
    model.load_state_dict(saved["weights"])
    return np.asarray(model.sample(*shape, seed)[:, 0] * saved["scale"] + saved["offset"], np.float32)


def export(run: str | Path, *, out: str | Path, device: str = "auto", overwrite: bool = False) -> Outcome:
    """Freeze the best weights of a run, finished or not. Its input files must still be where they were."""
    folder, out = RunFolder(Path(run)), Path(out).resolve()
    state = folder.read()
    if not folder.ladder.exists():
        raise InputError(f"{run}: this run has no denoiser yet. Repeat its `train` command to carry on.")
    claim(out, overwrite)
    data, data_hash = load_data(state.recipe, choose_device(device))
    if data_hash != state.data_hash:
        raise InputError(f"{run}: the input files have changed since this run. Train again.")
    noise = _noise_trainer(state.recipe, data, folder)
    return _finish(
        state, data, noise, _ladder_trainer(state.recipe, data, noise.result(), folder), folder, out
    )


def _seconds(minutes: float) -> float:
    if not 0 < minutes <= MAX_MINUTES:
        raise UsageError(f"minutes is {minutes}; it must be above 0 and at most {MAX_MINUTES}.")
    return 60 * minutes


def _begin(
    recipe: Recipe,
    folder: RunFolder,
    device: str,
    overwrite: bool,
    observer: Observer,
    credit: str = "",
    notes: str = "",
) -> tuple[Data, State]:
    data, data_hash = load_data(recipe, choose_device(device))
    state = State(recipe, data_hash, credit, notes)
    if folder.start(state, overwrite):
        observer.note(f"Resuming from {folder.path}.")
    norm = data.norm
    observer.note(
        f"Detector: offset {norm.offset:.4g}, noise sd {norm.scale:.4g}, shot-noise gain {norm.gain:.4g}, "
        f"{'no' if data.detector.pattern is None else 'a'} fixed pattern. Device: {data.darks.all.device}."
    )
    for note in data.detector.notes:
        observer.note(note)
    return data, state


def _noise_trainer(recipe: Recipe, data: Data, folder: RunFolder) -> Trainer[NoiseModel]:
    task = NoiseTask(recipe.config, data, recipe.seed)
    return Trainer(task, recipe.config.noise_schedule, folder.noise, recipe.seed)


def _ladder_trainer(recipe: Recipe, data: Data, noise: NoiseModel, folder: RunFolder) -> Trainer[Ladder]:
    assert data.images is not None
    task = LadderTask(recipe.config, data, data.images, noise, recipe.seed)
    return Trainer(task, recipe.config.schedule, folder.ladder, recipe.seed)


def _adopt(noise: Trainer[NoiseModel], path: Path, recipe: Recipe, data: Data, observer: Observer) -> None:
    saved = load_noise_model(path)
    if saved["config"] != msgspec.to_builtins(recipe.config.noise):
        raise UsageError(f"{path}: was trained with another --preset or --noise. Give the same ones here.")
    if data.norm.gain:
        observer.note("The images have shot noise, which darks lack, so the noise model is trained again.")
    else:
        noise.adopt(saved["weights"])


def _run(
    trainer: Trainer[NoiseModel], seconds: float, stage: str, started: float, total: float, observer: Observer
) -> None:
    trainer.run(lambda: seconds, lambda: observer.progress(stage, (time.monotonic() - started) / total))


def _finish(
    state: State,
    data: Data,
    noise: Trainer[NoiseModel],
    ladder: Trainer[Ladder],
    folder: RunFolder,
    out: Path,
) -> Outcome:
    assert data.images is not None
    records = {"noise": noise.record, "ladder": ladder.record}
    trained = Trained(state, data, data.images, noise.result(), ladder.result(), records)
    model = freeze(trained, out)
    return Outcome(
        out, folder.report, folder.log, model.manifest, write_report(trained, model, folder.report)
    )
