"""The last step of every way to train: write the model that the gate allows, and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from structnoise_infer.catalog import BUILT_IN_DEFAULT, read_model
from structnoise_infer.frozen.bundle import Bundle
from structnoise_infer.frozen.manifest import Manifest
from structnoise_infer.report import Html
from structnoise_train.export.gate import Comparison
from structnoise_train.export.report import write_report
from structnoise_train.export.write import with_card, write_bundle
from structnoise_train.loop.run import Run
from structnoise_train.loop.trainer import Record

FELL_BACK = "The trained model failed the gate, so this is a copy of the general model."
EXPORTED_ANYWAY = "The trained model failed the gate, and was exported all the same."


@dataclass(frozen=True)
class Outcome:
    """`concerns` are the report's reasons to doubt the model.

    Unless the trained model `passed` the gate, `model` holds the general one instead, and it `fell_back`.
    """

    model: Path
    report: Path
    log: Path
    manifest: Manifest
    concerns: tuple[str, ...]
    passed: bool
    fell_back: bool


def release(
    run: Run,
    trained: Bundle,
    comparison: Comparison,
    records: Mapping[str, Record],
    concerns: Sequence[str],
    sections: Sequence[Html] = (),
) -> Outcome:
    chosen, failures, recipe = trained, comparison.failures, run.state.recipe
    fell_back = bool(failures) and run.fallback
    if failures:
        verdict = FELL_BACK if fell_back else EXPORTED_ANYWAY
        if fell_back:
            chosen = read_model(BUILT_IN_DEFAULT)
            if recipe.stripes != "auto":
                verdict += f" Denoise with --stripes {recipe.stripes}."
            if trained.manifest.training.noise_source == "darks":
                verdict += " It removes the offset only if `denoise` is given the darks with --calibration."
        verdict = " ".join([verdict, *failures])
        notes = f"{verdict}\n\n{run.state.notes}".strip()
        chosen, concerns = (
            with_card(replace(chosen.manifest, notes=notes), chosen.files),
            [verdict, *concerns],
        )
    write_bundle(chosen, run.out)
    folder = run.folder
    write_report(folder.report, trained.manifest.training, comparison, concerns, sections, records)
    return Outcome(
        run.out, folder.report, folder.log, chosen.manifest, tuple(concerns), not failures, fell_back
    )
