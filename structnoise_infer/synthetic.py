"""Made-up pictures and noise, for the demo, a model's test input and the tests."""

import numpy as np

from structnoise_infer.arrays import Array, Float32

_COLUMN_RUN = 64
_WHITE_SD = 0.3


def tissue(rng: np.random.Generator, shape: tuple[int, int]) -> Float32:
    """A clean (H, W) picture like a confocal section of plant tissue, with mean 0 and sd 1.

    Bright walls lie between dark cells of varied size, under soft shading. One pixel alone is 0.
    """
    spacing = rng.uniform(16, 26)
    nearest, second = _distances_to_cells(rng, shape, spacing)
    to_wall = (second - nearest) / 2
    width = 1.5 * np.exp(0.25 * _smooth_field(rng, shape, spacing / 2))
    walls = np.exp(-0.5 * (to_wall / width) ** 2) + 0.25 * np.exp(-to_wall / 4)
    stain = np.exp(0.3 * _smooth_field(rng, shape, spacing / 4) + 0.25 * _smooth_field(rng, shape, 40))
    picture = walls * stain + 0.06 * _smooth_field(rng, shape, 16)
    # The microscope's blur also rounds the creases where three cells meet.
    picture = _blur(np.pad(picture, 4, mode="edge"), 0.8)[4:-4, 4:-4]
    return np.asarray((picture - picture.mean()) / (picture.std() or 1), np.float32)


def scmos_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Float32:
    """Noise of shape (..., H, W): one standard normal offset per column per 64 rows, plus white of 0.3."""
    *leading, height, width = shape
    offsets = rng.standard_normal((*leading, -(-height // _COLUMN_RUN), width))
    noise = _WHITE_SD * rng.standard_normal(shape)
    noise += offsets[..., np.arange(height) // _COLUMN_RUN, :]
    return noise.astype(np.float32)


def _distances_to_cells(
    rng: np.random.Generator, shape: tuple[int, int], spacing: float
) -> tuple[Array, Array]:
    """From each pixel to its nearest and second nearest cell centre, on a gently bent plane."""
    y, x = (axis + 1.2 * _smooth_field(rng, shape, spacing / 3) for axis in np.indices(shape))
    nearest, second = np.full((2, *shape), np.inf)
    reach = 4 * spacing
    for centre_y, centre_x in _cell_centres(rng, shape, spacing):
        box = tuple(slice(max(0, int(at - reach)), int(at + reach)) for at in (centre_y, centre_x))
        squared = (y[box] - centre_y) ** 2 + (x[box] - centre_x) ** 2
        second[box] = np.minimum(second[box], np.maximum(nearest[box], squared))
        nearest[box] = np.minimum(nearest[box], squared)
    return np.sqrt(nearest), np.sqrt(second)


def _cell_centres(rng: np.random.Generator, shape: tuple[int, int], spacing: float) -> Array:
    """A jittered grid, thinned by region. Every second row and column stays, which bounds a cell's size."""
    rows, columns = (int(length / spacing) + 5 for length in shape)
    grid = np.indices((rows, columns))
    crowding = _smooth_field(rng, (rows, columns), 2) + rng.standard_normal((rows, columns))
    kept = (grid % 2 == 0).all(axis=0) | (crowding > 0)
    centres = (grid - 2 + rng.uniform(0.1, 0.9, grid.shape)) * spacing
    return np.asarray(centres[:, kept].T)


def _smooth_field(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> Array:
    """A Gaussian field of variance about 1 whose features are `scale` pixels wide."""
    # A small picture is cut from a larger field, or it would be one periodic bump.
    padded = [max(length, int(6 * scale)) for length in shape]
    field = _blur(rng.standard_normal(padded), scale) * (2 * np.sqrt(np.pi) * scale)
    return np.asarray(field[: shape[0], : shape[1]])


def _blur(plane: Array, sigma: float) -> Array:
    squared = np.fft.fftfreq(plane.shape[0])[:, None] ** 2 + np.fft.rfftfreq(plane.shape[1]) ** 2
    return np.fft.irfft2(np.fft.rfft2(plane) * np.exp(-2 * (np.pi * sigma) ** 2 * squared), plane.shape)
