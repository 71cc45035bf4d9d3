"""`train_pairs`: from two recordings of each scene to a frozen model with no posterior."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import torch
from msgspec.structs import replace

from structnoise_infer.arrays import Array
from structnoise_infer.checks.reference import build_scan_reference
from structnoise_infer.engine.model import Model
from structnoise_infer.errors import UsageError
from structnoise_infer.frozen.manifest import Training
from structnoise_infer.images.windows import spread
from structnoise_train.data.sources import MAX_DARK_PIXELS, hash_planes, read_recipe_planes
from structnoise_train.export.graphs import export_estimate
from structnoise_train.export.release import Outcome, release
from structnoise_train.export.report import run_concerns
from structnoise_train.export.write import claim, describe_planes, freeze_ladder
from structnoise_train.loop.clock import Clock
from structnoise_train.loop.run import Run, State, carry_out
from structnoise_train.loop.trainer import load_best
from structnoise_train.networks.ladder import Ladder
from structnoise_train.noise2noise.comparison import compare
from structnoise_train.noise2noise.examples import prepare_examples
from structnoise_train.noise2noise.losses import LOSSES
from structnoise_train.noise2noise.task import PairsTask
from structnoise_train.options import Keywords, Options, Paths, Recipe, absolute

_FINISH_SECONDS = 15


def train_pairs(
    inputs: Paths,
    targets: Paths = (),
    *,
    out: str | Path,
    loss: str = "l2",
    mask: Paths = (),
    kspace: bool = False,
    minutes: float = 30,
    **keywords: Unpack[Keywords],
) -> Outcome:
    """Train a denoiser to predict `targets`, noisy or clean, from `inputs`, and freeze it into `out`.

    With no targets, the inputs are repeats of one scene. `mask` is not 0 where a target lacks a pixel.
    `kspace` says that the inputs are undersampled MRI. Runs resume as those of `train` do.
    """
    options, out = Options(**keywords), Path(out).resolve()
    if loss not in LOSSES:
        raise UsageError(f"unknown loss {loss!r}: use one of {', '.join(LOSSES)}.")
    if kspace and loss != "l2":
        raise UsageError("undersampled k-space is right on average, so --kspace takes only --loss l2.")
    config = options.config
    # With mostly outliers, few pixels of a batch teach anything.
    rate = config.schedule.rate / (2 if loss == "l0" else 1)
    # A loss on pairs rewards no kept noise, so early weights may win.
    schedule = replace(config.schedule, rate=rate, settle_steps=0)
    recipe = replace(
        options.recipe(),
        noisy=absolute(inputs),
        targets=absolute(targets),
        mask=absolute(mask),
        loss=loss,
        kspace=kspace,
        # The encoder is the whole model here, so it keeps its full blocks.
        config=replace(config, ladder=replace(config.ladder, light=0), schedule=schedule),
    )
    if not recipe.noisy:
        raise UsageError("give the images to train on.")
    claim(out, options.overwrite)
    return carry_out(Noise2Noise, recipe, out, minutes, options)


class Noise2Noise:
    notes: Sequence[str] = ()

    def __init__(self, recipe: Recipe, device: torch.device, earlier: State | None) -> None:
        inputs, targets = (
            read_recipe_planes(recipe, paths, MAX_DARK_PIXELS) for paths in (recipe.noisy, recipe.targets)
        )
        masks = read_recipe_planes(replace(recipe, axes=None, dataset=None), recipe.mask, MAX_DARK_PIXELS)
        self.recipe, self.loss = recipe, str(recipe.loss)
        self.examples = prepare_examples(
            inputs, targets, masks, compress=recipe.loss == "hdr", undersampled=recipe.kspace, device=device
        )
        self.state = State(recipe, hash_planes([*inputs, *targets, *masks]))

    def train(self, run: Run, clock: Clock) -> None:
        task = PairsTask(self.recipe.config, self.examples, self.loss, self.recipe.seed)
        clock.run_last(run.trainer("ladder", task, self.recipe.config.schedule), "denoiser", _FINISH_SECONDS)

    def export(self, run: Run) -> Outcome:
        examples, ladder = self.examples, Ladder.of(self.recipe.config.ladder)
        record, planes = load_best(ladder, run.folder.ladder), examples.inputs.all.planes
        training = Training(
            images=describe_planes(planes),
            calibration=f"the {self.loss} loss",
            preset=self.recipe.config.name,
            noise_model="",
            noise_nll=None,
            steps=record.best_step,
            minutes=round(record.seconds / 60, 2),
            device=examples.noise.device.type,
            seed=self.recipe.seed,
            noise_source="pairs",
        )

        def reference(draft: Model) -> dict[str, Array]:
            scans = [examples.recorded(planes[number]) for number in spread(len(planes), 32)]
            return build_scan_reference(draft, scans, examples.noise.planes[:4])

        graphs = export_estimate(ladder)
        bundle = freeze_ladder(
            run.state, ladder, examples.norm, planes, training, graphs, reference, kspace_decay=examples.decay
        )
        comparison = compare(Model(bundle, device="cpu"), examples, self.loss)
        concerns = run_concerns(record, examples.inputs.train.pixels)
        return release(run, bundle, comparison, {"ladder": record}, concerns)
