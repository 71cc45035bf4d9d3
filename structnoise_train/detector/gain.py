"""The gain of shot noise, from a noise floor, and whether darks and gain together explain that floor."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import MismatchError, UsageError
from structnoise_train.detector.floor import DarkFloor, Floor
from structnoise_train.detector.tiles import sample_tiles

_SIGMAS = 3.0
_WHITE = 1.2
_NEARLY_WHITE = 1.5
_EVEN = 0.5
# The part of texture's surplus at middle frequencies that is still there at the highest.
_TEXTURE_TAIL = 0.45


def fit_gain(floor: Floor, dark: DarkFloor) -> tuple[float, float]:
    """The gain and its rough uncertainty.

    Both are 0.0 unless the excess is white, in proportion to the signal and large enough to matter.
    Texture also rises with brightness, but it falls with frequency, and some bright part lacks it.
    """
    lit = floor.level > 0
    usable = lit & _white(floor, _NEARLY_WHITE)
    if not usable.any() or _below_offset(floor, dark):
        return 0.0, 0.0
    texture = np.maximum(floor.middle - floor.excess - 2 * np.hypot(floor.error, floor.middle_error), 0)
    tail = _TEXTURE_TAIL * texture
    excess = floor.excess - tail
    own = floor.error**2 + tail**2 + (0.01 * excess) ** 2
    weight = usable * floor.level / (own + (0.02 * floor.dark) ** 2)
    information = float(weight @ floor.level)
    gain = float(weight @ excess) / information
    if gain * np.sqrt(information) < 5:
        return 0.0, 0.0

    # Dim ranges suffer most from stripes that shift their level, and from an offset that has drifted.
    # Generalised least squares with that in the errors leans on the bright ranges and on the slope.
    stripes = gain**2 * dark.level_variance * 0.2**2
    drift = gain**2 * dark.variance * 0.1**2 + (0.02 * floor.dark) ** 2
    level = floor.level[usable]
    leverage = np.linalg.solve(np.diag(own[usable] + stripes) + drift, level)
    precision = float(leverage @ level)
    gain = float(leverage @ excess[usable]) / precision

    white = float(weight @ floor.middle) < _WHITE * float(weight @ floor.excess)
    if not _matters(floor, dark, gain, white) or floor.share @ (lit & too_quiet(floor, dark, gain)) > 0.02:
        return 0.0, 0.0
    return gain, float(np.hypot(precision**-0.5, leverage @ tail[usable] / precision))


def _matters(floor: Floor, dark: DarkFloor, gain: float, white: bool) -> bool:
    """Whether the shot noise of the brightest parts counts beside the dark noise.

    It must reach 0.3 to 1.5 times the darks' floor: more where stripes dominate, or where it may be texture.
    """
    bright = floor.level[np.cumsum(floor.share) > 0.97].min(initial=floor.level.max())
    floors = np.clip(0.2 * dark.variance / floor.dark, 0.3, 1.5) if white else 1.5
    return bool(gain * bright >= max(floors * floor.dark, 0.03 * dark.variance))


def fit_slope(floor: Floor) -> tuple[float, float]:
    """The gain and its uncertainty from noise with no texture, and no darks to fix the line's lower end."""
    if len(floor.level) < 3:
        return 0.0, 0.0
    error = np.hypot(floor.error, 0.02 * (floor.dark + floor.excess))
    (slope, _), covariance = np.polyfit(floor.level, floor.excess, 1, w=1 / error, cov="unscaled")
    doubt = float(np.sqrt(covariance[0, 0]))
    if slope < 5 * doubt or slope * np.ptp(floor.level) < 0.2 * floor.dark:
        return 0.0, 0.0
    return float(slope), doubt


def find_photons(images: Sequence[Array]) -> tuple[float, float] | None:
    """The offset and the size of a photon, if the pixels are whole photons with Poisson noise alone."""
    tiles = sample_tiles(images, 8)[0].astype(np.float64)
    levels = np.unique(tiles[np.isfinite(tiles)])
    if len(levels) < 2:
        return None
    step = float(np.diff(levels).min())
    counts = (tiles - levels[0]) / step
    # Without dark pixels, the lowest value need not be that of no light.
    if np.mean(counts == 0) < 0.02 or np.nanmax(np.abs(counts - counts.round())) > 0.01:
        return None
    # A count's variance is its mean. Stripes would add to it along one axis.
    down, across, both = (
        np.nanmean(one**2) / np.nanmean(counts)
        for one in (
            np.diff(counts, axis=1) / 2**0.5,
            np.diff(counts, axis=2) / 2**0.5,
            np.diff(np.diff(counts, axis=1), axis=2) / 2,
        )
    )
    return (float(levels[0]), step) if 0.85 < both < 1.15 and abs(np.log(down / across)) < 0.2 else None


