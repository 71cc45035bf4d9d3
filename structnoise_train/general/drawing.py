"""Procedural clean pictures: what microscopes and scanners show, and photographs lack."""

import numpy as np
from scipy import fft, ndimage

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.synthetic import tissue
from structnoise_train.general.noises import Rng, between

SIDE = 384


def draw_picture(rng: Rng) -> Float32:
    """A (SIDE, SIDE) picture of any scale."""
    kind = (_leaves, _regions, _walls, _fibres, _bodies)[rng.integers(5)]
    return np.asarray(ndimage.gaussian_filter(kind(rng), between(rng, 0.25, 1.5)), np.float32)


def add_structure(rng: Rng, frame: Float32) -> None:
    """Add, in place, what a denoiser might take for noise: puncta, a line or bar, or a patch of grating."""
    height, width = frame.shape
    rows, columns = np.ogrid[:height, :width]
    kind = rng.choice(3, p=[0.15, 0.5, 0.35])
    if kind == 0:
        points = (rng.random(frame.shape) < between(rng, 1e-4, 4e-3)) * rng.lognormal(0, 0.6, frame.shape)
        sd = between(rng, 0.8, 2.5)
        frame += ndimage.gaussian_filter(points, sd) * (2 * np.pi * sd**2 * between(rng, 1, 10))
        return
    angle = rng.integers(2) * np.pi / 2 if rng.random() < 0.85 else rng.uniform(0, np.pi)
    y, x = rows - rng.uniform(0, height), columns - rng.uniform(0, width)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    length, breadth = rng.uniform(0.04, 0.25, 2) * min(height, width, 256)
    if kind == 1:
        thin = np.abs(across) / between(rng, 0.5, 4)
        profile = np.exp(-0.5 * thin**2) if rng.random() < 0.6 else thin < 1
        shape = profile * np.clip(1.5 * length - abs(along), 0, 1)
    else:
        edge = np.minimum(length - np.abs(along), breadth - np.abs(across)) / between(rng, 1, 12)
        wave = np.sin(2 * np.pi * across / between(rng, 3, 20))
        wave = np.sign(wave) if rng.random() < 0.2 else wave
        shape = np.clip(edge, 0, 1) * (wave + rng.choice([0, rng.random(), 1]))
    frame += shape * between(rng, 0.5, 4) * rng.choice([-1, 1, 1])


def _field(rng: Rng, scale: float, slope: float = 2.0) -> Array:
    """A Gaussian field of sd 1, flat in spectrum above the size `scale`, and falling by `slope` below it."""
    radius = np.hypot(fft.fftfreq(SIDE)[:, None], fft.rfftfreq(SIDE))
    white = fft.rfft2(rng.standard_normal((SIDE, SIDE), np.float32))
    field = fft.irfft2(white * (1 + (scale * radius) ** 2) ** (-slope / 2))
    return np.asarray((field - field.mean()) / field.std())


def _leaves(rng: Rng) -> Array:
    """Shaded ellipses and boxes of all sizes that hide each other."""
    picture = np.zeros((SIDE, SIDE))
    texture, smallest = between(rng, 0.01, 0.3) * _field(rng, between(rng, 4, 40), 1.5), between(rng, 2, 12)
    for _ in range(round(6000 / smallest**1.5)):
        radius = min(smallest / np.sqrt(1 - rng.random()), 100)
        centre = rng.integers(SIDE, size=2)
        box = tuple(slice(max(0, at - int(1.5 * radius)), min(SIDE, at + int(1.5 * radius))) for at in centre)
        y, x = (axis - at for axis, at in zip(np.ogrid[box], centre, strict=True))
        angle, power = rng.uniform(0, np.pi), rng.choice([2, 2, 8])
        along = (x * np.cos(angle) + y * np.sin(angle)) / radius
        across = (y * np.cos(angle) - x * np.sin(angle)) / (radius * rng.uniform(0.2, 1))
        cover = np.clip((1 - (along**power + across**power) ** (1 / power)) * radius, 0, 1)
        shade = rng.random() + 0.1 * rng.normal() * along + rng.random() * texture[box]
        picture[box] += cover * (shade - picture[box])
    return picture


def _regions(rng: Rng) -> Array:
    """Nested regions of a few materials, with thin shells between them, in an empty field."""
    picture = np.zeros((SIDE, SIDE))
    body = _field(rng, between(rng, 100, 400), 3)
    for _ in range(rng.integers(2, 6)):
        field = body + between(rng, 0.03, 1) * _field(rng, between(rng, 15, 100), rng.uniform(2, 3.5))
        slope = np.hypot(*np.gradient(field)).mean()
        depth = (field - rng.uniform(-0.7, 1.2)) / slope
        depth = np.minimum(depth, between(rng, 1.5, 12) - depth) if rng.random() < 0.5 else depth
        material = rng.random() + between(rng, 0.005, 0.15) * _field(rng, between(rng, 4, 40))
        picture += np.clip(depth + 0.5, 0, 1) * (material - picture)
    return picture


def _walls(rng: Rng) -> Array:
    cells = tissue(rng, (SIDE // 2, SIDE // 2))
    grain = np.exp(between(rng, 0.02, 0.3) * _field(rng, between(rng, 2, 10)))
    picture = np.block([[cells, cells[:, ::-1]], [cells[::-1], cells[::-1, ::-1]]])
    if rng.random() < 0.5:
        picture = ndimage.zoom(cells, 2, order=1)
    return np.asarray((picture - picture.min()) ** between(rng, 0.7, 2.5) * grain)


def _fibres(rng: Rng) -> Array:
    """Bent filaments of a few thicknesses over a glow."""
    picture = between(rng, 0.01, 0.3) * np.exp(0.5 * _field(rng, 100))
    for _ in range(rng.integers(1, 4)):
        count, steps, sd = round(between(rng, 5, 150)), round(between(rng, 60, 800)), between(rng, 0.5, 2.5)
        bends = ndimage.gaussian_filter1d(rng.normal(0, between(rng, 0.01, 0.3), (count, steps)), 8)
        path = 0.5 * np.exp(1j * (bends.cumsum(1) + rng.uniform(0, 7, (count, 1)))).cumsum(1)
        path += SIDE * (rng.random((count, 1)) + 1j * rng.random((count, 1)))
        weights = np.repeat(rng.lognormal(0, 0.5, count), steps)
        at = (path.real.ravel() % SIDE, path.imag.ravel() % SIDE)
        fine = np.histogram2d(*at, 2 * SIDE, [(0, SIDE)] * 2, weights=weights)[0]
        picture += 4 * sd * ndimage.gaussian_filter(fine, 2 * sd)[::2, ::2]
    return picture


def _bodies(rng: Rng) -> Array:
    """Mottled cells or nuclei on a dark ground, perhaps with bright rims."""
    field = _field(rng, between(rng, 15, 120), 5)
    depth = (field - rng.uniform(0, 1.3)) / np.hypot(*np.gradient(field)).mean() / between(rng, 0.5, 4)
    mottle = between(rng, 0.05, 0.5) * _field(rng, between(rng, 4, 30), rng.uniform(1.2, 3))
    body = rng.random() * (1 + np.tanh(depth)) + rng.choice([0, 2]) * np.exp(-(depth**2))
    return np.asarray(body * np.exp(mottle + 0.4 * _field(rng, 150, 4)))
