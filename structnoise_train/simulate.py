"""Test sets with a known truth, made from clean images by a noise recipe."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import InputError, OutputError, UsageError
from structnoise_infer.images import Image, find_images, open_images
from structnoise_train.data.noise_recipes import RECIPES, Recipe
from structnoise_train.detector.tiles import squares


@dataclass(frozen=True)
class Simulated:
    """The files, and the (frames, H, W) shape of the noisy images and their truth.

    `second` is another recording of the same truth. Only additive noise has a `calibration`, and only
    noise that deletes pixels has a `mask`, which is 1 where `second` lacks one.
    """

    shape: tuple[int, ...]
    noisy: Path
    second: Path
    truth: Path
    calibration: Path | None = None
    mask: Path | None = None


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
    """Write the files of `Simulated` for the clean files, folders or globs.

    Each is a float32 TYX stack. The truth is the clean images on the recipe's scale, and the
    calibration's noise is drawn apart. `size` cuts the planes into squares and drops what is left
    over; planes of differing shapes are cut to the recipe's size, since a stack has one shape.
    """
    if recipe not in RECIPES:
        raise UsageError(f"no recipe is named {recipe!r}; choose from {', '.join(RECIPES)}")
    if calibration_frames < 1 or seed < 0 or (size is not None and size < 1):
        raise UsageError("the calibration frames and the size must be at least 1, and the seed at least 0")
    chosen = RECIPES[recipe]
    paths = {
        name: Path(out_folder) / f"{name}.tif" for name in ("noisy", "second", "truth", "calibration", "mask")
    }
    _refuse_existing(list(paths.values()))
    truth = _read_truth(clean_inputs, chosen, size, axes)

    for_first, for_calibration, for_second = np.random.default_rng(seed).spawn(3)
    stacks = {"truth": truth}
    for name, rng in (("noisy", for_first), ("second", for_second)):
        recorded = np.array([chosen.corrupt(rng, clean) for clean in truth], np.float32)
        deleted = np.isnan(recorded) & np.isfinite(truth)
        recorded[deleted], recorded[np.isnan(truth)] = 0, np.nan
        stacks[name] = recorded
    if deleted.any():
        stacks["mask"] = deleted.astype(np.float32)
    if chosen.noise:
        frames = [chosen.noise(for_calibration, truth.shape[1:]) for _ in range(calibration_frames)]
        stacks["calibration"] = np.array(frames, np.float32)
    try:
        _write({paths[name]: stack for name, stack in stacks.items()})
    except OSError as error:
        raise OutputError(f"{out_folder}: cannot be written ({error}); choose another folder") from error
    return Simulated(truth.shape, **{name: paths[name] for name in stacks})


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


def _write(stacks: dict[Path, Float32]) -> None:
    """All of the files or none."""
    folder = next(iter(stacks)).parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", dir=folder) as staging, ExitStack() as undo:
        for path, stack in stacks.items():
            tifffile.imwrite(
                Path(staging, path.name), stack, photometric="minisblack", metadata={"axes": "TYX"}
            )
        _refuse_existing(list(stacks))
        for path in stacks:
            Path(staging, path.name).rename(path)
            undo.callback(path.unlink)
        undo.pop_all()
