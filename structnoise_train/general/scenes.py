"""Made-up files: a random specimen, as a random detector would record it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.settings import Stripes
from structnoise_train.general import noises, specimens
from structnoise_train.general.canvas import Canvas, Rng

# A detailed picture under one strong kind of noise takes longest to learn, so it has a share of its own.
_KINDS = {"strong": 0.30, "mixed": 0.17, "faint": 0.30, "starved": 0.04, "told": 0.16, "none": 0.03}
_DARKS_SHARE, _DARK_PIXELS = 0.18, 2**16
# The shares of the kinds of structured noise, in the order of `draw_structured`.
_UNDER_FAINT = (0.46, 0.12, 0.14, 0.12, 0.03, 0.08, 0.05)


@dataclass(frozen=True)
class Scene:
    """Each array is (planes, H, W). `noisy` is NaN where it is masked. `stripes` is what the user says."""

    noisy: Float32
    truth: Float32
    structured: Float32
    darks: Float32 | None
    stripes: Stripes


def draw_scene(rng: Rng, shape: tuple[int, int, int], source: Callable[[Rng], Array]) -> Scene:
    """`source` draws a clean picture, with values from 0 to 1."""
    c, kind = Canvas(rng, shape), str(rng.choice(list(_KINDS), p=list(_KINDS.values())))
    if kind == "strong":
        sd = c.between(0.25, 1.5)
    else:
        sd = c.between(0.005, 0.06) if c.chance(0.14) else c.between(0.06, 1.8)
    ground, truth = draw_specimen(c, kind, sd, source(rng))
    darks = min(c.count, max(1, _DARK_PIXELS // truth[0].size)) * c.chance(_DARKS_SHARE)
    # The darks are further planes of the same detector, with no light.
    all_planes = Canvas(rng, (c.count + darks, *shape[1:]))
    truth = np.concatenate([truth, np.zeros((darks, *shape[1:]), np.float32)])
    level = float(truth[: c.count].mean())
    if kind == "starved":
        sd = level / c.between(0.015, 4) ** 0.5

    bad_lines = kind != "strong" and c.chance(0.15)
    structured, grain_sd = draw_structured(all_planes, kind, sd, truth / level, darks > 0, bad_lines)
    if kind == "faint":
        truth[: c.count] += grain_sd * _faint(c)
        level = float(truth[: c.count].mean())
    elif kind == "mixed" and c.height >= 96 and c.chance(0.4):
        # The hardest thing to keep is what runs along the stripes, and by chance it would be rare.
        dashes = sd * c.between(1, 4) * specimens.dashes(c)
        truth[: c.count] += dashes - dashes.min()
        structured, grain_sd = sd * noises.stripes(all_planes, 0.9), sd * c.between(0.15, 1)
    elif kind == "mixed" and c.chance(0.45):
        # So is bright, straight structure under little or no structured noise, which the spectra mistake.
        straight = specimens.fibres(c, True) if c.chance(0.6) else specimens.layers(c, True)
        truth[: c.count] += sd * c.between(5, 80) * (straight - straight.min())
        level = float(truth[: c.count].mean())
        if c.chance(0.6):
            structured, grain_sd = c.chance(0.3) * sd * noises.stripes(all_planes, 0.9), sd
    if kind in ("strong", "mixed") and c.chance(0.18):
        # And so are spots that only just stand out of the grain.
        truth[: c.count] += max(grain_sd, 0.1 * sd) * c.between(2, 6) * specimens.puncta(c)
    if kind == "told":
        added, slow = _told(c, ground, truth[: c.count], sd)
        structured[: c.count] += added
    grain = draw_grain(all_planes, kind, grain_sd, truth, level)
    if kind == "told":
        truth[: c.count] += slow
    if c.count > 1 and (truth[0] == truth[1]).all() and kind != "starved" and c.chance(0.5):
        # A still scene whose noise repeats too, as from a camera that averages over time.
        grain[: c.count] = 0.9 * grain[0] + 0.4 * grain[: c.count]
    if kind == "none":
        truth, structured = truth + structured, 0 * structured
    planes = np.array([truth + structured + grain, truth, structured], np.float32)
    # A bad line that was blurred could not be told from a fibre.
    if not bad_lines and c.chance(0.14):
        planes = resampled(c, planes)
    if kind != "starved" and c.chance(0.15):
        step = max(grain_sd * c.between(0.3, 2.5), 1e-4)
        planes[0] = np.round(planes[0] / step) * step
    noisy, truth, structured = planes[:, : c.count]
    noisy[_masked(c, noisy, truth, structured, kind)] = np.nan
    stripes: Stripes = "columns" if kind == "told" else "none" if kind == "none" else "auto"
    return Scene(noisy, truth, structured, planes[0, c.count :] if darks else None, stripes)


def draw_specimen(c: Canvas, kind: str, sd: float, source: Array) -> tuple[Array, Array]:
    """A picture of sd 1, and the light: that picture with more structure, on a background."""
    strong, upright = kind == "strong", kind != "told"
    if c.count > 1 and c.chance(0.06):
        still = draw_specimen(Canvas(c.rng, (1, *c.shape[1:])), kind, sd, source)
        return np.repeat(still[0], c.count, 0), np.repeat(still[1], c.count, 0)
    stretch = c.between(5, 80) if kind not in ("told", "strong", "faint") and c.chance(0.1) else 1
    ground = specimens.picture(c, source, c.between(0.7 if strong else 0.4, 1.8), stretch)
    if kind == "faint":
        ground = ground * (0 if c.chance(0.35) else min(1, sd * c.between(0.2, 5)))
    elif not strong:
        ground = ground * (0 if c.chance(0.16) else c.between(0.02, 1) if c.chance(0.14) else 1)
    parts: list[tuple[float, float, float, Callable[[], Array]]] = [
        (0.34, 1.5, 1000 if c.chance(0.2) else 40, lambda: specimens.puncta(c)),
        (0.22, 1.0, 80, lambda: specimens.fibres(c, upright) * c.sign(0.25)),
        (0.20, 2.0, 300, lambda: specimens.layers(c, upright)),
        (0.23, 0.7, 40, lambda: specimens.lattice(c, ground)),
        (0.09, 0.7, 10, lambda: specimens.gratings(c, upright)),
        (0.12, 1.0, 30, lambda: specimens.texture(c, upright)),
        (0.28, 1.0, 500, lambda: specimens.shading(c)),
    ]
    light = ground.astype(np.float32)
    for share, low, high, part in parts:
        if c.chance(share / 7 if strong or kind == "faint" else share):
            light += sd * c.between(low, min(high, 6) if strong else high) * part()
    if upright and c.height >= 96 and c.chance(0.22):
        light += sd * c.between(0.8, 5) * specimens.dashes(c)
    if kind == "starved" and c.chance(0.6):
        light = np.maximum(light, float(light.mean() + c.uniform(-0.7, 0.3) * light.std()))
    light -= light.min()
    background = c.between(0.003, 0.3) if c.chance(0.6) else c.between(0.3, 10)
    return ground, light + (float(light.mean()) + sd) * background


def draw_structured(
    c: Canvas, kind: str, sd: float, light: Array, darks: bool, bad_lines: bool
) -> tuple[Array, float]:
    """The detector's structured noise, and the sd of its grain."""

    def either_way(draw: Callable[[Canvas], Array]) -> Array:
        return draw(c) if c.chance(0.5) else draw(c.transposed()).mT

    def crossed() -> Array:
        return np.asarray(noises.stripes(c, 1) + c.between(0.2, 1) * noises.stripes(c.transposed(), 1).mT)

    # For each: its share of the strong files, and its chance in a mixed file and in a told one.
    kinds: list[tuple[float, float, float, Callable[[], Array]]] = [
        (0.36, 0.30, 0.35, lambda: noises.stripes(c, 0.45 if kind == "strong" else 0.7)),
        (0.00, 0.16, 0.03, lambda: noises.stripes(c.transposed(), 0.65).mT),
        (0.09, 0.04, 0.01, crossed),
        (0.23, 0.18, 0.05, lambda: noises.streaks(c)),
        (0.06, 0.08, 0.02, lambda: either_way(noises.ringing)),
        (0.09, 0.13, 0.04, lambda: either_way(noises.hum)),
        (0.17, 0.08, 0.01, lambda: noises.pickup(c)),
    ]
    if kind == "strong":
        chosen = [kinds[c.rng.choice(len(kinds), p=[one[0] for one in kinds])][3]]
    elif kind == "faint":
        chosen = [kinds[c.rng.choice(len(kinds), p=_UNDER_FAINT)][3]] * c.chance(0.7)
    else:
        rarity = 0.4 if kind == "starved" else 0.9
        chosen = [
            draw for _, mixed, told, draw in kinds if c.chance(told if kind == "told" else rarity * mixed)
        ]
    if kind == "none" and c.chance(0.3):
        chosen.append(lambda: either_way(noises.hum))
    if darks and c.chance(0.2):
        chosen.append(lambda: noises.blotches(c) if c.chance(0.5) else noises.hum(c))
    found = np.zeros(c.shape, np.float32)
    for draw in chosen:
        found += sd * (1 if kind == "strong" or c.chance(0.6) else c.between(0.1, 1)) * draw()
    grain_sd = sd
    if chosen and kind != "starved":
        grain_sd *= c.between(0.12, 1.2) if kind == "strong" else c.between(0.1, 1.6)
    if kind == "faint":
        found, grain_sd = found * c.between(0.1, 1), sd
    elif kind != "starved" and c.chance(0.02 if kind == "strong" else 0.06):
        grain_sd *= 0.002
    if c.chance(0.1 if kind == "strong" else 0.25):
        found *= np.minimum(light, 5)
    if bad_lines:
        lines = (
            noises.bad_lines(c) if kind == "told" or c.chance(0.7) else noises.bad_lines(c.transposed()).mT
        )
        lines = lines * (sd * c.between(2, 100))
        found += lines * np.minimum(light, 5) if c.chance(0.5) else lines
    return found, grain_sd


