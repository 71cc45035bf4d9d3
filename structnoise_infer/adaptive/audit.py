"""Denoise a few windows of a file, and search what was removed for the specimen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from structnoise_infer.adaptive.light import Structure, structure_in
from structnoise_infer.adaptive.sample import Window, stacked
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.model import ONE_PASS, STRUCTURED, Model
from structnoise_infer.engine.padding import box_sum
from structnoise_infer.engine.resources import Map
from structnoise_infer.settings import Settings

_PIXELS, _MOST_WINDOWS = 2**16, 16
_CLEAR, _LEAST_CLEAR, _LOST = 3, 200, 0.35
_REPEATED, _REPEATED_SHARE, _FROZEN = 4, 0.1, 0.3
_LEAST_RUN = 48


@dataclass(frozen=True)
class Audit:
    """`variance_gain` is over 1 where more of the specimen was removed than the error bars allow.

    `variance` is the mean one, in input units squared. `structure` is judged only for the stripes "auto".
    """

    problems: list[str]
    figures: dict[str, float]
    variance_gain: float
    variance: float
    structure: Structure | None


def audit(
    model: Model,
    windows: list[Window],
    following: Callable[[Window], Float32 | None],
    darks: Float32 | None,
    settings: Settings,
    map: Map,
) -> Audit:
    """`following` gives the same place in a neighbouring plane, if there is one."""
    values = stacked(windows)
    count = min(_MOST_WINDOWS, max(2, _PIXELS // values[0].size))
    # Where there is most to lose.
    ranked = np.argsort(-np.square(_band(values[:, ::2, ::2])).mean(axis=(1, 2)), kind="stable")
    chosen = [
        windows[n]
        for n in ranked[: max(count, len(ranked) // 2)][:: max(1, len(ranked) // 2 // count)][:count]
    ]
    seconds = [one for window in chosen[: count // 2] if (one := following(window)) is not None]
    inputs = np.array([*(window.values for window in chosen[: count - len(seconds)]), *seconds])
    found = list(map(partial(_denoised, model), list(inputs)))
    images, estimates, variances, structured = np.swapaxes(found, 0, 1)
    removed, unit = images - estimates, model.manifest.normalisation.scale

    problems, lost = [], contrast_lost(estimates, removed)
    figures = {"noise_sd": unit * float(np.sqrt(np.nanmean(np.square(removed)))), "contrast_lost": lost}
    if lost > _LOST:
        problems.append(
            f"what is removed follows the specimen's edges, and holds {lost:.0%} of their contrast"
        )
    gain = 1.0
    if seconds and not settings.keep_grain:
        grain = removed - structured
        repeated = repeated_power(grain[: len(seconds)], grain[-len(seconds) :])
        figures["repeated"] = repeated / float(np.nanmean(variances))
        gain = max(1.0, figures["repeated"])
        if gain > _REPEATED and repeated > _REPEATED_SHARE * np.nanvar(estimates, axis=(1, 2)).mean():
            problems.append(
                "what is removed repeats from plane to plane, as a specimen does and noise does not"
            )
    variance, structure = float(np.nanmean(variances)), None
    if settings.stripes == "auto":
        figures |= straightness(estimates, variance**0.5)
        # With --keep-grain, the result's finest detail stands in for the grain.
        noise = images - _local_mean(estimates, 1) if settings.keep_grain else removed
        structure = structure_in(noise, images - noise, None if darks is None else darks / unit)
    return Audit(problems, figures, gain, variance * unit**2, structure)


def contrast_lost(estimates: Float32, removed: Float32) -> float:
    """The share of the contrast of clear edges and spots that is in what was removed."""
    kept, gone = _band(estimates), _band(removed)
    clear = np.abs(kept) > _CLEAR * np.sqrt(np.square(gone[gone != 0]).mean() if gone.any() else 0)
    if clear.sum() < _LEAST_CLEAR:
        return 0.0
    slope = max(0.0, float((gone * kept)[clear].sum() / np.square(kept[clear]).sum()))
    return slope / (1 + slope)


def repeated_power(first: Float32, second: Float32) -> float:
    """The power that the grain removed from two planes has in common, unless the noise itself repeats."""
    both = np.isfinite(first + second)
    if not both.any():
        return 0.0
    pair = np.where(both, [first, second], np.nan)
    smooth = _local_mean(pair, 1)
    fine = np.nan_to_num(pair - smooth)
    shared = float((fine[0] * fine[1]).sum())
    if shared > _FROZEN * np.square(fine).sum() / 2:
        return 0.0
    # A fixed pattern of single pixels has an eighth as much power in the means of 3×3 as about them.
    return max(0.0, float(np.nansum(smooth[0] * smooth[1]) - max(shared, 0) / 8) / int(both.sum()))


def straightness(estimates: Float32, error_sd: float) -> dict[str, float]:
    """For each direction: its structure that lasts for a whole window, over the other one's and the error."""
    if min(estimates.shape[1:]) < _LEAST_RUN:
        return {}
    # Beside an edge or a mask, a slope would pass for a line.
    surrounded = box_sum(np.isfinite(estimates), 6) == 13**2
    detail = np.where(surrounded, estimates - _local_mean(estimates, 6), 0)
    columns, rows = (float(np.sqrt(np.square(detail.mean(axis)).mean())) for axis in (1, 2))
    return {
        "straight_columns": columns / (rows + error_sd / 2),
        "straight_rows": rows / (columns + error_sd / 2),
    }


def _denoised(model: Model, raw: Float32) -> Float32:
    """The standardised window, its estimate, the variance and the structured noise; NaN where masked."""
    window = model.standardise(raw, None, (slice(None), slice(None)))
    window = window.T if model.turned else window
    found = model.encode([window], names := [*ONE_PASS, STRUCTURED], cache=True)
    planes = [model.encoder.fetch(found[name])[0, 0, : window.shape[0], : window.shape[1]] for name in names]
    stack = np.where(np.isfinite(window), [window, *planes], np.float32("nan"))
    return stack.mT if model.turned else stack


def _local_mean(planes: Array, radius: int) -> Array:
    present = np.isfinite(planes)
    means = box_sum(np.where(present, planes, 0), radius) / np.maximum(box_sum(present, radius), 1)
    return np.where(present, means, np.nan)


def _band(planes: Array) -> Array:
    """Detail of 3 to 9 pixels, and 0 where a pixel is masked."""
    return np.asarray(np.nan_to_num(_local_mean(planes, 1) - _local_mean(planes, 4)))
