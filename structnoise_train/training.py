"""`train`, `train_noise` and `export`: the steps from files to a frozen model."""

import math
from pathlib import Path

import msgspec
import numpy as np
import torch

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import InputError, OutputError, UsageError
from structnoise_infer.publishing import reserve
from structnoise_infer.report.markup import PAGE
from structnoise_train.config import PRESETS, Config, NoiseConfig
from structnoise_train.data.standardised import Data
from structnoise_train.export.report import write_report
from structnoise_train.export.write import Outcome, Trained, claim, freeze
from structnoise_train.format1 import starting_config, starting_ladder, starting_model
from structnoise_train.general.training import train_general
from structnoise_train.loop import ranks
from structnoise_train.loop.checkpoint import NOISE_MODEL, SavedNoise, load_noise_model, save_noise_model
from structnoise_train.loop.clock import Clock, Observer
from structnoise_train.loop.run import (
    Inputs,
    Paths,
    Recipe,
    RunFolder,
    State,
    absolute,
    choose_device,
    load_data,
)
from structnoise_train.loop.trainer import Trainer
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.noise import NoiseModel, build_noise_model
from structnoise_train.noise2noise.training import export_pairs, train_pairs
from structnoise_train.unsupervised.ladder_task import LadderTask
from structnoise_train.unsupervised.noise_task import NoiseTask, held_out_nll

__all__ = [
    "Observer",
    "Outcome",
    "draw_noise",
    "export",
    "train",
    "train_general",
    "train_noise",
    "train_pairs",
]

_NOISE_SHARE = 0.12
# Calibration, export and the report take about this long, plus the time of so many training steps.
_FINISH_SECONDS, _FINISH_STEPS = 28, 400


def train(
    noisy: Paths,
    *,
    out: str | Path,
    calibration: Paths = (),
    repeats: Paths = (),
    noise_model: str | Path | None = None,
    start: str | Path | None = None,
    flats: Paths = (),
    gain: float | None = None,
    minutes: float = 30,
    config: Config = PRESETS["compact"],
    channel: int | None = None,
    axes: str | None = None,
    stack: bool = False,
    dataset: str | None = None,
    partial: bool = False,
    seed: int = 0,
    device: str = "auto",
    credit: str = "",
    notes: str = "",
    overwrite: bool = False,
    observer: Observer | None = None,
) -> Outcome:
    """Learn the noise, train the denoiser, and freeze both into the folder `out`, within `minutes`.

    The noise comes from `calibration` (frames with no specimen), `repeats` (frames of one static scene) or a
    `train_noise` file. With none of them it comes from the images, and must run along one axis. `start`
    names a general model to begin with. The run's state is kept in `<out>.run`, and the same call
    carries on from it after an interruption.
    """
    clock, out = Clock(minutes, observer), Path(out).resolve()
    recipe = Recipe(
        noisy=absolute(noisy),
        calibration=absolute(calibration),
        repeats=absolute(repeats),
        noise_model=None if noise_model is None else absolute(noise_model)[0],
        start=None if start is None else starting_model(start),
        flats=absolute(flats),
        gain=gain,
        channel=channel,
        axes=axes,
        stack=stack,
        dataset=dataset,
        partial=partial,
        config=config if start is None else starting_config(config),
        seed=seed,
    )
    if not recipe.noisy:
        raise UsageError("give the noisy images to train on.")
    if sum(map(bool, (recipe.calibration, recipe.repeats, recipe.noise_model))) > 1:
        raise UsageError("give only one of --calibration, --repeats and --noise-model.")
    claim(out, overwrite)
    folder, chosen, inputs = RunFolder.beside(out), choose_device(device), Inputs.read(recipe)
    data, data_hash = inputs.prepare(gain, chosen)
    state = State(recipe, data_hash, credit, notes)
    with ranks.joined(chosen):
        _begin(state, data, folder, overwrite, clock.observer)
        noise = _noise_trainer(recipe, data, folder)
        if inputs.saved and not noise.record.steps:
            _adopt(noise, inputs.saved, recipe, data, clock.observer)
        clock.run(noise, "noise model", lambda left: _NOISE_SHARE * clock.total)
        ladder = _ladder_trainer(recipe, data, noise.result(), folder)
        try:
            clock.run_last(ladder, "denoiser", _FINISH_SECONDS, _FINISH_STEPS)
        finally:
            folder.write_log({"noise": noise.record, "ladder": ladder.record})
        return folder.finish(state, lambda: _finish(state, data, noise, ladder, folder, out))


