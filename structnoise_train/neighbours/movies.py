"""Made-up movies and volumes: the general model's specimens and detectors, with change between planes."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from structnoise_infer.arrays import Array, Float32
from structnoise_train.general.canvas import Canvas, Rng, sigmoid, unit
from structnoise_train.general.scenes import draw_grain, draw_specimen, draw_structured, resampled

_KINDS = {"strong": 0.4, "mixed": 0.48, "starved": 0.12}
_MARGIN = 16


def draw_movie(rng: Rng, shape: tuple[int, int, int], source: Callable[[Rng], Array]) -> Float32:
    """The noisy planes, which are NaN where masked, and their truth. `source` draws a clean picture."""
    c, kind = Canvas(rng, shape), str(rng.choice(list(_KINDS), p=list(_KINDS.values())))
    sd = c.between(0.02, 0.15) if c.chance(0.12) else c.between(0.15, 2.5)
    truth = _specimens(c, kind, sd, source)
    level = float(truth.mean())
    if kind == "starved":
        sd = level / c.between(0.05, 6) ** 0.5
    for share, event in ((0.35, _spots), (0.3, _cells)):
        if c.chance(share):
            truth = truth + np.float32(sd * c.between(1, 15)) * event(c)
    truth = truth * _lighting(c)
    structured, grain_sd = draw_structured(c, kind, sd, truth / level, False, c.chance(0.1))
    grain = draw_grain(c, kind, grain_sd, truth, level)
    if kind != "starved":
        grain = _repeating(c, grain, grain_sd)
    planes = np.array([truth + structured + grain, truth], np.float32)
    if c.chance(0.1):
        planes = resampled(c, planes)
    if c.chance(0.04):
        # An acquisition that drops a frame may store the last one again.
        planes = planes[:, np.maximum.accumulate(np.arange(c.count) * ~c.rare(c.uniform(0.2, 1.1), 1)[:, 0])]
    if c.chance(0.08):
        planes[0, c.rare(c.between(1e-3, 0.03)) if c.chance(0.5) else c.field(32) > c.uniform(1, 2)] = np.nan
    return planes


def _specimens(c: Canvas, kind: str, sd: float, source: Callable[[Rng], Array]) -> Array:
    """One specimen that changes, or several with cuts between them."""

    def stills(count: int) -> Array:
        larger = Canvas(c.rng, (count, c.height + 2 * _MARGIN, c.width + 2 * _MARGIN))
        return draw_specimen(larger, kind, sd, source(c.rng))[1]

    if c.chance(0.06):
        return stills(c.count)[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    first, second = stills(2)
    found, time = _moved(c, first), np.arange(c.count, dtype=np.float32)[:, None, None]
    if c.chance(0.3):
        # As through a volume, where one structure gives way to the next.
        turn = c.between(0.03, 0.5) * time + 2 * c.field(32)[0]
        mean = float(found.mean())
        found = mean + np.cos(turn) * (found - mean) + np.sin(turn) * (_moved(c, second) - mean)
    elif c.chance(0.15):
        found = np.where(time < c.rng.integers(1, c.count), found, _moved(c, second))
    if c.chance(0.25):
        found = found * c.between(0.05, 1) + np.float32(sd * c.between(1, 14)) * _solids(c)
    return np.asarray(np.maximum(found, 0) + np.float32(1e-3 * sd))


def _wandering(c: Canvas, cell: int, planes: float) -> Array:
    """A smooth field with an sd near 1, which changes over about so many planes."""
    time = np.arange(c.count, dtype=np.float32)
    weights = np.exp(-0.5 * ((time[:, None] - np.linspace(-planes, c.count + planes, c.count)) / planes) ** 2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return np.tensordot(weights.astype("f"), c.field(cell), 1)


def _moved(c: Canvas, still: Array) -> Array:
    """A picture with a margin, as it drifts, shakes and warps."""
    shifts = np.zeros((2, *c.shape), np.float32)
    if c.chance(0.8):
        time = np.arange(c.count, dtype=np.float32)[:, None, None] - c.count / 2
        drift, shake = c.chance(0.7) * c.between(0.02, 2.5), c.chance(0.2) * c.between(0.1, 3)
        warp, cell, lasting = c.chance(0.6) * c.between(0.2, 5), round(c.between(16, 96)), c.between(2, 10)
        for shift in shifts:
            shift += drift * c.uniform(-1, 1) * time + shake * c.normal(1, 1)
            shift += warp * _wandering(c, cell, lasting) if warp else 0
    points = np.stack([(c.x + 0.5 + shifts[0]) / still.shape[1], (c.y + 0.5 + shifts[1]) / len(still)], -1)
    image, places = torch.from_numpy(still.astype("f")), torch.from_numpy(2 * points).view(1, -1, c.width, 2)
    return F.grid_sample(image[None, None], places, "bicubic", "reflection", False).view(c.shape).numpy()


def _solids(c: Canvas) -> Array:
    """Sections through bodies and shells with sharp surfaces."""
    cell = round(c.between(10, 48))
    depth = c.between(0.12, 0.8) * cell
    field = _wandering(c, cell, depth) + c.between(0.03, 0.4) * _wandering(c, cell // 3, max(1, depth / 3))
    sharpness = cell * c.between(0.7, 3)
    steps = (c.uniform(-0.6, 1) * sigmoid(sharpness * (field - c.uniform(-1, 1))) for _ in range(3))
    found = np.sum(list(steps), 0)
    return np.asarray((found - found.min()) / (np.ptp(found) + 0.1))


def _spots(c: Canvas) -> Array:
    """Puncta that blink and wander."""
    count, sd = round(c.between(2, 40)), c.between(0.8, 2.5)
    steps = c.chance(0.75) * c.between(0.1, 3) * c.normal(2, count, 1)
    places = c.rng.uniform(-0.5, 0.5, (2, count, 1)) * np.reshape(c.shape[1:], (2, 1, 1)) + steps.cumsum(0)
    if c.chance(0.3):
        lit = c.rare(c.between(0.05, 0.4), count, 1)
    else:
        lit = (c.rare(c.between(0.02, 0.5), count, 1).cumsum(0) + np.arange(count)[:, None]) % 2
    down, across = (np.exp(-0.5 * ((at - places[:, n]) / sd) ** 2) for n, at in enumerate((c.y.T, c.x)))
    return np.asarray((down * lit * c.rng.lognormal(0, c.uniform(0, 0.5), (count, 1))).mT @ across, "f")


def _cells(c: Canvas) -> Array:
    """Bodies that light up at once, and fade."""
    found, rate = np.zeros(c.shape, np.float32), c.between(0.04, 0.3)
    for _ in range(c.rng.integers(1, 10)):
        across, along = c.turned(c.angle(0))
        distance = np.hypot(across - c.uniform(-0.5, 0.5) * c.width, along - c.uniform(-0.5, 0.5) * c.height)
        body = sigmoid((c.between(2, 14) - distance) * c.between(0.6, 3))
        light, kept = c.uniform(0, 0.5), np.exp(-1 / c.between(0.3, 10))
        for plane in found:
            light = light * kept + c.chance(rate) * c.between(0.2, 1)
            plane += (0.1 + light) * body
    return found


def _lighting(c: Canvas) -> Array:
    """For each plane: bleaching, a lamp's flicker, a flash or a step."""
    time = np.arange(c.count)[:, None, None]
    light = -c.chance(0.2) * c.between(0.003, 0.15) * (time - c.count / 2)
    light = light + c.chance(0.12) * c.between(0.005, 0.2) * c.normal(1, 1)
    at = c.rng.integers(c.count)
    light += c.chance(0.12) * c.sign() * c.between(0.03, 1) * (time == at if c.chance(0.5) else time >= at)
    return np.asarray(np.exp(light), np.float32)


def _repeating(c: Canvas, grain: Array, sd: float) -> Array:
    """Grain that a camera averages over time, or that holds a fixed pattern."""
    if c.chance(0.1):
        kept = c.uniform(0.1, 0.95)
        for n in range(1, c.count):
            grain[n] = kept * grain[n - 1] + (1 - kept**2) ** 0.5 * grain[n]
    if c.chance(0.18):
        pattern = unit(c.normal()[0] * np.exp(c.uniform(0, 0.7) * c.normal()[0]))
        grain = grain + sd * c.between(0.15, 1.5) * pattern
    return grain
