"""A wide random family of detector noise. Each function draws one detector for all planes."""

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_train.general.canvas import TAU, Canvas, gaussian, smoothed, unit


def stripes(c: Canvas, whole: float = 0.55) -> Array:
    """An offset for each column, which with the chance `whole` holds for the frame, or else for a run."""
    index = _runs(c, whole)
    offsets = c.normal(index.max() + 1, c.width + 64)
    if c.chance(0.15):
        offsets *= np.exp(0.6 * c.normal(*offsets.shape[1:]))
    if c.chance(0.22):
        # They stay rough from one column to the next. Lines that are smooth across may be a specimen.
        wide = c.between(0.4, 4)
        offsets = smoothed(offsets, lambda frequency: 1 / (1 + 8 * wide * frequency))
    offsets = unit(offsets[..., : c.width])
    if c.chance(0.1):
        offsets += c.uniform(0, 2) * np.cos(TAU * c.x / c.rng.integers(2, 17))
    return _laid_out(c, offsets, index)


def bad_lines(c: Canvas) -> Array:
    """A few columns, or parts of them, that are far off."""
    index = _runs(c, 0.7)
    size = index.max() + 1, c.width
    offsets = c.rare(c.between(0.003, 0.08), *size) * c.normal(*size)
    return _laid_out(c, offsets + c.chance(0.25) * c.uniform() * np.roll(offsets, 1, 2), index)


