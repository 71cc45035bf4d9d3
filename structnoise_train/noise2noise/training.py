"""`train_pairs`: from two recordings of each scene to a frozen model with no posterior."""

from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks.reference import build_scan_reference
from structnoise_infer.engine.filling import fit_interpolator
from structnoise_infer.engine.model import Model
from structnoise_infer.errors import UsageError
from structnoise_infer.frozen.manifest import Training
from structnoise_infer.images.windows import spread
from structnoise_train.config import PRESETS, Config
from structnoise_train.export.graphs import export_estimate
from structnoise_train.export.write import Outcome, claim, describe_planes, manifest_of, write_model
from structnoise_train.loop import ranks
from structnoise_train.loop.clock import Clock, Observer
from structnoise_train.loop.run import (
    MAX_DARK_PIXELS,
    Paths,
    Recipe,
    RunFolder,
    State,
    absolute,
    choose_device,
    hash_planes,
    read_recipe_planes,
)
from structnoise_train.loop.trainer import Trainer
from structnoise_train.networks.ladder import Ladder
from structnoise_train.noise2noise.examples import Examples, prepare_examples
from structnoise_train.noise2noise.losses import LOSSES
from structnoise_train.noise2noise.report import write_report
from structnoise_train.noise2noise.task import PairsTask

_FINISH_SECONDS = 12


def train_pairs(
    inputs: Paths,
    targets: Paths = (),
    *,
    out: str | Path,
    loss: str = "l2",
    mask: Paths = (),
    kspace: bool = False,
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
    """Train a denoiser to predict `targets`, noisy or clean, from `inputs`, and freeze it into `out`.

    With no targets, the inputs are repeats of one scene. `mask` is not 0 where a target lacks a pixel.
    `kspace` says that the inputs are undersampled MRI. Runs resume as those of `train` do.
    """
    clock, out, chosen = Clock(minutes, observer), Path(out).resolve(), choose_device(device)
    if loss not in LOSSES:
        raise UsageError(f"unknown loss {loss!r}: use one of {', '.join(LOSSES)}.")
    if kspace and loss != "l2":
        raise UsageError("undersampled k-space is right on average, so --kspace takes only --loss l2.")
    # With mostly outliers, few pixels of a batch teach anything.
    rate = config.schedule.rate / (2 if loss == "l0" else 1)
    # The encoder is the whole model here, so it keeps its full blocks.
    config = replace(config, ladder=replace(config.ladder, light=0))
    recipe = Recipe(
        noisy=absolute(inputs),
        targets=absolute(targets),
        mask=absolute(mask),
        loss=loss,
        kspace=kspace,
        channel=channel,
        axes=axes,
        stack=stack,
        dataset=dataset,
        partial=partial,
        # A loss on pairs rewards no kept noise, so early weights may win.
        config=replace(config, schedule=replace(config.schedule, rate=rate, settle_steps=0)),
        seed=seed,
    )
    if not recipe.noisy:
        raise UsageError("give the images to train on.")
    claim(out, overwrite)
    folder, (examples, data_hash) = RunFolder.beside(out), _load(recipe, chosen)
    state = State(recipe, data_hash, credit, notes)
    with ranks.joined(chosen):
        folder.start(state, overwrite, clock.observer.note)
        trainer = _trainer(recipe, examples, folder)
        try:
            clock.run_last(trainer, "denoiser", _FINISH_SECONDS)
        finally:
            folder.write_log({"ladder": trainer.record})
        return folder.finish(state, lambda: _freeze(state, examples, trainer, folder, out))


def export_pairs(state: State, folder: RunFolder, out: Path, device: torch.device) -> Outcome:
    examples, data_hash = _load(state.recipe, device)
    state.require(data_hash, folder.path)
    return _freeze(state, examples, _trainer(state.recipe, examples, folder), folder, out)


def _load(recipe: Recipe, device: torch.device) -> tuple[Examples, str]:
    inputs, targets = (
        read_recipe_planes(recipe, paths, MAX_DARK_PIXELS) for paths in (recipe.noisy, recipe.targets)
    )
    masks = read_recipe_planes(replace(recipe, axes=None, dataset=None), recipe.mask, MAX_DARK_PIXELS)
    examples = prepare_examples(
        inputs, targets, masks, compress=recipe.loss == "hdr", undersampled=recipe.kspace, device=device
    )
    return examples, hash_planes([*inputs, *targets, *masks])


def _trainer(recipe: Recipe, examples: Examples, folder: RunFolder) -> Trainer[Ladder]:
    assert recipe.loss is not None
    task = PairsTask(recipe.config, examples, recipe.loss, recipe.seed)
    return Trainer(task, recipe.config.schedule, folder.ladder, recipe.seed)


def _freeze(
    state: State, examples: Examples, trainer: Trainer[Ladder], folder: RunFolder, out: Path
) -> Outcome:
    ladder, record, norm, planes = trainer.result(), trainer.record, examples.norm, examples.inputs.all.planes
    training = Training(
        images=describe_planes(planes),
        calibration=f"the {state.recipe.loss} loss",
        preset=state.recipe.config.name,
        noise_model="",
        noise_nll=None,
        steps=record.best_step,
        minutes=round(record.seconds / 60, 2),
        device=examples.noise.device.type,
        seed=state.recipe.seed,
        noise_source="pairs",
    )

    def recorded(plane: Float32) -> Float32:
        return norm.expand(plane * np.float32(norm.scale) + np.float32(norm.level))

    def reference(draft: Model) -> dict[str, Array]:
        scans = [recorded(planes[number]) for number in spread(len(planes), 32)]
        return build_scan_reference(draft, scans, examples.noise.planes[:4])

    manifest = manifest_of(ladder, norm, None, training, state.credit, state.notes)
    detector = {"interpolator": fit_interpolator(planes, np.random.default_rng(0))}
    model = write_model(
        out,
        replace(manifest, kind="kspace", kspace_decay=examples.decay) if examples.decay else manifest,
        export_estimate(ladder),
        detector,
        reference,
    )
    concerns = write_report(examples, record, model, folder.report)
    return Outcome(out, folder.report, folder.log, model.manifest, concerns)
