"""The report's sections on the learned noise and on the error bars."""

import numpy as np

from structnoise_infer import Settings, report
from structnoise_infer.arrays import Float32
from structnoise_infer.engine.model import Model
from structnoise_infer.report import Html
from structnoise_infer.stats.covariance import Covariance
from structnoise_train.data.standardised import Data
from structnoise_train.detector.residuals import denoise_with
from structnoise_train.detector.tiles import middle
from structnoise_train.export.gate import Comparison, estimate
from structnoise_train.networks.noise import NoiseModel
from structnoise_train.regions import score_regions

_NOISE_SIDE, _FRAME_SIDE, _LAGS = 48, 256, 12
_GENERATED_CHANNELS, _SAMPLES = 128, 30


def noise_concerns(data: Data, model: Model) -> list[str]:
    frames = _frames(data)
    innovations = Covariance.of([model.score_noise(frame).innovation for frame in frames], _LAGS)
    correlation = innovations.correlation(_LAGS)
    correlation[_LAGS, _LAGS] = 0
    largest = float(np.nanmax(np.abs(correlation)))
    if largest > 0.05 + 5 / np.sqrt(sum(frame.size for frame in frames)):
        return [f"The noise model misses structure: its prediction errors correlate at up to {largest:.2f}."]
    return []


def noise_section(data: Data, noise: NoiseModel, channels: int, comparison: Comparison) -> list[Html]:
    side, norm = min(_NOISE_SIDE, data.darks.held.side), data.norm
    # Enough frames for a steady autocorrelation, where the noise model is small enough to draw them quickly.
    generated = noise.sample(max(1, _GENERATED_CHANNELS // channels), side, side)[:, 0].cpu().numpy()
    kinds = {
        "real" if data.detector.source == "darks" else "derived": _frames(data),
        "generated": list(generated),
    }
    residuals = list((comparison.inputs - estimate(comparison.trained)) / np.float32(norm.scale))
    reach = min(_LAGS, side - 1)
    textures = (
        report.picture(report.grey(middle(frames[0], side), -3, 3), f"{name} noise", 180)
        for name, frames in kinds.items()
    )
    correlations = (
        report.picture(
            report.diverging(Covariance.of(frames, reach).correlation(reach), 1),
            f"autocorrelation: {name}",
            180,
        )
        for name, frames in (kinds | {"residual": residuals}).items()
    )
    return [
        report.heading("The learned noise"),
        report.paragraph(
            f"It has an sd of {norm.scale:.4g} at a level of {norm.offset:.4g}, and a shot-noise gain of "
            f"{norm.gain:.4g}. Generated noise should have the same texture and autocorrelation."
        ),
        report.gallery(*textures, *correlations),
    ]


def coverage_section(model: Model, noisy: Float32, truth: Float32) -> list[Html]:
    """From made-up pairs, in input units."""
    found = denoise_with(model, noisy, Settings(samples=_SAMPLES, save_samples=_SAMPLES))
    assert found.samples is not None
    regions = score_regions(zip(estimate(found) - truth, found.samples.swapaxes(0, 1), strict=True))
    rows = [
        (f"{one.rows}×{one.columns}", str(one.count), f"{one.coverage90:.2f}", f"{one.variance_ratio:.2f}")
        for one in regions
    ]
    return [
        report.heading("Error bars for regions"),
        report.paragraph(
            "For the means of boxes, on made-up pairs like those that the samples were calibrated on. Honest "
            "error bars cover the truth 0.9 of the time, at a variance ratio of 1."
        ),
        report.table(rows, ("rows × columns", "boxes", "coverage of the 90% interval", "variance ratio")),
    ]


def _frames(data: Data) -> list[Float32]:
    return [middle(plane, _FRAME_SIDE) for plane in data.darks.held.planes[:32]]
