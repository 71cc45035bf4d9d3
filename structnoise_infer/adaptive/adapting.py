"""Adapt the general model to one channel of one file, and judge whether it can serve it."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from structnoise_infer.adaptive.audit import Audit, audit
from structnoise_infer.adaptive.calibration import Darks
from structnoise_infer.adaptive.sample import WINDOWS, Window, distinct, read_sample, stacked
from structnoise_infer.adaptive.stack_pattern import find_stack_pattern
from structnoise_infer.adaptive.wiener import adapt_wiener
from structnoise_infer.arrays import Float32
from structnoise_infer.engine import denoising
from structnoise_infer.engine.adaptation import Adaptation
from structnoise_infer.engine.model import GUIDE, Model, place_within
from structnoise_infer.engine.moments import Estimate
from structnoise_infer.engine.resources import Resources
from structnoise_infer.engine.screening import Screen
from structnoise_infer.frozen.error_field import ErrorField
from structnoise_infer.frozen.manifest import Normalisation
from structnoise_infer.images import Image, from_array
from structnoise_infer.images.windows import MIN_PIXELS, MIN_SIDE, TOO_FEW, next_plane, spread, stack_axes
from structnoise_infer.settings import Settings, Stripes
from structnoise_infer.stats.periodograms import GRID, RADIUS, transposed
from structnoise_infer.stats.survey import Survey, survey
from structnoise_infer.tiling import fitted_tiles, whole
from structnoise_infer.verdict import Verdict

# How far past 10 sd of the file's values, in units, a pixel may be stuck, and where it is not denoised.
_STUCK, _OUTLYING = 300, 5000
FRAME_TILE, _FRAME_HALO = 768, 96
"""The side of the windows in which a stack's mean is denoised, whatever the settings say."""
_SEARCHED, _ENOUGH = 16 * WINDOWS, 8
_DARK_NOISE, _DARK_SPECIMEN, _DARK_LEVELS, _UNEVEN = 1.25, 0.3, 5, 4
_ADVICE = "Try --stripes none or --keep-grain, which remove less, or train a model with `structnoise train`."
_DARKS_ADVICE = "Record darks with no light and the scan's settings, or leave out --calibration."