def _faint(c: Canvas) -> Array:
    """In units of the grain: what is plain to see, but sparse, so that the file's spectra mistake it."""
    if c.chance(0.48):
        found = c.between(1, 10) * c.sign(0.25) * specimens.parallel_lines(c)
    elif c.chance(0.36):
        found = c.between(2, 10) * c.sign(0.3) * specimens.strokes(c)
    elif c.chance(0.5):
        found = c.between(2, 12) * c.sign(0.15) * specimens.dots(c)
    else:
        found = c.between(3, 10) * specimens.puncta(c, 1.6)
    return np.asarray(found - found.min())


def _told(c: Canvas, ground: Array, truth: Array, sd: float) -> tuple[Array, Array]:
    """The noise that is removed only on the user's word, and what a drift adds to the truth."""
    found: Array = np.zeros(c.shape, np.float32)
    slow = np.zeros_like(found)
    if c.chance(0.88):
        curtains = noises.curtains(c, ground) * c.between(0.05, 2.5) * max(1, sd)
        shadows = truth * np.expm1((curtains / (float(truth.mean()) + 1)).clip(-3, 1.5))
        found += shadows if c.chance(0.5) else curtains
    if c.chance(0.4):
        size, (fast, rest) = c.between(0.2, 25), noises.drift(c)
        slope = c.chance(0.5) * c.sign() * c.between(0.05, 2)
        found, slow = found * c.chance(0.5) + size * fast, slow + size * (rest + slope * c.x)
    return found, slow


