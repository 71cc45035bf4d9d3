"""Made-up specimens, above all those that a denoiser might take for noise.

`upright` is false where the user has said that nothing of the specimen runs down the columns.
"""

import numpy as np
import torch
import torch.nn.functional as F

from structnoise_infer.arrays import Array
from structnoise_train.general.canvas import TAU, Canvas, gaussian, sigmoid, smoothed, unit


def picture(c: Canvas, source: Array, zoom: float, stretch: float) -> Array:
    """Turned, warped and toned parts of a picture whose values are from 0 to 1. The result has sd 1."""
    # Interpolation smooths, and some pictures must be as sharp as their pixels allow.
    native = stretch == 1 and c.chance(0.12)
    across, along = c.turned(int(c.rng.integers(4)) * TAU / 4 if native else c.angle(0.55))
    zoom = 1 if native else zoom
    grid = [across * zoom * c.sign(), along * zoom]
    if not native and c.chance(0.3):
        warp = c.between(0.5, 10)
        grid = [one + warp * c.field(64) for one in grid]
    grid = [2 * grid[0] / source.shape[1], 2 * grid[1] / (stretch * source.shape[0])]
    points = np.stack([one + c.each(-0.6, 0.6) for one in grid], -1, dtype=np.float32)
    mode = "nearest" if native else "bilinear" if zoom > 1.3 else "bicubic"
    image, places = torch.from_numpy(source.astype("f")), torch.from_numpy(points).view(1, -1, c.width, 2)
    found = F.grid_sample(image[None, None], places, mode, "reflection", False).view(c.shape).numpy()
    found = np.maximum(found - c.chance(0.25) * c.uniform() * float(found.mean()), 1e-6) ** c.between(
        0.7, 1.7
    )
    if c.chance(0.08):
        found = np.minimum(found, float(found.mean() + c.uniform(1, 3) * found.std()))
    if c.chance(0.25):
        # Stained structure is granular down to the optics' resolution.
        size = c.between(0.45, 1.2)
        grains = c.filtered(c.normal(*c.larger(8, 8)), lambda y, x: gaussian(y, size) * gaussian(x, size))
        found = found * np.exp(c.between(0.04, 0.35) * unit(grains))
    return np.asarray((found - found.mean()) / max(float(found.std()), 0.03) * c.sign(0.17))


def puncta(c: Canvas, widest: float = 3) -> Array:
    size, sd = c.larger(16, 16), c.between(0.7, widest)
    spots = c.rare(c.between(3e-5, 1.2e-2), *size).astype("f")
    spots[spots > 0] = c.rng.lognormal(0, c.uniform(0, 0.8), int(spots.sum()))
    return c.filtered(spots, lambda y, x: TAU * sd**2 * gaussian(y, sd) * gaussian(x, sd))


def texture(c: Canvas, upright: bool) -> Array:
    """Roughness, speckle or fine grains, perhaps a little drawn out, as by a scanner's drift."""
    size, angle, slope = c.between(0.9, 5), c.angle(0.6), c.chance(0.5) * c.uniform(0, 1.2)
    length = size * c.between(1, 2 if upright else 1.4)

    def response(y: Array, x: Array) -> Array:
        along, beside = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        return np.asarray(gaussian(along, length) * gaussian(beside, size) / (np.hypot(y, x) + 0.02) ** slope)

    found = unit(c.filtered(c.normal(*c.larger(16, 16)), response))
    return unit(np.expm1(c.uniform(-0.7, 0.7) * found)) if c.chance(0.5) else found


def fibres(c: Canvas, upright: bool) -> Array:
    """Straight or slightly bent lines of any length, which may all be parallel, as in a kymograph."""
    found, reach = np.zeros(c.shape, np.float32), 0.45 * max(c.shape[1:])
    common, parallel = c.angle(0.65), c.uniform(0.5, 1.5) * c.chance(0.6)
    width, length, bent = c.between(0.9, 4), c.between(15, 3000), c.chance(0.4)
    count = c.between(1, 14) * reach / 100
    for plane in found:
        for _ in range(min(24, 1 + c.rng.poisson(count / 2))):
            angle = common if c.chance(parallel) else c.angle(0.2)
            across, along = c.turned(angle)
            along = along - c.uniform(-reach, reach)
            across = across - c.uniform(-reach, reach) - bent * c.uniform(-2e-3, 2e-3) * along * along
            near = np.abs(across) < 4 * width
            half = length * c.between(0.6, 1.6) if upright or abs(np.sin(angle)) > 0.2 else 20
            profile = np.exp(-0.5 * (across[near] / width) ** 2) * sigmoid((half - np.abs(along[near])) / 1.5)
            plane[near] += c.between(0.5, 1.5) * profile
    return found