def train_noise(
    calibration: Paths,
    *,
    out: str | Path,
    repeats: bool = False,
    minutes: float = 3,
    config: Config = PRESETS["compact"],
    channel: int | None = None,
    axes: str | None = None,
    stack: bool = False,
    dataset: str | None = None,
    partial: bool = False,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    observer: Observer | None = None,
) -> float:
    """Learn the noise alone, into the file `out`. Return the held-out NLL, in nats per standardised pixel.

    The frames are darks, or with `repeats` frames of one static scene. The file also holds them,
    since `train` needs real noise.
    """
    clock, out = Clock(minutes, observer), Path(out).resolve()
    reserve(out, NOISE_MODEL)
    if out.exists() and not overwrite:
        raise OutputError(f"{out}: exists. Choose another --out, or replace a noise model with --overwrite.")
    paths = absolute(calibration)
    if not paths:
        raise UsageError("give the frames to learn the noise from.")
    darks, repeated = ((), paths) if repeats else (paths, ())
    recipe = Recipe(
        calibration=darks,
        repeats=repeated,
        channel=channel,
        axes=axes,
        stack=stack,
        dataset=dataset,
        partial=partial,
        config=config,
        seed=seed,
    )
    folder, chosen, inputs = RunFolder.beside(out), choose_device(device), Inputs.read(recipe)
    frames = [torch.tensor(plane) for plane in inputs.frames]
    data, data_hash = inputs.prepare(None, chosen)
    state = State(recipe, data_hash)
    with ranks.joined(chosen):
        _begin(state, data, folder, overwrite, clock.observer)
        noise = _noise_trainer(recipe, data, folder)
        clock.run_last(noise, "noise model", 0.05 * clock.total)
        folder.write_log({"noise": noise.record})
        settings, weights = msgspec.to_builtins(config.noise), noise.result().state_dict()
        saved = SavedNoise(settings, weights, data.norm.offset, data.norm.scale, frames, repeats)
        folder.finish(state, lambda: save_noise_model(out, saved))
    return held_out_nll(noise.result(), data.darks.held)


def draw_noise(noise_model: str | Path, shape: tuple[int, int, int], *, seed: int = 0) -> Float32:
    """(frames, H, W) made-up darks from a `train_noise` file, in input units and without a fixed pattern."""
    saved = load_noise_model(Path(noise_model))
    model = build_noise_model(msgspec.convert(saved.config, NoiseConfig))
    model.load_state_dict(saved.weights)
    return np.asarray(model.sample(*shape, seed)[:, 0] * saved.scale + saved.offset, np.float32)


def export(run: str | Path, *, out: str | Path, device: str = "auto", overwrite: bool = False) -> Outcome:
    """Freeze the best weights of a run, finished or not. Its input files must still be where they were."""
    folder, out = RunFolder(Path(run)), Path(out).resolve()
    state = folder.read()
    if not folder.ladder.exists():
        raise InputError(f"{run}: this run has no denoiser yet. Repeat its `train` command to carry on.")
    claim(out, overwrite)
    reserve(folder.report, PAGE)
    if state.recipe.loss:
        return export_pairs(state, folder, out, choose_device(device))
    data, data_hash = load_data(state.recipe, choose_device(device))
    state.require(data_hash, folder.path)
    noise = _noise_trainer(state.recipe, data, folder)
    return _finish(
        state, data, noise, _ladder_trainer(state.recipe, data, noise.result(), folder), folder, out
    )


def _begin(state: State, data: Data, folder: RunFolder, overwrite: bool, observer: Observer) -> None:
    folder.start(state, overwrite, observer.note)
    norm, detector = data.norm, data.detector
    noise = f"noise sd {norm.scale:.4g}, shot-noise gain {norm.gain:.4g}"
    if detector.source == "darks":
        found = (
            f"offset {norm.offset:.4g}, {noise}, {'no' if detector.pattern is None else 'a'} fixed pattern"
        )
    else:
        source = (
            "the repeats" if detector.source == "repeats" else f"the images, along their {detector.source}"
        )
        found = f"from {source}: {noise}, at a lowest level of {norm.offset:.4g}. No offset will be removed"
    observer.note(f"Detector: {found}. Device: {data.darks.all.device}.")
    for note in detector.notes:
        observer.note(note)


def _noise_trainer(recipe: Recipe, data: Data, folder: RunFolder) -> Trainer[NoiseModel]:
    task = NoiseTask(recipe.config, data, recipe.seed)
    trainer = Trainer(task, recipe.config.noise_schedule, folder.noise, recipe.seed)
    if task.network.closed_form and not trainer.record.finished:
        trainer.adopt(task.network.state_dict())
    return trainer


def _ladder_trainer(recipe: Recipe, data: Data, noise: NoiseModel, folder: RunFolder) -> Trainer[Ladder]:
    assert data.images is not None
    start = starting_ladder(recipe.start, data) if recipe.start else None
    task = LadderTask(recipe.config, data, data.images, noise, recipe.seed, start)
    return Trainer(task, recipe.config.schedule, folder.ladder, recipe.seed)


def _adopt(
    noise: Trainer[NoiseModel], saved: SavedNoise, recipe: Recipe, data: Data, observer: Observer
) -> None:
    if saved.config != msgspec.to_builtins(recipe.config.noise):
        raise UsageError(
            f"{recipe.noise_model}: was trained with another --preset or --noise. Give the same ones here."
        )
    if data.norm.gain or not math.isclose(saved.scale, data.norm.scale, rel_tol=1e-3):
        observer.note("Shot noise depends on the images, so the noise model is trained again.")
    else:
        noise.adopt(saved.weights)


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
