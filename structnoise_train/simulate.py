"""Noise recipes, and test sets made by adding their noise to clean images."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import InputError, OutputError, UsageError
from structnoise_infer.images import Image, find_images, open_images
from structnoise_infer.synthetic import scmos_noise
from structnoise_train.detector.tiles import squares


@dataclass(frozen=True)
class Recipe:
    """Additive noise, and the scale of clean image that it is meant for.

    `noise` draws an array of shape (..., H, W). `scale` maps all planes of one image together.
    `size` is the side of the published patches.
    """

    summary: str
    noise: Callable[[np.random.Generator, tuple[int, ...]], Float32]
    scale: Callable[[Array], Array]
    size: int


@dataclass(frozen=True)
class Simulated:
    """The three files, and the (frames, H, W) shape of the noisy images and their truth."""

    noisy: Path
    truth: Path
    calibration: Path
    shape: tuple[int, ...]


def _ct_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Float32:
    streaks = gaussian_filter(110 * rng.standard_normal(shape), (1, 5), mode="wrap", axes=(-2, -1))
    return np.asarray(streaks + 20 * rng.standard_normal(shape), np.float32)


def _stripes_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Float32:
    phase = rng.integers(4, size=(*shape[:-2], 1, 1))
    lit = (np.indices(shape[-2:]).sum(axis=0) + phase) % 4 == 0
    return np.asarray(lit + 0.3 * rng.standard_normal(shape), np.float32)


def _standardised(planes: Array) -> Array:
    return np.asarray((planes - np.nanmean(planes, dtype=float)) / np.nanstd(planes, dtype=float))


def _byte_range(planes: Array) -> Array:
    low, high = float(np.nanmin(planes)), float(np.nanmax(planes))
    return (planes - low) * (255 / (high - low))


RECIPES = {
    "scmos": Recipe(
        "one offset per column per 64 rows, plus white noise of 0.3; images get mean 0 and sd 1",
        scmos_noise,
        _standardised,
        128,
    ),
    "ct": Recipe(
        "noise of 110 smoothed by (1, 5), plus white noise of 20; images span 0 to 255",
        _ct_noise,
        _byte_range,
        256,
    ),
    "stripes": Recipe(
        "1 on every fourth diagonal, plus white noise of 0.3; images get mean 0 and sd 1",
        _stripes_noise,
        _standardised,
        28,
    ),
}


def simulate(
    clean_inputs: Sequence[str | Path],
    recipe: str,
    out_folder: str | Path,
    *,
    seed: int = 0,
    calibration_frames: int = 64,
    size: int | None = None,
    axes: str | None = None,
) -> Simulated:
    """Write noisy.tif, truth.tif and calibration.tif for the clean files, folders or globs.

    Each is a float32 TYX stack. The truth is the clean images on the recipe's scale, and the
    calibration's noise is drawn apart. `size` cuts the planes into squares and drops what is left
    over; planes of differing shapes are cut to the recipe's size, since a stack has one shape.
    """
    if recipe not in RECIPES:
        raise UsageError(f"no recipe is named {recipe!r}; choose from {', '.join(RECIPES)}")
    if calibration_frames < 1 or seed < 0 or (size is not None and size < 1):
        raise UsageError("the calibration frames and the size must be at least 1, and the seed at least 0")
    chosen = RECIPES[recipe]
    paths = [Path(out_folder) / f"{name}.tif" for name in ("noisy", "truth", "calibration")]
    _refuse_existing(paths)
    truth = _read_truth(clean_inputs, chosen, size, axes)

    plane = truth.shape[1:]
    for_images, for_calibration = np.random.default_rng(seed).spawn(2)
    noisy = (clean + chosen.noise(for_images, plane) for clean in truth)
    calibration = (chosen.noise(for_calibration, plane) for _ in range(calibration_frames))
    stacks = [(noisy, truth.shape), (iter(truth), truth.shape), (calibration, (calibration_frames, *plane))]
    try:
        _write(paths, stacks)
    except OSError as error:
        raise OutputError(f"{out_folder}: cannot be written ({error}); choose another folder") from error
    return Simulated(paths[0], paths[1], paths[2], truth.shape)


def _refuse_existing(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists() or path.is_symlink():
            raise OutputError(f"{path}: exists already; remove it or choose another folder")


def _read_truth(inputs: Sequence[str | Path], recipe: Recipe, size: int | None, axes: str | None) -> Float32:
    stacks = []
    for path in find_images(inputs):
        with open_images(path, axes=axes) as images:
            stacks += [_scaled(image, recipe) for image in images]
    if not stacks:
        raise UsageError("no clean images were given; name at least one file")
    shapes = {stack.shape[1:] for stack in stacks}
    smallest = min(min(shape) for shape in shapes)
    if size is None and len(shapes) == 1:
        return np.concatenate(stacks)
    side = size or min(recipe.size, smallest)
    if side > smallest:
        raise InputError(f"a clean image has a side of {smallest} pixels; choose a size of at most that")
    return np.concatenate([squares(stack, side) for stack in stacks])


def _scaled(image: Image, recipe: Recipe) -> Float32:
    planes = np.stack([image.read(index) for index in np.ndindex(image.shape[:-2])])
    finite = np.isfinite(planes)
    if not finite.any() or planes[finite].min() == planes[finite].max():
        raise InputError(f"{image.path}: holds one value only, so it cannot be scaled; leave it out")
    return recipe.scale(np.where(finite, planes, np.nan)).astype(np.float32)


def _write(paths: Sequence[Path], stacks: Sequence[tuple[Iterator[Float32], tuple[int, ...]]]) -> None:
    """All of the files or none."""
    folder = paths[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", dir=folder) as staging, ExitStack() as undo:
        for path, (planes, shape) in zip(paths, stacks, strict=True):
            tifffile.imwrite(
                Path(staging, path.name),
                planes,
                shape=shape,
                dtype=np.float32,
                photometric="minisblack",
                bigtiff=4 * int(np.prod(shape)) > 2**31,
                metadata={"axes": "TYX"},
            )
        _refuse_existing(paths)
        for path in paths:
            Path(staging, path.name).rename(path)
            undo.callback(path.unlink)
        undo.pop_all()