def parallel_lines(c: Canvas) -> Array:
    """Parallel fibres or narrow channels that cross the frame. Unlike stripes, they are smooth across."""
    found = np.zeros(c.shape, np.float32)
    quarters = 0 if c.chance(0.65) else 1
    across, along = c.turned(quarters * TAU / 4 + c.chance(0.45) * c.sign() * c.between(0.005, 0.8))
    side = c.shape[2 - quarters]
    width, half = c.between(0.85, 3), c.chance(0.25) * c.between(1.5, 6)
    across = across + c.chance(0.15) * c.uniform(-3e-4, 3e-4) * along * along
    for _ in range(1 + c.rng.poisson(side / c.between(10, 150))):
        beyond = np.maximum(np.abs(across - side * c.each(-0.48, 0.48)) - half, 0)
        found += c.between(0.7, 1.4) * np.exp(-0.5 * np.minimum(beyond / width, 8) ** 2)
    return found * np.exp(c.uniform(0, 0.4) * c.field(64)) if c.chance(0.3) else found


def strokes(c: Canvas) -> Array:
    """Short lines as sharp as the pixels allow, as of cracks, scratches or lettering."""
    found, width, length = np.zeros(c.shape, np.float32), c.between(0.4, 0.8), c.between(3, 25)
    for plane in found:
        for _ in range(min(300, 1 + c.rng.poisson(plane.size / length / c.between(20, 200)))):
            y, x, reach = int(c.rng.integers(c.height)), int(c.rng.integers(c.width)), int(length) + 2
            box = slice(max(0, y - reach), y + reach), slice(max(0, x - reach), x + reach)
            down, right, angle = c.y[box[0]] - c.y[y], c.x[box[1]] - c.x[x], c.angle(0.4)
            along = down * np.cos(angle) - right * np.sin(angle)
            across = right * np.cos(angle) + down * np.sin(angle) + c.uniform(-0.3, 0.3) * along**2 / length
            squared = (across + c.uniform(-0.5, 0.5)) ** 2 + np.maximum(np.abs(along) - length / 2, 0) ** 2
            plane[box] = np.maximum(plane[box], np.exp(-0.5 * np.minimum(squared / width**2, 60)))
    return found


def dots(c: Canvas) -> Array:
    """A regular array of spots, as of pillars, wells or atoms. Its spectrum has lines, as hum's does."""
    width, angle = c.between(0.9, 2.5), c.angle(0.6)
    period, shear = width * c.between(5, 16), 0.5 * c.chance(0.3)
    across, along = (one / period + c.each() for one in c.turned(angle))
    row = np.round(along)
    across = across + shear * row
    squared = ((across - np.round(across)) ** 2 + (along - row) ** 2) * (period / width) ** 2
    return np.asarray(np.exp(-0.5 * np.minimum(squared, 60)), np.float32)


def layers(c: Canvas, upright: bool) -> Array:
    """Steps, channels, tubes or layers that cross the whole frame."""
    angle = c.angle(0.65)
    if not upright and abs(np.sin(angle)) < 0.2:
        angle += TAU / 4 if c.chance(0.5) else c.sign() * c.uniform(0.2, 0.4)
    if c.chance(0.55):
        table = (c.rare(c.between(0.006, 0.04), 1024) * c.normal(1024)).cumsum(1)
    else:
        wave = np.cos(TAU * (np.arange(1024) / c.between(6, 160) + c.each()[:, 0])) - c.uniform(-0.6, 0.85)
        table = np.sign(wave) / 2 if c.chance(0.7) else np.sqrt(np.maximum(wave, 0))
    sd = 0.01 if c.chance(0.35) else c.between(0.6, 5)
    table = smoothed(table, lambda frequency: gaussian(frequency, sd))
    at = c.turned(angle)[0] + 512 + (c.between(0.5, 12) * c.field(128) if c.chance(0.4) else 0)
    at = at + c.chance(0.2 if upright else 0.6) * c.uniform(-1.5e-3, 1.5e-3) * c.turned(angle)[1] ** 2
    places = np.broadcast_to(at, c.shape)
    return np.array(
        [np.interp(*one) for one in zip(places, [np.arange(1024)] * c.count, table, strict=True)], "f"
    )


