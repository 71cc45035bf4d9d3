"""A wide random family of detector noise. One draw is one detector: all its frames share their settings."""

from collections.abc import Callable

import numpy as np
from scipy import fft

from structnoise_infer.arrays import Array, Float32

Shape = tuple[int, int, int]
Rng = np.random.Generator


def between(rng: Rng, low: float, high: float) -> float:
    """Uniform on a logarithmic scale."""
    return float(low * (high / low) ** rng.random())


def record(rng: Rng, signal: Float32, darks: int, strength: float, striped: bool) -> tuple[Float32, Float32]:
    """Noise of about the sd `strength` for (frames, H, W) of signal, and so many dark frames.

    A `striped` detector has strong, sharp stripes and no other structure.
    """
    count, height, width = signal.shape
    shape = (count + darks, height, width)
    light = np.concatenate([signal - signal.min(), np.zeros((darks, height, width), np.float32)])
    light /= light[:count].mean() or 1

    noise = _grain(rng, shape)
    if rng.random() < 0.35:
        quantum = between(rng, 0.03, 2)
        shot = (rng.poisson(light / quantum) * quantum - light) / quantum**0.5
        noise = between(rng, 0.1, 1.5) * noise + shot.astype(np.float32)
    if rng.random() < 0.1:
        hot = rng.random(shape[1:] if rng.random() < 0.5 else shape) < between(rng, 1e-4, 1e-2)
        noise += hot * rng.exponential(between(rng, 4, 20), hot.shape).astype(np.float32)
    for _ in range(1 if striped else rng.choice(4, p=[0.12, 0.55, 0.25, 0.08])):
        kind = _stripes if striped else _KINDS[rng.choice(len(_KINDS), p=_SHARES)]
        turned = rng.random() < 0.5
        part = kind(rng, (shape[0], width, height) if turned else shape)
        part = (part.swapaxes(1, 2) if turned else part) / (np.sqrt(np.mean(np.square(part))) or 1)
        if kind is _stripes and rng.random() < 0.1:
            part = part * (0.2 + 0.8 * np.minimum(light, 3))
        noise = noise + np.float32(between(rng, 1.5 if striped else 0.3, 6)) * part.astype(np.float32)
    noise *= strength / (np.sqrt(np.mean(np.square(noise[:count]))) or 1)
    return noise[:count], noise[count:]


def _normal(rng: Rng, shape: tuple[int, ...]) -> Float32:
    return rng.standard_normal(shape, np.float32)


def _grain(rng: Rng, shape: Shape) -> Float32:
    """White noise: Gaussian, heavy-tailed, skewed, or slightly blurred."""
    kind = rng.random()
    if kind < 0.1:
        return (0.7 * rng.standard_t(rng.uniform(2.5, 6), shape)).astype(np.float32)
    if kind < 0.15:
        return rng.standard_exponential(shape, np.float32) - np.float32(1)
    if kind < 0.25:
        rows, columns = rng.uniform(0, 0.8, 2)
        part = _filtered(rng, shape, lambda y, x: np.exp(-20 * ((rows * y) ** 2 + (columns * x) ** 2)) + 0.05)
        return np.asarray(part / (part.std() or 1), np.float32)
    return _normal(rng, shape)