def _runs(c: Canvas, whole: float) -> Array:
    """For each row, or each pixel, the number of the run that it lies in."""
    if c.chance(whole):
        return np.zeros((c.height, 1), int)
    # Read-out blocks are often a power of two long, and start at the frame's edge.
    run = int(c.rng.choice([32, 64, 64, 128])) if c.chance(0.4) else round(c.between(20, 160))
    start = c.chance(0.45) * c.rng.integers(run, size=c.width if c.chance(0.25) else 1)
    return np.asarray((np.arange(c.height)[:, None] + start) // run)


def _laid_out(c: Canvas, offsets: Array, index: Array) -> Array:
    fixed = c.chance(0.2)
    chosen = offsets[:1] if fixed else offsets
    found = chosen[:, index[:, 0]] if index.shape[1] == 1 else chosen[:, index, np.arange(c.width)]
    return np.broadcast_to(found, c.shape)


def streaks(c: Canvas) -> Array:
    """Gaussian noise that is smooth along one direction."""
    angle, length = c.angle(0.75), c.between(3, 12 if c.chance(0.6) else 200)
    breadth, smooth = c.uniform() * min(length / 3.5, 1.6, 20 / length), c.chance(0.6)

    def response(y: Array, x: Array) -> Array:
        along, beside = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        lengthwise = gaussian(along, length) if smooth else (1 + (TAU * length * along) ** 2) ** -0.5
        return np.asarray(lengthwise * gaussian(beside, breadth))

    found = unit(c.filtered(c.normal(*c.larger(32, 32)), response))
    if c.chance(0.15):
        # Skewed, and stronger in some places. They still add no light.
        skew = c.uniform(-0.4, 0.7)
        found = np.exp(skew * found.clip(-4, 4) - skew**2 / 2) - 1
        found = unit(found * np.exp(c.uniform(0, 1) * c.field(128)))
    return found


def ringing(c: Canvas) -> Array:
    """A resonance along each row. Neighbouring rows may keep in step."""
    centre, band, tails = 1 / c.between(2.2, 80), c.between(0.002, 0.05), c.between(0.5, 2)
    in_step, slant = c.chance(0.5) * c.between(0.3, 20), c.uniform(-0.5, 0.5)

    def response(y: Array, x: Array) -> Array:
        ring = (1 + ((x - centre) / band) ** 2) ** -tails
        return np.asarray(ring / (1 + (2 * in_step * np.sin(np.pi * (y - slant))) ** 2))

    return unit(c.filtered(c.normal(*c.larger(32, 32)), response))


def hum(c: Canvas) -> Array:
    """A plane wave with harmonics, whose phase may wander from row to row."""
    if c.chance(0.25):
        # A pattern that is locked to the pixel clock.
        period, slope = int(c.rng.integers(2, 10)), int(c.rng.integers(-2, 3))
        profile = c.rng.normal(size=period) if c.chance(0.5) else np.eye(period)[0]
        index = (c.x + slope * c.y + np.floor(c.each(0, period))).round(1) // 1
        return unit((profile - profile.mean()).astype("f")[index.astype(int) % period])
    wander = c.chance(0.35) * c.between(0.003, 0.1) * c.normal(c.height, 1).cumsum(1)
    phase = TAU * (c.turned(c.angle(0.25))[0] / c.between(2.1, 48) + c.each() + wander)
    wave = np.sin(phase)
    for harmonic, share in ((2, 0.45), (3, 0.25), (4, 0.12)):
        if c.chance(share):
            wave += c.uniform() * np.sin(harmonic * phase + c.uniform(0, TAU))
    return unit(wave)


def pickup(c: Canvas) -> Array:
    """What a scanner's amplifier picks up: tones, their harmonics and resonances, laid out in rows."""
    line = round(c.width * c.uniform(1.05, 1.6))
    length = 2 ** int(np.ceil(np.log2(line * c.height)))
    frequency = np.fft.rfftfreq(length).astype("f")
    power = np.zeros_like(frequency)
    for _ in range(c.rng.integers(1, 5)):
        centre, tone = c.between(0.004, 0.45), c.chance(0.55)
        width = c.between(0.004, 0.03) / line if tone else c.between(0.05 / line, 0.3 * centre + 1 / line)
        strength, fall = c.between(0.05, 1), c.uniform(0.5, 2.5)
        for harmonic in range(1, 2 + tone * c.chance(0.6) * int(c.rng.integers(1, 10))):
            at = abs((harmonic * centre + 0.5) % 1 - 0.5)
            peak = (1 + ((frequency - at) / (width * harmonic + 0.5 / length)) ** 2) ** -1.5
            power += strength * c.uniform(0.3, 1) * harmonic**-fall * peak / peak.sum()
    signal = smoothed(c.normal(length), lambda _: np.sqrt(power))
    found = unit(signal[:, : line * c.height].reshape(c.count, c.height, line)[..., : c.width])
    if c.chance(0.6):
        pulses = sum(c.between(0.3, 1) * _pulses(c, line) for _ in range(c.rng.integers(1, 5)))
        found = unit(pulses + c.between(0.05, 1) * found)
    return found


def _pulses(c: Canvas, line: int) -> Array:
    """From a switching supply or a clock that keeps no step with the rows, which take `line` pixels' time."""
    period = c.between(3, 3 * line)
    rows = (
        c.y * (line / period % 1) + c.each() + c.between(1e-4, 3e-3) * c.normal(c.height, 1).cumsum(1)
    ) % 1
    since, length = (rows + c.x / period) % 1, c.between(0.02, 0.5)
    found = np.exp(-since / length) * np.cos(c.chance(0.3) * c.uniform(2, 10) * since / length)
    return unit(found - found.mean()) * c.sign(0.3)


def blotches(c: Canvas) -> Array:
    """Noise that is smooth in all directions. Only dark frames can show that it is no specimen."""
    size, slope = c.between(2, 30), c.uniform(0.4, 1.5)
    return unit(
        c.filtered(c.normal(*c.larger(16, 16)), lambda y, x: (1 + size**2 * (x * x + y * y)) ** -slope)
    )


def curtains(c: Canvas, ground: Array) -> Array:
    """Uneven streaks and shadows down the columns. Only the user can tell them from a specimen."""
    size = c.larger(128, 32)
    angle, length, breadth = c.chance(0.45) * c.uniform(-0.09, 0.09), c.between(25, 500), c.between(0.35, 4)
    source = c.normal(*size)
    if c.chance(0.5):
        source = 30 * c.rare(c.between(1e-4, 1e-2), *size) * (source if c.chance(0.5) else np.abs(source))
    if c.chance(0.15):
        source[:, : c.height, : c.width] += 10 * np.maximum(ground, 0) ** 2

    def response(y: Array, x: Array) -> Array:
        along = y * np.cos(angle) + x * np.sin(angle)
        across = gaussian(x, breadth) if c.chance(0.5) else (1 + (TAU * breadth * x) ** 2) ** -0.5
        across = across * (1 - c.chance(0.75) * gaussian(x, breadth * c.between(2, 14)))
        fading = 1 / (1 + 1j * c.sign() * TAU * length * along)
        return np.asarray(across * (fading if c.chance(0.5) else gaussian(along, length)))

    found = c.filtered(source, response)
    if c.chance(0.65):
        bands = c.stretched(c.normal(2, c.width // 48 + 2))
        found = found * np.exp(c.uniform(0, 1.4) * bands + c.uniform(0, 0.6) * c.field(64))
    return unit(found - found.mean()) * c.sign()


def drift(c: Canvas) -> tuple[Array, Array]:
    """A probe's level, which wanders and jumps from column to column; and its slow part, which stays."""
    size = 1, 2 * c.width
    jumps = 4 * c.rare(c.between(0.01, 0.1), *size) * c.normal(*size)
    walk = (c.normal(*size) * c.between(0.02, 1) + jumps).cumsum(2) / 4
    slow = smoothed(np.concatenate([walk, walk[..., ::-1]], 2), lambda frequency: gaussian(frequency, 32))
    return (walk - slow[..., : size[1]])[..., : c.width], slow[..., : c.width]


def white(c: Canvas, light: Array) -> Array:
    """Mostly Gaussian; or heavy-tailed, skewed, uneven over the frame, or growing with the light."""
    found = c.normal()
    if c.chance(0.12):
        found = unit(found * np.exp(c.uniform(0.2, 0.7) * c.normal()))
    elif c.chance(0.05):
        found = unit(np.exp(0.5 * np.minimum(found, 4)) - 1.133)
    if c.chance(0.08):
        return np.asarray(found * np.minimum(light, 5))
    return found * np.exp(0.3 * c.field(128)) if c.chance(0.07) else found


def shot(c: Canvas, light: Array, quantum: float) -> Array:
    """The noise of counting photons that each add `quantum`, perhaps with pulses of uneven height."""
    expected = np.maximum(light, 0) / quantum
    found, few = np.sqrt(expected) * c.normal(), expected < 30
    found[few] = c.rng.poisson(expected[few]) - expected[few]
    if c.chance(0.35):
        found += c.uniform(0, 0.7) * np.sqrt(np.maximum(expected + found, 0)) * c.normal()
    return np.asarray(found * quantum)


def spikes(c: Canvas) -> Array:
    """Hot pixels and cosmic rays, in units of the grain."""
    found = c.rare(c.between(1e-4, 1e-2)).astype("f")
    found[found > 0] = c.rng.lognormal(0, c.uniform(0.3, 1.2), int(found.sum()))
    return np.asarray(found * (c.between(6, 300) * c.sign(0.15)))
