"""Procedural clean pictures: what microscopes and scanners show, and photographs lack."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import fft, ndimage

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.synthetic import tissue
from structnoise_train.general.canvas import Rng, between

SIDE = 384


def draw_picture(rng: Rng) -> Float32:
    """A (SIDE, SIDE) picture of any scale."""
    kinds = (_leaves, _regions, _walls, _fibres, _bodies, _strokes, _sinogram, _grains)
    kind = kinds[rng.choice(len(kinds), p=[0.09, 0.17, 0.21, 0.09, 0.14, 0.17, 0.06, 0.07])]
    return np.asarray(ndimage.gaussian_filter(kind(rng), between(rng, 0.25, 1.5)), np.float32)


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
    if rng.random() < 0.65:
        picture = ndimage.zoom(cells[: SIDE // (zoom := rng.integers(2, 5)), : SIDE // zoom], zoom, order=3)
    return np.asarray((picture - picture.min()) ** between(rng, 0.7, 3.5) * grain)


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
    return np.asarray(picture)


def _bodies(rng: Rng) -> Array:
    """Mottled cells or nuclei on a dark ground, perhaps with bright rims."""
    field = _field(rng, between(rng, 15, 120), 5)
    depth = (field - rng.uniform(0, 1.3)) / np.hypot(*np.gradient(field)).mean() / between(rng, 0.5, 4)
    mottle = between(rng, 0.05, 0.5) * _field(rng, between(rng, 4, 30), rng.uniform(1.2, 3))
    body = rng.random() * (1 + np.tanh(depth)) + rng.choice([0, 2]) * np.exp(-(depth**2))
    return np.asarray(body * np.exp(mottle + 0.4 * _field(rng, 150, 4)))


def _grains(rng: Rng) -> Array:
    """A rough film or a granular solid: domes that crowd each other, on a wavy ground."""
    size = between(rng, 3, 20)
    seeds = rng.random((SIDE, SIDE)) < 1 / size**2
    distance, nearest = ndimage.distance_transform_edt(~seeds, return_indices=True)
    heights = rng.random() * rng.normal(size=seeds.shape)[tuple(nearest)] - 3 * (distance / size) ** 2
    return np.asarray(heights + between(rng, 0.05, 1) * _field(rng, between(rng, 6, 60), rng.uniform(1.5, 3)))


def _strokes(rng: Rng) -> Array:
    """Handwriting, or a phantom: flat shapes with sharp edges, on a flat ground."""
    picture, turns = Image.new("F", (2 * SIDE, 2 * SIDE)), np.linspace(0, 2 * np.pi, 60)
    pen, size = ImageDraw.Draw(picture), between(rng, 15, 240)
    writing, outlined = rng.random(2) < (0.45, 0.55)
    size = size / 2 + 6 if writing else size
    for _ in range(int(min(600, rng.uniform(0.1, 1) * (2 * SIDE / size) ** 2)) + 2):
        path = np.exp(1j * turns) * (0.4 if writing else 1)
        for k in (-3, -2, -1, 2, 3, 4):
            path += rng.normal(0, 0.5 if writing else 0.12) / k * np.exp(1j * (k * turns + rng.uniform(0, 7)))
        path = size * rng.uniform(0.2, 1) * path + 2 * SIDE * complex(*rng.random(2))
        points, value = list(zip(path.real, path.imag, strict=True)), 1.0 if outlined else rng.random()
        if not writing:
            pen.polygon(points, fill=0.4 * rng.random() if outlined else value)
        if writing or outlined:
            drawn = points[: rng.integers(20, 61)] if writing else points
            pen.line(drawn, fill=value, width=int(2 + size * rng.uniform(0, 0.15)), joint="curve")
    return np.asarray(np.asarray(picture).reshape(SIDE, 2, SIDE, 2).mean((1, 3)))


def _sinogram(rng: Rng) -> Array:
    """The light that passes a body with inclusions, at each angle. It may be a tube, and lie on the axis."""
    angle, place = np.linspace(0, np.pi * rng.choice([1, 2]), SIDE)[:, None], np.arange(SIDE) - SIDE / 2

    def chord(radius: Array | float, centre: Array) -> Array:
        square: Array = radius**2 - (place - centre) ** 2
        return np.sqrt(square.clip(0))

    path = np.zeros((SIDE, SIDE))
    for number in range(round(between(rng, 3, 80))):
        radius = rng.uniform(60, 170) if number < 2 else between(rng, 2, 50)
        centre = rng.uniform(0, 180 - radius) * rng.random() ** 2 * np.cos(angle + rng.uniform(0, 7))
        radii = radius * (1 + 0.3 * rng.random() ** 3 * np.cos(2 * angle + rng.uniform(0, 7)))
        hollow = chord(radii * rng.uniform(0.8, 0.98), centre) if rng.random() < 0.2 else 0
        path += rng.uniform(-0.6 if number else 0.2, 1.5) * (chord(radii, centre) - hollow)
    return np.asarray(np.exp(-path / np.ptp(path) * rng.uniform(0.3, 3)))
