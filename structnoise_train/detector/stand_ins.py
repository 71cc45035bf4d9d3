"""The survey of a detector with no darks: stand-ins for them come from repeats, or from the images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import InputError, MismatchError
from structnoise_infer.frozen.manifest import NoiseSource
from structnoise_infer.settings import Stripes
from structnoise_infer.stats.derived import LEAST_WHITE, Derived, pieces
from structnoise_infer.stats.lines import noise_from_lines
from structnoise_infer.stats.repeats import STEADY, noise_from_repeats
from structnoise_train.detector.axis import find_lines
from structnoise_train.detector.floor import BLOCK, LEAST_BLOCKS, DarkFloor, Floor, dark_floor, measure_floor
from structnoise_train.detector.gain import (
    check_floor,
    check_gain,
    choose_gain,
    find_photons,
    fit_gain,
    fit_slope,
    too_quiet,
)
from structnoise_train.detector.neighbours import noise_from_neighbours
from structnoise_train.detector.registration import registered_repeats
from structnoise_train.detector.residuals import covers, noise_from_residuals
from structnoise_train.detector.specimen import holds_specimen
from structnoise_train.detector.structure import check_spectrum, check_spikes
from structnoise_train.detector.surveying import Detector, unclipped
from structnoise_train.detector.symmetry import find_symmetries
from structnoise_train.detector.tiles import differences, missing_as_nan, sample_planes, some, whole_tiles

_MOST_PIXELS, _LEAST_BLOCKS = 2**23, 128
_FEW_REPEATS, _LEAST_RISE = 5, 0.75
# In photons.
_TRACE = 0.03


@dataclass(frozen=True, eq=False)
class StandIns:
    """`darks` are in input units, about the detector's offset. `derived` is the noise as it was found."""

    detector: Detector
    darks: list[Float32]
    derived: Derived


def survey_images(
    images: Sequence[Float32], *, gain: float | None = None, stripes: Stripes = "auto", lines: bool = True
) -> StandIns:
    """From noisy images alone: as photon counts, along their lines, from neighbouring planes, or from what
    the general model removes.

    `lines` come first, since they need no model. `stripes` guides the general model, as in `denoise`.
    """
    check_gain(gain)
    sample = sample_planes(images)
    if stripes in ("auto", "none") and (photons := find_photons(sample)):
        return _counter(*photons)
    shown = noise_from_residuals(sample, stripes)
    source: NoiseSource = "residual"
    # Differences lack any fixed pattern, so they serve only where they show all that and more.
    between = noise_from_neighbours(images) if stripes == "auto" else None
    if between and covers(between, shown) and not covers(shown, between):
        shown, source = between, "neighbours"
    if lines and stripes == "auto":
        with suppress(InputError, MismatchError):
            if covers((found := survey_lines(images, gain=gain)).derived, shown):
                return found
    return _from_images(shown, unclipped(sample), source, gain, [])