def lattice(c: Canvas, ground: Array) -> Array:
    """Two or three waves are a crystal. One is a specimen only if it bends or fades, and is otherwise hum."""
    period, angle, single = c.between(3.2, 36), c.angle(0.5), c.chance(0.42)
    perfect = not single and c.chance(0.5)
    bend = period * (c.between(0.08, 0.8) if single else (not perfect) * c.between(0.01, 0.2))
    place = c.turned(angle)[0]
    if single and c.chance(0.45):
        # Fringes, which a specimen delays.
        place = (
            place + period / TAU * c.between(0.3, 1.7) * np.maximum(c.field(int(c.uniform(12, 32))), 0) ** 2
        )
    else:
        place = (
            place + bend * c.field(64) + single * c.chance(0.25) * c.uniform(-4e-3, 4e-3) * (c.x**2 + c.y**2)
        )
    first = TAU * (place / period + c.each())
    waves = np.cos(first)
    if not single:
        skew = TAU / 4 if c.chance(0.4) else TAU / 3 if c.chance(0.5) else c.uniform(1, 2.1)
        other = period * (1 if c.chance(0.6) else c.between(0.7, 1.5))
        second = TAU * ((c.turned(angle + skew)[0] + bend * c.field(64)) / other + c.each())
        waves += (1 if c.chance(0.5) else c.between(0.4, 2.5)) * np.cos(second)
        waves += c.chance(0.6) * min(1, c.uniform(0, 2)) * np.cos(first + second)
    if not single and c.chance(0.15):
        # Etched or printed, with sharp edges.
        waves = np.tanh(c.between(1, 5) * waves)
    found = np.exp(c.between(0.03, 1.6) * waves)
    envelope = c.uniform(0, 0.35) * c.field(32) + c.chance(0.5) * c.uniform(0, 0.4) * ground.clip(-2, 2)
    found = unit(found - found.mean()) * np.exp((not perfect) * c.chance(0.85) * envelope)
    return np.asarray(found * sigmoid(8 * c.field(128)) if not perfect and c.chance(0.3) else found)


def gratings(c: Canvas, upright: bool) -> Array:
    """A few patches of bars, as on a test target, a fabric or a stack of membranes."""
    found = np.zeros(c.shape, np.float32)
    for _ in range(c.rng.integers(1, 5)):
        across, along = c.turned(c.angle(0.7 if upright else 0))
        across, along = (one - c.each(-0.4, 0.4) * min(c.shape[1:]) for one in (across, along))
        window = sigmoid(c.between(8, 45) - np.abs(across)) * sigmoid(c.between(8, 45) - np.abs(along))
        found += window * np.sin(TAU * across / c.between(3, 16))
    return found


def dashes(c: Canvas) -> Array:
    """Short lines and patches of bars that run down the columns. Only their ends tell them from stripes."""
    found = np.zeros(c.shape, np.float32)
    for _ in range(1 + c.rng.poisson(c.height * c.width / 12_000)):
        x, y = c.x - c.width * c.each(-0.5, 0.5), c.y - c.height * c.each(-0.5, 0.5)
        if c.chance(0.5):
            profile = 1.5 * c.sign(0.25) * np.exp(-0.5 * (x / c.between(0.6, 2.5)) ** 2)
        else:
            profile = sigmoid(2 * (c.between(8, 40) - np.abs(x))) * np.sin(TAU * x / c.between(3, 14))
        found += profile * sigmoid(c.between(0.5, 4) * (c.between(10, 50) - np.abs(y)))
    return found


def shading(c: Canvas) -> Array:
    """A ramp, a light sheet's profile or a vignette."""
    at = (c.turned(c.angle(0.75))[0] / 256 + c.uniform(-0.5, 0.5)) * c.between(0.5, 3.5)
    radial = c.chance(0.25) * c.between(0.5, 8) * (c.x**2 + c.y**2) / 256**2
    found: Array = at if c.chance(0.4) else np.exp(-np.minimum(at * at + radial, 30))
    return np.asarray(found + c.uniform(0, 0.3) * c.field(128)) if c.chance(0.25) else found