def draw_grain(c: Canvas, kind: str, sd: float, truth: Array, level: float) -> Array:
    starved = kind == "starved"
    if starved or c.chance(0.3 if kind == "strong" else 0.5):
        found = noises.shot(c, truth, max(sd**2 / level, 1e-12))
        if not (starved and c.chance(0.6)):
            found += sd * c.between(0.03, 1.5) * noises.white(c, truth / level)
    else:
        found = sd * noises.white(c, truth / level)
    if not starved and c.chance(0.03 if kind == "strong" else 0.11):
        found += sd * noises.spikes(c)
    return found


def resampled(c: Canvas, planes: Float32) -> Float32:
    """Slightly blurred, noise and all, as by an amplifier or by registration."""
    weight = c.uniform(0.03, 0.28)
    for _ in range(1 + c.chance(0.3)):
        for axis, share in ((2, 0.8), (3, 0.85)):
            if c.chance(share):
                planes = ndimage.correlate1d(planes, [weight, 1 - 2 * weight, weight], axis)
    return planes


def _masked(c: Canvas, noisy: Float32, truth: Float32, structured: Float32, kind: str) -> Array:
    """Saturation, padding and holes. Some are left in the planes, as where inference does not find them."""
    masked = np.zeros(c.shape, bool)

    def cover(where: Array, value: float, found: float) -> None:
        if c.chance(found):
            masked[where] = True
        else:
            noisy[where], truth[where], structured[where] = value, value, 0

    if kind != "starved" and c.chance(0.09):
        top = float(noisy.mean() + c.uniform(1.5, 6) * noisy.std())
        cover(noisy >= top, top, 0.75)
    if c.chance(0.16):
        across, along = c.turned(c.angle(0.6))
        across, along = np.abs(across) / c.width, np.abs(along) / c.height
        edge = np.hypot(across, along) if c.chance(0.4) else np.maximum(across, along)
        cover(np.broadcast_to(edge > c.uniform(0.3, 0.49), c.shape), -c.chance(0.6) * c.between(1, 100), 0.8)
    if c.chance(0.05):
        masked |= c.rare(c.between(1e-3, 0.05)) if c.chance(0.5) else c.field(32) > c.uniform(0.8, 2)
    return masked