def survey_lines(images: Sequence[Float32], *, gain: float | None = None) -> StandIns:
    """From differences of lines. Raises MismatchError where the noise does not run along one axis."""
    check_gain(gain)
    sample = unclipped(sample_planes(images))
    lines, notes = find_lines(sample)
    cut = pieces(images)
    cut = unclipped([missing_as_nan(piece) for piece in some(cut, _MOST_PIXELS // cut[0].size)])
    derived = noise_from_lines(cut, lines)
    if derived is None:
        raise InputError("the images have too few whole, unclipped lines to show their noise; give more")
    return _from_images(derived, sample, lines, gain, notes)


def _counter(offset: float, gain: float) -> StandIns:
    """A counter's darks have no noise. The networks need a unit, so they get a trace of it."""
    noise = _TRACE * gain * np.random.default_rng(0).standard_normal((8, 256, 256), np.float32)
    detector = Detector(offset, None, gain, find_symmetries(list(noise)), (), "photons", (_TRACE * gain) ** 2)
    return StandIns(detector, list(noise + np.float32(offset)), Derived(noise, np.full_like(noise, offset)))


def _from_images(
    derived: Derived, sample: Sequence[Array], source: NoiseSource, gain: float | None, notes: list[str]
) -> StandIns:
    """Find the gain and the lowest level in the `sample` of images that the noise was derived from."""
    noise, blocks = _noise_floor(derived, "images"), whole_tiles(sample, BLOCK)[0]
    if len(blocks) < LEAST_BLOCKS:
        notes.append("The images are clipped nearly everywhere, so their noise is taken to be additive")
        return _stand_ins(derived, source, float(derived.levels.min()), 0, 0, notes)
    floor = _floor(sample, sample, noise)
    offset, floor, noise = _from_dimmest(floor, noise)
    fitted = fit_gain(floor, noise)
    # With no darks to anchor it, a slight rise is as likely to be texture.
    if fitted[0] * floor.level[np.cumsum(floor.share) > 0.97].min() < _LEAST_RISE * floor.dark:
        fitted = 0.0, 0.0
    gain = choose_gain(gain, *fitted, notes)
    if source in ("rows", "columns"):
        with _darks_as("quiet lines"):
            quiet = whole_tiles(list(derived.noise), BLOCK)[0]
            check_spikes(quiet, blocks - np.float32(offset), noise.variance, gain)
    if gain and floor.share @ too_quiet(floor, noise, gain) > 0.25:
        raise MismatchError(
            f"the images have less fine noise than a gain of {gain:.3g} gives; give a lower --gain, or none"
        )
    if (
        floor.share @ (floor.excess > floor.dark + gain * (2 * floor.level + np.sqrt(noise.level_variance)))
        > 0.1
    ):
        notes.append(
            "The fine variance rises with brightness by more than the gain explains. That is kept as "
            "texture; if it is shot noise, give the gain"
        )
    return _stand_ins(derived, source, offset, gain, floor.dark, notes)


def survey_repeats(
    repeats: Sequence[Float32], images: Sequence[Float32], *, gain: float | None = None
) -> StandIns:
    """From frames of one static scene, in the order of recording. The images may be the same frames.

    Repeats that are refused as they are get registered, and another try.
    """
    check_gain(gain)
    with suppress(InputError):
        return _from_repeats(repeats, images, gain)
    return _from_repeats(registered_repeats(repeats), images, gain)


def _from_repeats(repeats: Sequence[Float32], images: Sequence[Float32], gain: float | None) -> StandIns:
    derived = noise_from_repeats(repeats)
    noise, notes = _noise_floor(derived, "repeats"), []
    if holds_specimen(sample_planes(list(derived.evened()))):
        raise InputError(f"the scene changes between the repeats; {STEADY}")
    if len(repeats) < _FEW_REPEATS:
        notes.append(f"{len(repeats)} repeats blur the noise's skew and tails; {_FEW_REPEATS} or more do not")
    mean_of_all = replace(noise, level_variance=noise.level_variance / len(repeats))
    offset, floor, _ = _from_dimmest(_floor(list(derived.noise), list(derived.levels), mean_of_all), noise)
    fitted, white = fit_slope(floor), floor.dark

    # Differences of images lack the fixed pattern, as the repeats' deviations do.
    sample = unclipped(sample_planes(images))
    changes, levels = differences(sample)
    changes, levels = (changes, levels) if changes else (sample, sample)
    comparable = len(whole_tiles(changes, BLOCK)[0]) >= LEAST_BLOCKS
    lowest = offset
    if comparable:
        lowest, seen, dimmest = _from_dimmest(_floor(changes, levels, noise), noise)
        if not fitted[0]:
            # Repeats of an even field show the noise at one level only.
            fitted = fit_gain(seen, dimmest)
    elif images:
        notes.append("The images have too few whole, unclipped blocks to be compared with the repeats")
    gain = choose_gain(gain, *fitted, notes)
    drop = float(np.clip(offset - lowest, 0, (1 - LEAST_WHITE) * white / gain if gain else np.inf))
    found = _stand_ins(derived, "repeats", offset - drop, gain, white - gain * drop, notes)
    if not comparable:
        return found
    notes += _compare(found, changes, levels)
    return replace(found, detector=replace(found.detector, notes=tuple(notes)))


def _noise_floor(derived: Derived, what: str) -> DarkFloor:
    blocks, _ = whole_tiles(list(derived.noise), BLOCK)
    if len(blocks) < _LEAST_BLOCKS:
        raise InputError(
            f"the {what} give {blocks.size} pixels of noise in whole blocks of {BLOCK}×{BLOCK}, and at least "
            f"{_LEAST_BLOCKS * BLOCK**2} are needed; give more or larger frames"
        )
    if np.mean(np.ptp(blocks, axis=(1, 2)) == 0) > 0.1:
        raise InputError(f"much of the {what} is clipped or padded, and has no noise; crop that part away")
    return dark_floor(blocks)


def _floor(planes: Sequence[Array], levels: Sequence[Array], noise: DarkFloor) -> Floor:
    gaps = [np.where(np.isnan(plane), plane, level) for plane, level in zip(planes, levels, strict=True)]
    means = whole_tiles(gaps, BLOCK)[0].mean(axis=(1, 2), dtype=np.float64)
    return measure_floor(whole_tiles(planes, BLOCK)[0], means, noise)


def _from_dimmest(floor: Floor, noise: DarkFloor) -> tuple[float, Floor, DarkFloor]:
    """The lowest level, and the floors as if the darks had been recorded at it."""
    level, shift = float(floor.level[0]), max(float(floor.excess[0]), -0.999 * floor.dark)
    moved = replace(
        floor,
        dark=floor.dark + shift,
        level=floor.level - level,
        excess=floor.excess - shift,
        middle=floor.middle - floor.middle[0],
    )
    return level, moved, replace(noise, variance=max(noise.variance + shift, moved.dark))


def _stand_ins(
    derived: Derived, source: NoiseSource, offset: float, gain: float, white: float, notes: list[str]
) -> StandIns:
    noise = list(derived.as_darks(offset, gain, white))
    detector = Detector(
        offset, None, gain, find_symmetries(noise), tuple(notes), source, white if gain else 0
    )
    darks = [frame + np.float32(offset) for frame in noise if np.isfinite(frame).mean() >= 0.5]
    return StandIns(detector, darks, derived)


def _compare(found: StandIns, changes: Sequence[Array], levels: Sequence[Array]) -> list[str]:
    """Refuse images whose noise is not the repeats', by the tests that darks undergo."""
    offset, gain = np.float32(found.detector.offset), found.detector.gain
    noise = [dark - offset for dark in found.darks]
    dark, blocks = dark_floor(whole_tiles(noise, BLOCK)[0]), whole_tiles(changes, BLOCK)[0]
    with _darks_as("repeats"):
        check_spectrum(noise, changes)
        notes = check_floor(_floor(changes, [level - offset for level in levels], dark), dark, gain)
        check_spikes(whole_tiles(list(found.derived.noise), BLOCK)[0], blocks, dark.variance, gain)
    return [note.replace("darks", "repeats") for note in notes]


@contextmanager
def _darks_as(name: str) -> Iterator[None]:
    """Let a refusal name what stood in for the darks."""
    try:
        yield
    except MismatchError as error:
        raise MismatchError(str(error).replace("darks", name)) from error
