"""Calibrate a run's best weights, export them, and put the model through the gate."""

from collections.abc import Sequence

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks import build_reference
from structnoise_infer.engine.model import Model
from structnoise_infer.frozen.manifest import Training
from structnoise_train.data.standardised import Data
from structnoise_train.export.graphs import export_ladder, export_noise
from structnoise_train.export.release import Outcome, release
from structnoise_train.export.report import run_concerns
from structnoise_train.export.write import describe_planes, freeze_ladder, without_pattern
from structnoise_train.loop.run import Run
from structnoise_train.loop.trainer import Record, load_best
from structnoise_train.networks.noise import NoiseModel
from structnoise_train.unsupervised.comparison import compare
from structnoise_train.unsupervised.error_bars import calibrate
from structnoise_train.unsupervised.methods import empty_ladder
from structnoise_train.unsupervised.noise_task import held_out_nll
from structnoise_train.unsupervised.report import coverage_section, noise_concerns, noise_section

_REFERENCE_PIXELS = 2**22


def freeze(run: Run, data: Data, noise: NoiseModel, noise_record: Record) -> Outcome:
    recipe, images, source = run.state.recipe, data.images, data.detector.source
    assert images is not None
    ladder = empty_ladder(recipe, data, images).to(images.all.device)
    record = load_best(ladder, run.folder.ladder)
    blend, noisy, truth = calibrate(ladder, data, images, recipe)
    training = Training(
        images=describe_planes(images.all.planes),
        calibration=describe_planes(data.darks.all.planes),
        preset=recipe.config.name + (", from a general model" if recipe.start else ""),
        noise_model=recipe.config.noise.suited_to(source).kind,
        noise_nll=round(held_out_nll(noise, data.darks.held), 4),
        steps=record.best_step,
        minutes=round((record.seconds + noise_record.seconds) / 60, 2),
        device=images.all.device.type,
        seed=recipe.seed,
        noise_source=source,
    )

    def reference(draft: Model) -> dict[str, Array]:
        pattern = 0 if data.detector.pattern is None else data.detector.pattern
        held, darks, scans = (
            [data.recorded(plane, dark=dark) + pattern for plane in planes]
            for planes, dark in (
                (data.darks.held.planes, True),
                (_spread(data.darks.all.planes), True),
                (_spread(images.all.planes), False),
            )
        )
        return build_reference(draft, held, scans, all_darks=darks)

    graphs = export_ladder(ladder) | export_noise(noise)
    bundle = freeze_ladder(
        run.state,
        ladder,
        data.norm,
        images.all.planes,
        training,
        graphs,
        reference,
        blend=blend,
        pattern=data.detector.pattern,
    )
    model = without_pattern(bundle)
    comparison = compare(model, data, images, recipe.stripes)
    concerns = [
        *data.detector.notes,
        *noise_concerns(data, model),
        *run_concerns(record, images.train.pixels, pretrained=recipe.start is not None),
    ]
    sections = [
        *coverage_section(model, data.recorded(noisy), data.recorded(truth)),
        *noise_section(data, noise, recipe.config.noise.channels, comparison),
    ]
    return release(run, bundle, comparison, {"noise": noise_record, "ladder": record}, concerns, sections)


def _spread(planes: Sequence[Float32]) -> Sequence[Float32]:
    """Evenly spaced planes: enough for statistics, and at least 16 where there are so many."""
    step = min(sum(plane.size for plane in planes) // _REFERENCE_PIXELS, len(planes) // 16)
    return planes[:: max(1, step)]
