"""One page that shows, with no ground truth, whether a trained model deserves trust."""

from pathlib import Path

import numpy as np

from structnoise_infer import report
from structnoise_infer.arrays import Array
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.moments import Estimate
from structnoise_infer.engine.sampling import denoise_standardised
from structnoise_infer.publishing import publishing
from structnoise_infer.report import Html, Series
from structnoise_infer.report.markup import PAGE
from structnoise_infer.settings import Settings
from structnoise_infer.stats.covariance import Covariance
from structnoise_train.export.write import Trained
from structnoise_train.loop.trainer import Record

_NOISE_SIDE, _IMAGE_SIDE, _EXAMPLES, _LAGS = 48, 256, 2, 12
_GENERATED_CHANNELS = 128
_FEW_STEPS, _FEW_PIXELS = 1500, 250_000


def write_report(trained: Trained, model: Model, path: Path) -> tuple[str, ...]:
    """Write the page, and return the concerns that head it."""
    held = trained.images.held.planes
    noisy = [
        middle(held[index], _IMAGE_SIDE)
        for index in np.unique(np.linspace(0, len(held) - 1, _EXAMPLES, dtype=int))
    ]
    results = [denoise_standardised(model, image, Settings(samples=32)) for image in noisy]
    concerns = _concerns(trained, model)
    norm, training = model.manifest.normalisation, model.manifest.training
    content = report.page(
        f"Training report: {path.parent.name.removesuffix('.run')}",
        banner(concerns),
        report.table(
            [
                ("noisy images", training.images),
                ("noise from", training.noise_origin),
                ("noise", f"sd {norm.scale:.4g} at a level of {norm.offset:.4g}"),
                ("shot-noise gain", f"{norm.gain:.4g}"),
                ("held-out NLL of the noise", f"{training.noise_nll} nats per standardised pixel"),
                ("denoiser", f"{training.steps} steps on {training.device}, preset {training.preset}"),
            ]
        ),
        report.heading("Held-out images"),
        report.paragraph(
            "The residual, input minus mean, should look like the noise below. Outlines of specimen in it "
            "mean that signal was removed, and stripes in the mean that noise was kept."
        ),
        *(_example(image, result, norm.scale) for image, result in zip(noisy, results, strict=True)),
        report.heading("The learned noise"),
        report.paragraph(
            "Generated noise should have the texture and autocorrelation of the noise beside it."
        ),
        _noise(trained, [image - result.mean for image, result in zip(noisy, results, strict=True)]),
        report.heading("Losses"),
        report.paragraph(
            "A validation curve that turns upwards means overfitting; the best weights are the ones kept."
        ),
        _curves(trained.records["noise"], trained.records["ladder"]),
    )
    with publishing(path, PAGE) as partial:
        partial.write_bytes(content)
    return concerns


def _concerns(trained: Trained, model: Model) -> tuple[str, ...]:
    concerns = list(trained.data.detector.notes)
    frames = [middle(plane, _IMAGE_SIDE) for plane in trained.data.darks.held.planes[:32]]
    innovations = Covariance.of([model.score_noise(frame).innovation for frame in frames], _LAGS)
    correlation = innovations.correlation(_LAGS)
    correlation[_LAGS, _LAGS] = 0
    largest = float(np.nanmax(np.abs(correlation)))
    if largest > 0.05 + 5 / np.sqrt(sum(frame.size for frame in frames)):
        concerns.append(
            f"The noise model misses structure: its prediction errors correlate at up to {largest:.2f}."
        )
    return (*concerns, *run_concerns(trained.records["ladder"], trained.images.train.pixels))


def banner(concerns: tuple[str, ...]) -> Html:
    if concerns:
        return report.banner("unsure", "There are reasons for doubt.", concerns)
    return report.banner("good", "The figures give no reason for doubt. Now judge the pictures.")


def run_concerns(ladder: Record, pixels: int) -> tuple[str, ...]:
    concerns = []
    if ladder.steps < _FEW_STEPS:
        concerns.append(f"The denoiser had only {ladder.steps} steps. Give it more --minutes.")
    elif ladder.best_step < ladder.steps / 2:
        concerns.append(
            "The denoiser overfitted early. More noisy images would help, and more minutes would not."
        )
    if pixels < _FEW_PIXELS:
        concerns.append(f"There were only {pixels} pixels of noisy images to learn from.")
    return tuple(concerns)


def middle(plane: Array, side: int) -> Array:
    top, left = (max(0, (length - side) // 2) for length in plane.shape)
    return plane[top : top + side, left : left + side]


def _example(image: Array, result: Estimate, scale: float) -> Html:
    low, high = np.percentile(result.mean, [0.1, 99.9])
    assert result.variance is not None
    sd, residual = np.sqrt(result.variance), image - result.mean
    top = float(np.percentile(sd, 99.9))
    return report.gallery(
        report.picture(report.grey(image, low, high), "input"),
        report.picture(report.grey(result.mean, low, high), "mean"),
        report.picture(report.grey(sd, 0, top), f"sd, from 0 to {top * scale:.3g}"),
        report.picture(report.grey(residual, *(3 * np.nanstd(residual) * np.array([-1, 1]))), "residual"),
    )


def _noise(trained: Trained, residuals: list[Array]) -> Html:
    darks = trained.data.darks.held.planes
    side = min(_NOISE_SIDE, trained.data.darks.held.side)
    # Enough frames for a steady autocorrelation, where the noise model is small enough to draw them quickly.
    count = max(1, _GENERATED_CHANNELS // trained.state.recipe.config.noise.channels)
    generated = list(trained.noise.sample(count, side, side)[:, 0].cpu().numpy())
    reach = min(_LAGS, side - 1)
    kinds = {
        "real noise" if trained.data.detector.source == "darks" else "derived noise": [
            middle(plane, _IMAGE_SIDE) for plane in darks[:32]
        ],
        "generated noise": generated,
    }
    return report.gallery(
        *(
            report.picture(report.grey(middle(frames[0], side), -3, 3), name, 180)
            for name, frames in kinds.items()
        ),
        *(
            report.picture(
                report.diverging(Covariance.of(frames, reach).correlation(reach), 1),
                f"autocorrelation: {name.split()[0]}",
                180,
            )
            for name, frames in (kinds | {"residual": residuals}).items()
        ),
    )


def logged(record: Record, name: str, label: str) -> Series:
    steps, values = ([row.get(key, np.nan) for row in record.history] for key in ("step", name))
    return Series(label, steps, values)


def _curves(noise: Record, ladder: Record) -> Html:
    names = {name for row in ladder.history for name in row}
    plots = {
        "Noise model": [logged(noise, "loss", "training"), logged(noise, "validation", "validation")],
        "Denoiser": [
            logged(ladder, "risk" if "risk" in names else "loss", "training"),
            logged(ladder, "validation", "validation"),
        ],
        "KL divergence by level, finest first": [
            logged(ladder, name, f"level {name.removeprefix('kl_')}")
            for name in sorted(names)
            if name.startswith("kl_")
        ],
    }
    return report.gallery(
        *(
            report.line_plot(curves, title, x_label="step", y_label="nats a pixel")
            for title, curves in plots.items()
            if curves
        )
    )
