"""The page that a run on pairs ends with."""

from pathlib import Path

import numpy as np

from structnoise_infer import report
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.sampling import denoise_standardised
from structnoise_infer.images.windows import spread
from structnoise_infer.publishing import publishing
from structnoise_infer.report.markup import PAGE
from structnoise_infer.settings import Settings
from structnoise_train.export.report import banner, logged, middle, run_concerns
from structnoise_train.loop.trainer import Record
from structnoise_train.noise2noise.examples import Examples


def write_report(examples: Examples, record: Record, model: Model, path: Path) -> tuple[str, ...]:
    """Write the page, and return the concerns that head it."""
    held, galleries = examples.inputs.held.planes, []
    for number in spread(len(held), 3):
        image = middle(held[number], 256)
        result = denoise_standardised(model, image, Settings()).mean
        low, high = np.percentile(result, [0.1, 99.9])
        galleries.append(
            report.gallery(
                report.picture(report.grey(image, low, high), "input"),
                report.picture(report.grey(result, low, high), "result"),
                report.picture(report.grey(image - result, -3, 3), "residual"),
            )
        )
    concerns = run_concerns(record, examples.inputs.train.pixels)
    content = report.page(
        f"Training report: {path.parent.name.removesuffix('.run')}",
        banner(concerns),
        report.paragraph(
            "Held-out images. Outlines of specimen in the residual mean that signal was removed. A model "
            "that learned from pairs gives no error bars."
        ),
        *galleries,
        report.gallery(
            report.line_plot(
                [logged(record, "validation", "validation")], "Loss", x_label="step", y_label="loss"
            )
        ),
    )
    with publishing(path, PAGE) as partial:
        partial.write_bytes(content)
    return concerns
