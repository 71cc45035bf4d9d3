"""The fit check: is this scan like those that the model was trained on?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.checks.blocks import Blocks, median
from structnoise_infer.checks.reference import Scans, load_scans
from structnoise_infer.checks.residuals import CONTRASTS, measure_residuals, outlying
from structnoise_infer.checks.windows import Window, read_windows
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.resources import Map
from structnoise_infer.images import Image
from structnoise_infer.images.windows import MIN_PIXELS, TOO_FEW
from structnoise_infer.stats.covariance import Covariance
from structnoise_infer.verdict import Verdict, worst

MAX_PIXELS = 300_000
_MAX_WINDOWS = 64
# By how much each of CONTRASTS may leave the trained span with unlimited data, as a logarithm.
_TOLERANCE = np.array([0.17, 0.08, 0.08, 0.08, 0.08])
# The network sees less of a stripe in a small frame. This many pixels of each side are put down to that.
_EDGE = 2.0
_SIGMAS = 4.0
# In noise sd: a margin for the level, and a further one for the chance in the median of a single window.
_LEVEL_MARGIN, _LEVEL_CHANCE = 0.5, 1.0
# With a larger share of outlying pixels, those that are left no longer show the noise.
_OUTLYING = 0.3
_NOISE_FREE = np.log(0.25)


def check_scan(
    model: Model,
    image: Image,
    *,
    channel: int | None = None,
    origin: tuple[int, int] | None = None,
    map: Map = map,
) -> Verdict:
    """Test the bulk of one channel's intensities and noise, or of each channel's in turn.

    The same scan always gives the same verdict, from at most MAX_PIXELS of it.
    `map` may share out the windows.
    """
    scans, darks = load_scans(model)
    channels = range(image.channels) if channel is None else [channel]
    pixels, most = MAX_PIXELS // len(channels), _MAX_WINDOWS // len(channels)
    verdicts = [
        _judge(
            model,
            scans,
            darks,
            read_windows(model, [image], pixels=pixels, most=most, channel=n, origin=origin),
            map,
        )
        for n in channels
    ]
    if len(verdicts) == 1:
        return verdicts[0]
    status = worst(verdicts).status
    problems = [
        f"in channel {n}, {problem}"
        for n, verdict in enumerate(verdicts)
        if verdict.status == status
        for problem in verdict.problems
    ]
    figures = {
        f"channel_{n}_{name}": value
        for n, found in enumerate(verdicts)
        for name, value in found.figures.items()
    }
    return Verdict(status, tuple(problems), figures)


def _judge(model: Model, scans: Scans, darks: Covariance, windows: Sequence[Window], map: Map) -> Verdict:
    norm = model.manifest.normalisation
    windows = [window for window in windows if np.isfinite(window.values).any()]
    if not windows:
        return Verdict("not checked", ("the pixels that were sampled are all NaN or infinite",), {})
    # Padding and blank planes say nothing about the detector.
    windows = [window for window in windows if not window.flat]
    if not windows:
        return Verdict("failed", ("its pixels are constant, with no noise to remove",), {})

    values = [window.values[np.isfinite(window.values)] for window in windows]
    levels = np.array([median(one) for one in values])
    level = float(median(np.concatenate(values) if len(values) > 1 else levels))
    lowest, middle, highest = scans.levels
    chance = _LEVEL_CHANCE * (1 if sum(len(one) for one in values) >= MIN_PIXELS else 4)
    margin = _LEVEL_MARGIN + chance / np.sqrt(len(windows))
    typical, low, high = norm.expand(np.array([level, lowest, highest]) * norm.scale + norm.offset).tolist()
    figures = {"median": typical, "trained_low": low, "trained_high": high}
    problems = []
    # Windows vote, since with one bright plane of two the overall median lies in the gap between them.
    if max(np.mean(levels < lowest - margin), np.mean(levels > highest + margin)) > 0.5:
        problems.append(
            f"its median intensity, {typical:.4g}, is {'above' if level > highest else 'below'} the trained "
            f"range of {low:.4g} to {high:.4g} (another offset, gain or exposure?)"
        )
        # At a level that the network knows, the noise tells a gain from an offset.
        windows = [
            replace(window, values=window.values - np.float32(level - middle), seen=None)
            for window in windows
        ]
    if np.mean([outlying(norm, window).mean() > _OUTLYING for window in windows]) > 0.5:
        problems.append("many of its pixels are saturated or far outside the trained range (another gain?)")
        return Verdict("failed", tuple(problems), figures)

    residuals = measure_residuals(model, windows, darks, map)
    if residuals is None or residuals.blocks.pixels.sum() < MIN_PIXELS:
        return (
            Verdict("failed", tuple(problems), figures)
            if problems
            else Verdict("not checked", (TOO_FEW,), figures)
        )
    side = float(median(np.array([min(window.values.shape) for window in windows])))
    found = median(residuals.blocks.values)
    limits = _limits(scans, residuals.blocks, side)
    excess = _excess(scans, median(residuals.blocks.values @ CONTRASTS.T)) / limits
    figures |= {
        "noise_ratio": float(np.exp(np.mean(found - scans.typical))),
        "strength_misfit": float(excess[0]),
        "structure_misfit": float(excess[1:].max()),
        "pixels": float(residuals.blocks.pixels.sum()),
    }
    if excess.max() > 1:
        problems.append(_explain(scans, found, excess, _is_turned(windows, darks)))
    return Verdict("failed" if problems else "passed", tuple(problems), figures)


def _limits(scans: Scans, blocks: Blocks, side: float) -> Array:
    smaller = max(1, scans.block_pixels / blocks.pixels.mean())
    error = scans.block_sd * np.sqrt(smaller / blocks.independent)
    limits: Array = np.hypot(_TOLERANCE + _EDGE * abs(1 / side - 1 / scans.side), _SIGMAS * error)
    return limits


def _excess(scans: Scans, contrasts: Array) -> Array:
    """How far each contrast lies outside its trained span."""
    excess: Array = np.abs(contrasts - np.clip(contrasts, scans.low, scans.high))
    return excess


def _is_turned(windows: Sequence[Window], darks: Covariance) -> bool:
    """Whether the scan is smooth along the axis on which the darks are rough, and the other way round.

    The residual cannot tell, since the network keeps stripes of an unknown direction as signal.
    """
    correlations = (one.correlation(1) for one in (Covariance.of((w.values for w in windows), 1), darks))
    found, trained = (np.log(np.maximum(1 - one[[2, 1], [1, 2]], 1e-6)) @ [1, -1] for one in correlations)
    return bool(abs(trained) > 0.3 and -found * trained > trained**2 / 4)


def _explain(scans: Scans, found: Array, excess: Array, turned: bool) -> str:
    change = found - scans.typical
    strength = float(change.mean())
    ratio = f"{np.exp(strength):.2g} times as strong as in training"
    if strength < _NOISE_FREE:
        return f"it holds almost no noise, {ratio} (already denoised, averaged or rescaled?)"
    if turned:
        return "its noise runs along the other axis than in training (transposed or turned by 90°?)"
    # A gain moves every lag alike, if not exactly: the network is not linear.
    if excess[0] > 1 and np.abs(change - strength).max() < abs(strength) / 2:
        return f"its noise is {ratio} (another gain, or another detector?)"
    also = f", and is {ratio}" if excess[0] > 1 else ""
    return f"its noise has another structure than in training{also} (another detector, mode or orientation?)"
