"""One pass over darks, flats and images that describes the detector or refuses the combination."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import maximum_filter

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import InputError, MismatchError
from structnoise_infer.frozen.manifest import NoiseSource
from structnoise_train.detector.darks import check_darks, check_distinct
from structnoise_train.detector.floor import BLOCK, LEAST_BLOCKS, DarkFloor, dark_floor, measure_floor
from structnoise_train.detector.gain import check_floor, check_gain, choose_gain, fit_flat_gain, fit_gain
from structnoise_train.detector.pattern import LEAST_FRAMES, Pattern, find_pattern
from structnoise_train.detector.specimen import holds_specimen
from structnoise_train.detector.structure import check_spectrum, check_spikes
from structnoise_train.detector.symmetry import find_symmetries
from structnoise_train.detector.tiles import sample_planes, sample_tiles, whole_tiles


@dataclass(frozen=True, eq=False)
class Detector:
    """A pixel reads offset + pattern + signal + dark noise + shot noise of variance gain × signal.

    offset: the darks' mean, in input units. With no darks, the lowest level of the signal.
    pattern: per-pixel offsets of mean zero and of the darks' shape, hot pixels included, or None.
    gain: variance per input unit of signal; exactly 0.0 where the noise is additive.
    symmetries: the names in TRANSFORMS, bar the identity, that leave the dark noise's statistics alone.
    notes: what could not be measured or stays in doubt, as sentences for the user.
    source: where the noise was found.
    white: with a gain and no darks, the variance of the noise's white part at the offset.
    fitted: how `pattern` was found, which tells what it took of each dark's own noise.
    """

    offset: float
    pattern: Float32 | None
    gain: float
    symmetries: tuple[str, ...]
    notes: tuple[str, ...] = ()
    source: NoiseSource = "darks"
    white: float = 0.0
    fitted: Pattern | None = None


def survey(
    darks: Sequence[Float32],
    images: Sequence[Float32],
    *,
    flats: Sequence[Float32] = (),
    gain: float | None = None,
) -> Detector:
    """Describe the detector from 2-D planes in input units. Sizes may differ; NaN marks a missing pixel.

    The gain is the given one, else that of the flats (two or more frames at each brightness), else the
    images'. Raises InputError for unusable darks or flats, and MismatchError where darks and gain do not
    explain the images. Large inputs are sampled, always in the same way.
    """
    check_gain(gain)
    for plane in (*darks, *images, *flats):
        if plane.ndim != 2:
            raise InputError(f"a frame has shape {plane.shape}; give 2-D planes")
    darks, images, flats = (
        [plane for plane in planes if np.isfinite(plane).any()] for planes in (darks, images, flats)
    )
    sample = sample_planes(darks)
    check_darks(sample)
    check_distinct(darks, images)
    offset = _finite_mean(darks)
    pattern, notes = _pattern(darks, {"an image": images, "a flat": flats})

    noise = [(pattern.held_out(dark) if pattern else dark) - np.float32(offset) for dark in sample]
    zero = np.float32(offset) + (pattern.offsets if pattern else 0)
    dark_blocks, _ = whole_tiles(noise, BLOCK)
    dark = dark_floor(dark_blocks)
    if gain is None and flats:
        gain = _flat_gain([flat - zero for flat in unclipped(sample_planes(flats))], dark)

    signals = [image - zero for image in unclipped(sample_planes(images))]
    blocks, _ = whole_tiles(signals, BLOCK)
    if len(blocks) >= LEAST_BLOCKS:
        floor = measure_floor(blocks, blocks.mean(axis=(1, 2), dtype=np.float64), dark)
        gain = choose_gain(gain, *fit_gain(floor, dark), notes)
        try:
            check_spectrum(noise, signals)
            notes += check_floor(floor, dark, gain)
            check_spikes(dark_blocks, blocks, dark.variance, gain)
        except MismatchError as error:
            raise MismatchError(
                f"{error}. Noise that comes with the light or the beam shows in repeats of a static scene: "
                "give them with --repeats, in place of the darks"
            ) from error
    elif images:
        notes.append("The images have too few whole, unclipped blocks to be compared with the darks")
    offsets = pattern.offsets if pattern else None
    return Detector(offset, offsets, float(gain or 0), find_symmetries(noise), tuple(notes), fitted=pattern)


def _finite_mean(planes: Sequence[Array]) -> float:
    sums = [(values.sum(dtype=np.float64), values.size) for values in (p[np.isfinite(p)] for p in planes)]
    total, count = np.sum(sums, axis=0)
    return float(total / count)


def _pattern(darks: Sequence[Array], others: dict[str, Sequence[Array]]) -> tuple[Pattern | None, list[str]]:
    by_shape: dict[tuple[int, ...], list[Array]] = {}
    for dark in darks:
        by_shape.setdefault(dark.shape, []).append(dark)
    if any(holds_specimen(sample_planes(group)) for group in by_shape.values()):
        raise InputError(
            "the dark frames show a specimen or a scene; record them with no light, or give frames of a "
            "static scene as --repeats"
        )
    alike = max(by_shape.values(), key=len)
    if len(alike) < LEAST_FRAMES:
        return None, [f"A fixed pattern was not looked for: that takes {LEAST_FRAMES} darks of one size"]
    pattern = find_pattern(alike)
    for name, planes in {"another dark": darks, **others}.items():
        for plane in planes:
            if pattern and plane.shape != alike[0].shape:
                raise MismatchError(
                    "the darks have a fixed pattern of {}×{} pixels, but {} has {}×{}; record darks of the "
                    "same camera region, or crop them to it".format(*alike[0].shape, name, *plane.shape)
                )
    return pattern, []


def unclipped(planes: Sequence[Array]) -> list[Array]:
    """Saturated and padded pixels have no noise, so they and their surroundings are marked as missing."""
    tiles, _ = sample_tiles(planes, BLOCK)
    values, counts = np.unique(tiles[np.isfinite(tiles)], return_counts=True)
    if len(values) < 2:
        return [np.where(np.isin(plane, values), np.float32(np.nan), plane) for plane in planes]
    piled = [values[end] for end, inner in ((0, 1), (-1, -2)) if counts[end] > 2 * counts[inner] + 10]
    if not piled:
        return list(planes)
    # Beside a saturated pixel, those that happen to have escaped have less noise than is usual.
    return [np.where(maximum_filter(np.isin(plane, piled), 5), np.float32(np.nan), plane) for plane in planes]


def _flat_gain(flats: Sequence[Array], dark: DarkFloor) -> float:
    """Differences of equally bright flats hold their noise, without the pixels' differing sensitivities."""
    lit = [flat for flat in flats if np.isfinite(flat).any()]
    ranked = sorted((flat.shape, _finite_mean([flat]), index) for index, flat in enumerate(lit))
    pairs = [
        (lit[a], lit[b])
        for (shape_a, level_a, a), (shape_b, level_b, b) in pairwise(ranked)
        if shape_a == shape_b and level_b - level_a <= 0.05 * abs(level_b) + np.sqrt(dark.variance)
    ]
    differences, _ = whole_tiles([(a - b) / np.float32(np.sqrt(2)) for a, b in pairs], BLOCK)
    means, _ = whole_tiles([(a + b) / 2 for a, b in pairs], BLOCK)
    if len(differences) < LEAST_BLOCKS or not all(np.nanmax(np.abs(a - b), initial=0) for a, b in pairs):
        raise InputError(
            "the flats hold no usable pair of separate, equally bright frames; record at least two "
            "unsaturated exposures at each brightness"
        )
    # The mean of two frames has half the dark noise.
    halved = replace(dark, level_variance=dark.level_variance / 2)
    return fit_flat_gain(measure_floor(differences, means.mean(axis=(1, 2), dtype=np.float64), halved))
