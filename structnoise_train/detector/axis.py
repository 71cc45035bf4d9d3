"""Finds the axis along which the noise of noisy images runs, or shows that there is none.

Noise that is independent from line to line has a spectrum that is flat across the lines. A specimen's
falls smoothly, is much alike in all directions, and is weak somewhere. What is neither is a flaw.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError, MismatchError
from structnoise_infer.frozen.manifest import Lines
from structnoise_infer.stats.derived import blur
from structnoise_train.detector.tiles import differences, sample_tiles, tapered_spectra

_SIDE, _LEAST_TILES, _SECTORS = 64, 8, 12
# In cycles a pixel.
_OUTER, _RING = 0.39, (0.2, 0.36)
# The sizes at which each flaw is refused.
_CROSS_SHARE, _PEAK_RATIO, _SECTOR_EXCESS, _RISE = 0.15, 4.0, 0.7, 1.0
_PEAK_SHARE, _GONE, _MOST_MISSING = 0.02, 0.3, 0.005
_STATIC = ", the same in every frame"
_REMEDY = "give dark frames with --calibration, or repeats of a static scene with --repeats"


@dataclass(frozen=True)
class _Flaw:
    """`size` is above 1 where the flaw is too large to leave, and above `noted` worth a note."""

    what: str
    size: float
    noted: float = 0.3


def find_lines(images: Sequence[Array]) -> tuple[Lines, list[str]]:
    """The lines that the noise runs along, and notes on what a line-wise model will leave."""
    side = min(_SIDE, *(min(image.shape) for image in images))
    power = _spectra(images, side)
    if len(power) < _LEAST_TILES and side > _SIDE // 2:
        side = _SIDE // 2
        power = _spectra(images, side)
    if len(power) < _LEAST_TILES:
        raise InputError(
            f"the images hold {len(power)} whole, unclipped tiles of {side}×{side} pixels, and it takes "
            f"{_LEAST_TILES} to find their noise; give more images, or {_REMEDY.removeprefix('give ')}"
        )
    changing = _spectra(differences(images)[0], side)
    views: dict[Lines, tuple[Array, Array]] = {
        "rows": (power, changing),
        "columns": (power.swapaxes(1, 2), changing.swapaxes(1, 2)),
    }
    refusals = []
    for lines in sorted(views, key=lambda lines: -_stripes(_quiet(views[lines][0]).mean(axis=0))):
        flaws = _flaws(views[lines][0], lines)
        # What is the same in every frame cannot be told from the scene, and does not mislead the training.
        live = _flaws(views[lines][1], lines, lenient=False) if len(changing) >= _LEAST_TILES else flaws
        pairs = list(zip(flaws, live, strict=True))
        if worst := [flaw for flaw, moving in pairs if min(flaw.size, moving.size) > 1]:
            refusals.append(worst[0].what)
            continue
        return lines, [
            f"The images have {flaw.what}{_STATIC if moving.size < _GONE * flaw.size else ''}. "
            "That is kept as signal; if it is noise, dark frames or --stripes would remove it"
            for flaw, moving in pairs
            if flaw.size > flaw.noted
        ]
    raise MismatchError(
        "the noise does not run along one axis, so it cannot be learned from the images alone: they have "
        f"{refusals[0]}; {_REMEDY}"
    )


def _spectra(planes: Sequence[Array], side: int) -> Array:
    """The power of each tapered tile that is not padding. White noise gives its variance everywhere."""
    tiles = sample_tiles(planes, side)[0].astype(np.float64)
    tiles = tiles[np.isnan(tiles).mean(axis=(1, 2)) <= _MOST_MISSING]
    # Dead pixels would otherwise leave no tile whole.
    gaps = np.isnan(tiles)
    tiles = np.nan_to_num(tiles - np.nanmean(tiles, axis=(1, 2), keepdims=True))
    tiles[gaps] = blur(tiles, 3, 3)[gaps]
    tiles = tiles[(np.diff(tiles, 2, axis=1) != 0).mean(axis=(1, 2)) > 0.2]
    return np.asarray(np.abs(tapered_spectra(tiles)) ** 2)


def _frequencies(side: int) -> tuple[Array, Array]:
    across, along = np.meshgrid(fft.fftfreq(side), fft.fftfreq(side), indexing="ij")
    return across, along


def _quiet(power: Array, share: float = 0.25) -> Array:
    """The spectra of the tiles with least specimen."""
    across, along = np.abs(_frequencies(power.shape[-1]))
    oblique = (np.minimum(across, along) > 0.04) & (np.hypot(across, along) < _RING[0])
    order = np.argsort(power[:, oblique].mean(axis=1))
    count = max(_LEAST_TILES, int(share * len(power)))
    quiet: Array = power.take(order[:count], 0)
    return quiet


def _fall(power: Array) -> float:
    """By how much a ridge down the spectra's first columns falls outwards. That of stripes does not.

    Medians, since a few tiles may hold an edge of the specimen that runs along an axis.
    """
    frequencies, ridge = np.abs(fft.fftfreq(power.shape[-1])), power[:, :, [-1, 0, 1]].mean(axis=2)
    inner, outer = (frequencies >= _RING[0]) & (frequencies <= _RING[1]), frequencies >= _OUTER
    return float(np.median(ridge[:, inner].mean(axis=1)) / np.median(ridge[:, outer].mean(axis=1))) - 1


def _line_spectrum(spectrum: Array) -> Array:
    """The spectrum that noise along the rows must have, if it is all that the outermost rows hold."""
    return np.asarray(spectrum[np.abs(fft.fftfreq(len(spectrum))) >= _OUTER].mean(axis=0))


def _stripes(spectrum: Array) -> float:
    """The variance of the noise along the rows, less its white part."""
    line = _line_spectrum(spectrum)
    return float(line.mean() - np.median(line))


def _flaws(power: Array, lines: Lines, lenient: bool = True) -> list[_Flaw]:
    """What noise along the rows of these spectra does not explain. `lines` is what those rows are.

    Allowances for chance and specimen are `lenient`. To show that a flaw is absent, none may be made.
    """
    quiet, calm = _quiet(power), _quiet(power, 0.5)
    spectrum = quiet.mean(axis=0)
    side, line = len(spectrum), _line_spectrum(spectrum)
    variance, chance = float(line.mean()), lenient * len(quiet) ** -0.5
    across, along = _frequencies(side)

    # The taper spreads stripes that run across the lines over three rows of the spectrum.
    crossing = np.abs(across) < 1.5 / side
    ridge = _line_spectrum(spectrum.T)
    crossed = float(ridge[[-1, 0, 1]].sum() - (1 + chance) * 3 * np.median(ridge[[-4, -3, 3, 4]])) / side
    share = crossed / variance

    radius = np.hypot(across, along)
    ring = (radius >= _RING[0]) & (radius <= _RING[1]) & ~crossing
    sectors = np.round(np.arctan2(across, along) * _SECTORS / np.pi).astype(int) % _SECTORS
    cells = [cell for sector in range(_SECTORS) if (cell := ring & (sectors == sector)).sum() > 2]
    expected = np.array([np.broadcast_to(line, spectrum.shape)[cell].mean() for cell in cells])
    excess = np.array([spectrum[cell].mean() for cell in cells]) - expected
    isotropic = lenient * 3 * max(float(np.median(excess)), 0)
    directed = list((excess - isotropic) / expected - 2.5 * chance)
    # Long streaks make a ridge that is narrower than a sector.
    allowed = isotropic / float(np.median(line)) + 3 * lenient * len(calm) ** -0.5
    directed += [_fall(view) - allowed for view in (calm, calm.swapaxes(1, 2))]

    other = "columns" if lines == "rows" else "rows"
    return [
        _peak(power, variance, lines),
        _Flaw("streaks that span neighbouring lines", float(max(directed)) / _SECTOR_EXCESS),
        _Flaw(f"stripes along the {other} too, of sd {max(crossed, 0) ** 0.5:.2g}", share / _CROSS_SHARE),
        _Flaw(
            "grain or fine detail that spans neighbouring pixels even where they are emptiest",
            float(np.median(excess / expected) - chance) / _RISE,
            noted=0.15,
        ),
    ]


def _peak(power: Array, variance: float, lines: Lines) -> _Flaw:
    """The narrow peak that stands out most, in every direction and in most tiles."""
    spectrum = np.median(power, axis=0) + 1e-6 * variance
    side = len(spectrum)
    products = [
        np.roll(spectrum, (y, x), (0, 1)) * np.roll(spectrum, (-y, -x), (0, 1))
        for y, x in ((3, 0), (0, 3), (2, 2), (2, -2))
    ]
    around = np.max(products, axis=0) ** 0.5
    across, along = _frequencies(side)
    contrast = np.log(spectrum / around) - 5 / np.sqrt(len(power))
    # A wave has two peaks, each of which the taper spreads over 2.25 frequencies.
    share = 4.5 * (spectrum - around) / side**2 / variance
    sizes = np.minimum(contrast / np.log(_PEAK_RATIO), share / _PEAK_SHARE)
    sizes[np.hypot(across, along) < 3.5 / side] = 0
    at = np.unravel_index(sizes.argmax(), sizes.shape)
    down, right = np.abs([across[at], along[at]])[:: 1 if lines == "rows" else -1]
    return _Flaw(
        f"a wave of {down:.2f} cycles a pixel down and {right:.2f} across", float(sizes[at]), noted=0.8
    )