def _filtered(rng: Rng, shape: Shape, response: Callable[[Array, Array], Array]) -> Float32:
    """Gaussian noise with this response to row and column frequencies, cut from a larger field."""
    count, height, width = shape
    size = fft.next_fast_len(height + 16, True), fft.next_fast_len(width + 16, True)
    gains = response(fft.fftfreq(size[0])[:, None], fft.rfftfreq(size[1]))
    white = _normal(rng, (count, size[0], size[1] // 2 + 1, 2)).view(np.complex64)[..., 0]
    field: Float32 = fft.irfft2(white * gains.astype(np.float32), size, norm="ortho")
    return field[:, :height, :width]


def _stripes(rng: Rng, shape: Shape, wide: float = 0) -> Array:
    """An offset for each column, which holds for the whole frame or for a run of rows."""
    count, height, width = shape
    run = height if rng.random() < 0.55 else round(between(rng, 20, 160))
    start = (
        0
        if run == height or rng.random() < 0.5
        else rng.integers(run, size=width if rng.random() < 0.3 else 1)
    )
    runs = (np.arange(height)[:, None] + start) // run
    offsets = _normal(rng, (1 if rng.random() < 0.2 else count, runs.max() + 1, width + 32))
    if rng.random() < 0.15:
        offsets *= rng.random(offsets.shape) < between(rng, 0.03, 0.5)
    if wide:
        frequency = fft.rfftfreq(width + 32)
        shaped = (
            np.exp(-20 * (wide * frequency) ** 2) if rng.random() < 0.5 else 1 / (1 + 8 * wide * frequency)
        )
        offsets = fft.irfft(fft.rfft(offsets) * shaped, width + 32)
    return np.broadcast_to(offsets[:, runs, np.arange(width)], shape)


def _banding(rng: Rng, shape: Shape) -> Array:
    return _stripes(rng, shape, between(rng, 0.5, 8))


def _streaks(rng: Rng, shape: Shape) -> Array:
    """Noise that is smooth along one direction, with a Gaussian or an exponential correlation."""
    angle = 0 if rng.random() < 0.65 else rng.uniform(0, np.pi)
    length = between(rng, 2, 40)
    across = rng.uniform(0, min(2, length / 2.5))
    gaussian = rng.random() < 0.6

    def response(y: Array, x: Array) -> Array:
        along = 2 * np.pi * length * (x * np.cos(angle) + y * np.sin(angle))
        beside = 2 * np.pi * across * (y * np.cos(angle) - x * np.sin(angle))
        gains: Array = np.exp(-(along**2) / 2) if gaussian else (1 + along**2) ** -0.5
        return np.asarray(gains * np.exp(-(beside**2) / 2))

    return _filtered(rng, shape, response)


def _hum(rng: Rng, shape: Shape) -> Array:
    """A plane wave with harmonics. Its phase, and perhaps its strength, changes from frame to frame."""
    count, height, width = shape
    angle = 0 if rng.random() < 0.25 else rng.uniform(0, np.pi)
    rows, columns = np.ogrid[:height, :width]
    cycles = (columns * np.cos(angle) + rows * np.sin(angle)) / between(rng, 2.1, 64)
    if rng.random() < 0.25:
        cycles = cycles + between(rng, 0.003, 0.05) * _normal(rng, (count, height, 1)).cumsum(1)
    phase = (2 * np.pi * ((cycles + rng.random((count, 1, 1))) % 1)).astype(np.float32)
    wave = np.sin(phase)
    for harmonic in range(2, rng.choice([2, 2, 3, 5])):
        wave += np.float32(rng.random()) * np.sin(harmonic * phase + np.float32(rng.uniform(0, 7)))
    return np.asarray(wave * rng.lognormal(0, rng.uniform(0, 0.3), (count, 1, 1)))


def _ripple(rng: Rng, shape: Shape) -> Array:
    """Ringing along each row, from a few cycles to the whole row. Neighbouring rows may keep in step."""
    centre, width = 1 / between(rng, 2.2, 50), between(rng, 0.002, 0.04)
    slant, coherence = rng.uniform(-0.5, 0.5), 0 if rng.random() < 0.6 else between(rng, 1, 20)
    tails = rng.choice([0.5, 1, 2])

    def response(y: Array, x: Array) -> Array:
        in_step = 1 / (1 + (2 * coherence * np.sin(np.pi * (y - slant))) ** 2)
        return np.asarray(in_step / (1 + ((x - centre) / width) ** 2) ** tails)

    return _filtered(rng, shape, response)


_KINDS = (_stripes, _banding, _streaks, _hum, _ripple)
_SHARES = (0.2, 0.15, 0.3, 0.19, 0.16)