def check_gain(gain: float | None) -> None:
    if gain is not None and not 0 <= gain < np.inf:
        raise UsageError(f"the gain is {gain}; give the variance per unit of signal, 0 or more")


def choose_gain(given: float | None, fitted: float, doubt: float, notes: list[str]) -> float:
    """The given gain, else the fitted one. Doubts are added to `notes`."""
    if given is None:
        if doubt > 0.05 * fitted:
            notes.append(
                f"The gain of {fitted:.3g} is uncertain by {doubt / fitted:.0%}; give it, or darks and flats"
            )
        return fitted
    if fitted and abs(fitted - given) > 0.1 * fitted:
        notes.append(f"The gain in use is {given:.3g}, but the images suggest {fitted:.3g}")
    return float(given)


def fit_flat_gain(floor: Floor) -> float:
    """The gain from differences of flats, which hold no texture."""
    weight = np.maximum(floor.level, 0) / (floor.error**2 + (0.02 * floor.dark) ** 2)
    if weight @ floor.level <= 0 or floor.level.max() < np.sqrt(floor.dark):
        raise MismatchError("the flats are no brighter than the darks; record them with the light on")
    excess, information = float(weight @ floor.excess), float(weight @ floor.level)
    if excess < 5 * np.sqrt(information):
        return 0.0
    if floor.share @ ~_white(floor, _WHITE) > 0.5:
        raise MismatchError(
            "the flats' noise is correlated between pixels, so a gain cannot describe it; give raw, "
            "uninterpolated frames"
        )
    return excess / information


def check_floor(floor: Floor, dark: DarkFloor, gain: float) -> list[str]:
    """Refuse a floor that darks and gain clearly do not explain. Returns notes on what stays in doubt."""
    expected = _expected(floor, gain)
    ratio = (floor.dark + floor.excess) / expected
    source = f"the darks and a gain of {gain:.3g}" if gain else "the darks"

    def times(ranges: Array) -> str:
        return f"{np.average(ratio[ranges], weights=floor.share[ranges]):.2g} times"

    quiet = too_quiet(floor, dark, gain)
    if floor.share @ quiet > 0.25:
        raise MismatchError(
            f"the images' fine noise has only {times(quiet)} the variance that {source} give; "
            "use darks, flats and a gain for the images' detector settings, and images that are not filtered"
        )

    surplus = floor.excess - gain * np.maximum(floor.level, 0) - _slack(floor, dark, gain)
    loud = surplus > np.maximum(0.5 * expected, 0.1 * dark.variance)
    even, white = floor.evenness > _EVEN, _white(floor, _WHITE)
    like_noise = floor.share @ (loud & even & white) > 0.25 or (loud.all() and floor.share @ white > 0.5)
    if like_noise or (floor.share @ (loud & even) > 0.9):
        raise MismatchError(
            f"the images' fine noise has {times(loud)} the variance that {source} give, and it is not "
            "shot noise that a gain would explain; record darks with the images' detector settings"
        )
    if floor.share @ loud > 0.1:
        return [
            f"{floor.share @ loud:.0%} of the image area has {times(loud)} the fine variance that {source} "
            "give. It looks like texture and is kept; if it is shot noise, give flats or the gain"
        ]
    return []


def _white(floor: Floor, limit: float) -> Array:
    error = np.hypot(floor.middle_error, limit * floor.error)
    return np.asarray(floor.middle <= limit * np.maximum(floor.excess, 0) + _SIGMAS * error)


def _expected(floor: Floor, gain: float) -> Array:
    return np.asarray(floor.dark + gain * np.maximum(floor.level, 0))


def _slack(floor: Floor, dark: DarkFloor, gain: float) -> Array:
    """Sampling error, and the shot noise of a level that drift or stripes have shifted a little."""
    shift = max(0.15 * np.sqrt(dark.variance), 0.5 * np.sqrt(dark.level_variance))
    return np.asarray(_SIGMAS * floor.error + gain * shift)


def too_quiet(floor: Floor, dark: DarkFloor, gain: float) -> Array:
    """Texture can only add, so a floor that is too low has no innocent cause."""
    return np.asarray(floor.dark + floor.excess + _slack(floor, dark, gain) < 0.75 * _expected(floor, gain))


def _below_offset(floor: Floor, dark: DarkFloor) -> bool:
    """Light is never negative, so a signal well below the darks' level does not count photons."""
    return bool(floor.share @ (floor.level < -np.sqrt(dark.variance)) > 0.1)
