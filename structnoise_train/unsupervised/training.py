"""`train` and `train_noise`: learn the noise, train the denoiser, and freeze both."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, get_args

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import OutputError, UsageError
from structnoise_infer.publishing import reserve
from structnoise_infer.settings import Stripes
from structnoise_train.config import NoiseConfig
from structnoise_train.export.release import Outcome
from structnoise_train.export.write import claim
from structnoise_train.loop.checkpoint import NOISE_MODEL, SavedNoise, load_noise_model, save_noise_model
from structnoise_train.loop.clock import Clock
from structnoise_train.loop.run import Run, State, carry_out
from structnoise_train.loop.trainer import Record, load_best
from structnoise_train.networks.noise import NoiseModel, build_noise_model
from structnoise_train.options import Keywords, Options, Paths, Recipe, absolute
from structnoise_train.unsupervised.freezing import freeze
from structnoise_train.unsupervised.from_general import starting_from
from structnoise_train.unsupervised.inputs import Inputs, describe
from structnoise_train.unsupervised.methods import ladder_task
from structnoise_train.unsupervised.noise_task import NoiseTask, held_out_nll

_NOISE_SHARE = 0.12
# Calibration, export, the gate and the report take about this long, plus the time of so many training steps.
_FINISH_SECONDS, _FINISH_STEPS = 28, 200
# The general model's encoder takes this much longer to export.
_GENERAL_SECONDS = 15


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
    stripes: Stripes = "auto",
    minutes: float = 30,
    **keywords: Unpack[Keywords],
) -> Outcome:
    """Learn the noise, train the denoiser, and freeze both into the folder `out`, within `minutes`.

    The noise comes from `calibration` (frames with no specimen), `repeats` (frames of one static scene) or a
    `train_noise` file. With none of them it comes from the images, and `stripes` guides that as in `denoise`.
    `start` names a general model to begin with. The run's state is kept in `<out>.run`, and the same call
    carries on from it after an interruption.
    """
    options, out = Options(**keywords), Path(out).resolve()
    recipe = replace(
        options.recipe(),
        noisy=absolute(noisy),
        calibration=absolute(calibration),
        repeats=absolute(repeats),
        noise_model=None if noise_model is None else absolute(noise_model)[0],
        flats=absolute(flats),
        gain=gain,
        stripes=stripes,
    )
    if not recipe.noisy:
        raise UsageError("give the noisy images to train on.")
    if stripes not in get_args(Stripes):
        raise UsageError(f"stripes is {stripes!r}; use one of {', '.join(get_args(Stripes))}.")
    if sum(map(bool, (recipe.calibration, recipe.repeats, recipe.noise_model, stripes != "auto"))) > 1:
        raise UsageError("give only one of --calibration, --repeats, --noise-model and --stripes.")
    claim(out, options.overwrite)
    return carry_out(
        Unsupervised, recipe if start is None else starting_from(start, recipe), out, minutes, options
    )


def train_noise(
    calibration: Paths,
    *,
    out: str | Path,
    repeats: bool = False,
    minutes: float = 3,
    **keywords: Unpack[Keywords],
) -> float:
    """Learn the noise alone, into the file `out`. Return the held-out NLL, in nats per standardised pixel.

    The frames are darks, or with `repeats` frames of one static scene. The file also holds them,
    since `train` needs real noise.
    """
    options, out = Options(**keywords), Path(out).resolve()
    reserve(out, NOISE_MODEL)
    if out.exists() and not options.overwrite:
        raise OutputError(f"{out}: exists. Choose another --out, or replace a noise model with --overwrite.")
    if not (paths := absolute(calibration)):
        raise UsageError("give the frames to learn the noise from.")
    recipe = replace(options.recipe(), **{"repeats" if repeats else "calibration": paths})
    return carry_out(NoiseAlone, recipe, out, minutes, options)


def draw_noise(noise_model: str | Path, shape: tuple[int, int, int], *, seed: int = 0) -> Float32:
    """(frames, H, W) made-up darks from a `train_noise` file, in input units and without a fixed pattern."""
    saved = load_noise_model(Path(noise_model))
    model = build_noise_model(msgspec.convert(saved.config, NoiseConfig))
    model.load_state_dict(saved.weights)
    return np.asarray(model.sample(*shape, seed)[:, 0] * saved.scale + saved.offset, np.float32)


class _Surveyed:
    """What both methods begin with: the surveyed data, and a noise model of it."""

    def __init__(self, recipe: Recipe, device: torch.device, earlier: State | None) -> None:
        self.recipe, self.inputs = recipe, Inputs.read(recipe)
        # `prepare` standardises the frames in place, and a noise model's file holds them as they were read.
        self.frames = [] if recipe.noisy else [torch.tensor(plane) for plane in self.inputs.frames]
        self.data, data_hash = self.inputs.prepare(device, earlier)
        self.state = State(
            recipe, data_hash, normalisation=self.data.norm, noise_source=self.data.detector.source
        )
        self.notes: Sequence[str] = describe(self.data)

    def train_noise(self, run: Run, clock: Clock, seconds: float) -> NoiseModel:
        recipe, saved, norm = self.recipe, self.inputs.saved, self.data.norm
        trainer = run.trainer(
            "noise", NoiseTask(recipe.config, self.data, recipe.seed), recipe.config.noise_schedule
        )
        if saved and saved.config != msgspec.to_builtins(recipe.config.noise):
            raise UsageError(
                f"{recipe.noise_model}: was trained with another --preset or --noise. Give the same ones."
            )
        if trainer.task.network.closed_form and not trainer.record.finished:
            trainer.adopt(trainer.task.network.state_dict())
        elif saved and not trainer.record.steps:
            if norm.gain or not math.isclose(saved.scale, norm.scale, rel_tol=1e-3):
                clock.observer.note(
                    "The images change the noise's size, so the noise model is trained again."
                )
            else:
                trainer.adopt(saved.weights)
        clock.run(trainer, "noise model", lambda left: seconds)
        noise: NoiseModel = trainer.result()
        return noise

    def load_noise(self, run: Run) -> tuple[NoiseModel, Record]:
        noise = build_noise_model(self.recipe.config.noise.suited_to(self.data.detector.source))
        return noise.to(self.data.darks.all.device), load_best(noise, run.folder.noise)


class Unsupervised(_Surveyed):
    def train(self, run: Run, clock: Clock) -> None:
        noise = self.train_noise(run, clock, _NOISE_SHARE * clock.total)
        task = ladder_task(self.recipe, self.data, noise)
        trainer = run.trainer("ladder", task, self.recipe.config.schedule)
        seconds = _FINISH_SECONDS + (_GENERAL_SECONDS if self.recipe.start else 0)
        clock.run_last(trainer, "denoiser", seconds, _FINISH_STEPS)

    def export(self, run: Run) -> Outcome:
        return freeze(run, self.data, *self.load_noise(run))


class NoiseAlone(_Surveyed):
    def train(self, run: Run, clock: Clock) -> None:
        self.train_noise(run, clock, 0.95 * (clock.total - min(clock.spent, clock.total / 2)))

    def export(self, run: Run) -> float:
        noise, norm = self.load_noise(run)[0], self.data.norm
        config = msgspec.to_builtins(self.recipe.config.noise)
        saved = SavedNoise(
            config, noise.state_dict(), norm.offset, norm.scale, self.frames, self.inputs.repeats
        )
        save_noise_model(run.out, saved)
        return held_out_nll(noise, self.data.darks.held)