def adapt(
    model: Model, image: Image, channel: int, settings: Settings, darks: Darks | None, resources: Resources
) -> Adaptation:
    """The same file always gives the same adaptation. With `darks`, their mean is the offset to remove."""
    if model.manifest.kind == "wiener":
        return adapt_wiener(model, image, channel, darks)
    screen, windows, constant = _screened_sample(image, channel)
    if not windows:
        return _copying(model, constant)
    offset, pattern, frames, problems, shared_variance = 0.0, None, None, [], 0.0
    origin, figures = settings.origin or (0, 0), dict[str, float]()
    if darks:
        dark_windows = _screened(Screen.of(stacked(darks.windows), darks.saturation), darks.windows)
        if np.isfinite(frames := stacked(dark_windows)).sum() < MIN_PIXELS:
            raise darks.unusable()
        offset = float(np.nanmean(darks.mean.frame if darks.mean else frames, dtype=np.float64))
        problems = _dark_problems(model, frames, stacked(windows))
        if darks.mean and place_within(darks.mean.frame.shape, image.shape, settings.origin):
            pattern = darks.mean.pattern(windows, origin)
        elif darks.mean:
            figures["darks_unplaced"] = 1
        if darks.mean and pattern is not None:
            windows = _less(windows, pattern[origin[0] :, origin[1] :])
            # The mean of few darks holds their own noise, so what it leaves of them says nothing.
            frames = stacked(_less(dark_windows, pattern)) if darks.mean.count >= 4 else None
    elif settings.context != 0 and not settings.origin:
        denoise = partial(_denoised_frame, model, settings, resources)
        if in_stack := find_stack_pattern(image, channel, windows, screen, denoise):
            pattern, shared_variance = in_stack.offsets, in_stack.variance
            windows = _less(windows, pattern)
    pixels = stacked(windows)

    def adapted(stripes: Stripes) -> Adaptation:
        found = survey(pixels, frames, stripes)
        return replace(_adaptation(model, found, screen, settings, offset, darks is None), pattern=pattern)

    def following(window: Window) -> Float32 | None:
        """The same place in the next plane."""
        if not (axes := stack_axes(image)):
            return None
        values = screen.apply(image.read(next_plane(image, window.index, axes[0]), *window.box)).values
        return values if pattern is None else values - pattern[origin[0] :, origin[1] :][window.box]

    def audited(adaptation: Adaptation) -> Audit:
        return audit(model.adapted(adaptation), windows, following, frames, settings, resources.map)

    adaptation = adapted(settings.stripes)
    figures |= {
        "median": float(np.nanmedian(pixels[:: 1 + len(pixels) // 8])),
        "white_noise_sd": float(np.sqrt(np.median(adaptation.noise_spectrum))),
    } | ({} if pattern is None else {"pattern_sd": float(pattern.std())})
    if min(image.shape[-2:]) < MIN_SIDE or np.isfinite(pixels).sum() < MIN_PIXELS:
        return replace(adaptation, verdict=Verdict("not checked", (TOO_FEW,), figures))
    tested = audited(adaptation)
    if (removed := tested.structure) and removed.is_light:
        figures["structure_kept"], tested = 1, audited(adaptation := adapted("none"))
    elif removed and removed.period and frames is None:
        figures["hum_period"] = removed.period

    advice = _DARKS_ADVICE if problems else _ADVICE
    if not screen.counts and _is_uneven(windows):
        problems.append("its noise changes from plane to plane (several gains or detectors?)")
        advice = "Denoise those planes apart, or name the channels' axis with --axes."
    problems += tested.problems
    verdict = Verdict("failed" if problems else "passed", tuple(problems), figures | tested.figures, advice)
    shared = shared_variance and shared_variance / tested.variance
    gain = tested.variance_gain + shared
    guide = adaptation.guide | {"variance_gain": _scalar(gain)}
    return replace(adaptation, verdict=verdict, guide=guide, pattern_share=shared / gain)


def _denoised_frame(
    model: Model, settings: Settings, resources: Resources, frame: Float32
) -> Estimate | None:
    """None if it fails the fit check."""
    # No direction is named here, since a specimen that moves along it leaves streaks in the mean.
    stripes: Stripes = "none" if settings.stripes == "none" else "auto"
    settings = Settings(fast=True, stripes=stripes, keep_grain=settings.keep_grain)
    adaptation = adapt(model, from_array(frame), 0, settings, None, resources)
    if adaptation.verdict.status != "passed":
        return None
    model, found = model.adapted(adaptation), np.empty((2, *frame.shape), np.float32)
    stride = model.manifest.geometry.stride
    for tile in fitted_tiles(
        whole(frame.shape), frame.shape, FRAME_TILE - 2 * _FRAME_HALO, _FRAME_HALO, stride
    ):
        (piece,) = denoising.denoise_windows(
            model, [denoising.Window(frame[tile.window], tile)], settings, resources
        )
        found[:, *tile.core] = piece.mean, piece.variance
    return Estimate(*found)


def _screened_sample(image: Image, channel: int) -> tuple[Screen, list[Window], bool]:
    """Also whether all that was looked at has one value."""
    for most in (WINDOWS, _SEARCHED):
        sample = distinct(read_sample(image, channel, most))
        values = stacked(sample)
        screen = replace(Screen.of(values, image.saturation), padding=image.padding)
        windows = _screened(screen, sample)
        # Otherwise the specimen may lie in a corner of a large, empty field.
        if len(windows) >= min(_ENOUGH, len(sample)) or prod(image.shape) <= most * GRID**2 // 4:
            break
    constant = len(np.unique(values[np.isfinite(values)])) <= 1 if not windows else False
    return screen, [windows[n] for n in spread(len(windows), WINDOWS)], constant


def _screened(screen: Screen, sample: list[Window]) -> list[Window]:
    """The windows that hold enough measurements, with NaN for their other pixels."""
    windows = [replace(window, values=screen.apply(window.values).values) for window in sample]
    shares = [np.isfinite(window.values).mean() for window in windows]
    least = max(0.3 * max(shares), 0.01)
    usable = [window for window, share in zip(windows, shares, strict=True) if share >= least]
    return usable if usable and np.nanmax(stacked(usable)) > np.nanmin(stacked(usable)) else []


def _less(windows: list[Window], pattern: Float32) -> list[Window]:
    return [replace(window, values=window.values - pattern[window.box]) for window in windows]


def _adaptation(
    model: Model, found: Survey, screen: Screen, settings: Settings, offset: float, keeps_offset: bool
) -> Adaptation:
    reading = model.read(found.features)
    noise = found.base * np.exp(reading.pop("log_shares")[0, 0]) * np.float32(found.unit**2)
    error_field = ErrorField.of(reading.pop("field")[0])
    scalars = found.brightness_gain, not settings.keep_grain, 1
    usual, limits = (
        (found.level - reach, found.level + reach)
        for reach in (10 * found.sd + units * found.unit for units in (_STUCK, _OUTLYING))
    )
    low, high = (limit - offset for limit in limits)
    return Adaptation(
        Normalisation(offset, found.level - offset, found.unit, 0, low, high, keeps_offset),
        Verdict("not checked", (), {}),
        transposed(noise) if found.turned else noise,
        reading | dict(zip(GUIDE[2:], map(_scalar, scalars), strict=True)),
        found.turned,
        replace(screen, usual=usual, limits=limits),
        error_field=error_field,
    )


def _copying(model: Model, constant: bool) -> Adaptation:
    """For a channel with no noise in it: an alpha channel, an empty one, a mask or a drawing."""
    verdict = (
        Verdict("passed", (), {})
        if constant
        else Verdict("not checked", ("it shows no noise, and is copied",), {})
    )
    nothing = np.zeros(RADIUS.shape, np.float32)
    return Adaptation(
        model.manifest.normalisation, verdict, nothing, model.guide, screen=Screen(copy_all=True)
    )


def _scalar(value: float) -> Float32:
    return np.full((1, 1, 1, 1), value, np.float32)


def _dark_problems(model: Model, darks: Float32, scan: Float32) -> list[str]:
    problems, grain = [], float(np.median(_grain(darks)))
    if grain > _DARK_NOISE * (theirs := float(np.median(_grain(scan)))) > 0:
        problems.append(f"the calibration frames have {grain / theirs:.2g} times its noise (another gain?)")
    found = survey(darks, None, "auto")
    # A glow or a slope is a fixed pattern, so the lowest frequencies do not count.
    noise, signal = (found.base * np.exp(model.read(found.features)["log_shares"][0]))[
        :, RADIUS > 2.5 / GRID
    ].mean(1)
    if signal > _DARK_SPECIMEN * noise:
        problems.append("the calibration frames show a specimen or a scene")
    within = float(np.median(np.nanstd(darks, axis=(1, 2))))
    if np.ptp(levels := np.nanmean(darks, axis=(1, 2), dtype=float)) > 2 * _DARK_LEVELS * within:
        span = f"from {levels.min():.4g} to {levels.max():.4g}"
        problems.append(f"the calibration frames lie at levels {span} (several channels?)")
    elif (below := levels.mean() - np.nanmean(scan, dtype=float)) > within:
        problems.append(f"its mean is {below:.3g} below that of the calibration frames (another offset?)")
    return problems


def _grain(windows: Float32) -> Float32:
    """For each window, the size of its finest detail, where there is little but noise."""
    finest = np.abs(np.diff(np.diff(windows, axis=1), axis=2)).reshape(len(windows), -1)
    present = np.isfinite(finest)
    return np.asarray(np.sqrt(finest).sum(1, where=present) / np.maximum(present.sum(1), 1), np.float32) ** 2


def _is_uneven(windows: list[Window]) -> bool:
    """Whether planes of one level differ so much in their noise that one unit cannot serve them."""
    values = stacked(windows)
    planes = np.unique([(0, *window.index) for window in windows], axis=0, return_inverse=True)[1].ravel()
    grain, level = (
        np.bincount(planes, one) / np.bincount(planes) for one in (_grain(values), np.nanmean(values, (1, 2)))
    )
    alike = np.abs(level[:, None] - level) < 0.25 * grain[:, None]
    return bool((alike & (grain[:, None] > _UNEVEN * grain) & (grain > 0)).mean() > 0.1)
