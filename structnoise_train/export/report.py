"""One page that shows, with no ground truth, whether a trained model deserves trust."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from structnoise_infer import report
from structnoise_infer.frozen.manifest import Training
from structnoise_infer.publishing import publishing
from structnoise_infer.report import Html, Series
from structnoise_infer.report.markup import PAGE
from structnoise_train.detector.tiles import spread
from structnoise_train.export.gate import Comparison, estimate
from structnoise_train.loop.trainer import Record

_EXAMPLES = 3
_FEW_STEPS, _FEW_PIXELS = 1500, 250_000
_TITLES = {"noise": "Noise model", "ladder": "Denoiser"}


def run_concerns(record: Record, pixels: int, pretrained: bool = False) -> list[str]:
    concerns = []
    if record.steps < _FEW_STEPS and not pretrained:
        concerns.append(f"The denoiser had only {record.steps} steps. Give it more --minutes.")
    elif record.best_step < record.steps / 2:
        concerns.append(
            "The denoiser overfitted early. More noisy images would help, and more minutes would not."
        )
    if record.rollbacks:
        concerns.append(
            f"Training went astray, and went back to its last good weights ({record.rollbacks}×)."
        )
    if pixels < _FEW_PIXELS:
        concerns.append(f"There were only {pixels} pixels of noisy images to learn from.")
    return concerns


def write_report(
    path: Path,
    training: Training,
    comparison: Comparison,
    concerns: Sequence[str],
    sections: Sequence[Html],
    records: Mapping[str, Record],
) -> None:
    """`sections` are those that only one way to train has."""
    if comparison.failures:
        banner = report.banner("bad", "The trained model failed the gate.", concerns)
    elif concerns:
        banner = report.banner(
            "unsure", "The model passed the gate, but there are reasons for doubt.", concerns
        )
    else:
        banner = report.banner("good", "The model passed the gate. Now judge the pictures.")
    facts = [
        ("noisy images", training.images),
        ("noise from", training.noise_origin),
        ("denoiser", f"{training.steps} steps on {training.device}, preset {training.preset}"),
    ]
    criteria = [
        (
            one.name,
            *(f"{figure:.3g}" for figure in (one.trained, one.default, one.limit)),
            _verdict(one.passed),
        )
        for one in comparison.criteria
    ]
    content = report.page(
        f"Training report: {path.parent.name.removesuffix('.run')}",
        banner,
        report.table(facts),
        report.heading("The gate"),
        report.table(criteria, ("less is better", "trained", "default", "limit", "")),
        report.heading("Held-out images"),
        report.paragraph(
            "The residual is the input less the trained model's result. Outlines of specimen in it mean that "
            "signal was removed, and stripes in the result that noise was kept."
        ),
        *(_example(comparison, number) for number in spread(len(comparison.inputs), _EXAMPLES)),
        *sections,
        report.heading("Losses"),
        report.paragraph(
            "A validation curve that turns upwards means overfitting; the best weights are the ones kept."
        ),
        _curves(records),
    )
    with publishing(path, PAGE) as partial:
        partial.write_bytes(content)


def _verdict(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _example(comparison: Comparison, number: int) -> Html:
    image, variance = comparison.inputs[number], comparison.trained.variance
    default, trained = (estimate(one)[number] for one in (comparison.default, comparison.trained))
    if not np.isfinite(image).any():
        return report.gallery()
    low, high = np.nanpercentile(default, [0.1, 99.9])
    reach = 3 * float(np.nanstd(image - trained, dtype=float))
    panels = {
        "input": (image, low, high),
        "default model": (default, low, high),
        "trained model": (trained, low, high),
        "residual": (image - trained, -reach, reach),
    }
    if variance is not None:
        top = float(np.nanpercentile(sd := np.sqrt(variance[number]), 99.9))
        panels[f"sd, from 0 to {top:.3g}"] = sd, 0, top
    return report.gallery(*(report.picture(report.grey(*one), name, 180) for name, one in panels.items()))


def _curves(records: Mapping[str, Record]) -> Html:
    def logged(record: Record, name: str, label: str) -> Series:
        steps, values = ([row.get(key, np.nan) for row in record.history] for key in ("step", name))
        return Series(label, steps, values)

    plots = {}
    for network, record in records.items():
        names = {name for row in record.history for name in row}
        training = logged(record, "risk" if "risk" in names else "loss", "training")
        plots[_TITLES[network]] = [training, logged(record, "validation", "validation")]
        if levels := sorted(name for name in names if name.startswith("kl_")):
            plots["KL divergence by level, finest first"] = [
                logged(record, name, f"level {name.removeprefix('kl_')}") for name in levels
            ]
    return report.gallery(
        *(report.line_plot(curves, title, x_label="step", y_label="loss") for title, curves in plots.items())
    )
