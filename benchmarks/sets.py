"""Make the benchmark sets from the public data that docs/benchmarks.md lists.

    python benchmarks/sets.py DATA SETS [NAME ...]

Each set is a folder of calibration.tif (noise alone), train.tif, test.tif and truth.tif (test.tif without
noise). The last two are for scoring alone.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from structnoise_infer.arrays import Array
from structnoise_train.data.noise_recipes import RECIPES
from structnoise_train.detector.tiles import squares

Stacks = tuple[Array, Array, Array, Array]
Noise = Callable[[np.random.Generator, tuple[int, ...]], Array]
FILES = ("calibration", "train", "test", "truth")
SEED = 2022


def corrupt(draw: Noise, clean: Array, tested: Array, trained: Array, darks: int) -> Stacks:
    rng = np.random.default_rng(SEED)
    calibration = draw(rng, (darks, *clean.shape[1:]))
    train, test = (clean[chosen] + draw(rng, clean[chosen].shape) for chosen in (trained, tested))
    return calibration, train, test, clean[tested]


def cells(data: Path, brightness: float) -> tuple[Array, Array]:
    """Two fields to train on, and a third to test."""
    first, second, third = (
        brightness * squares(tifffile.imread(data / f"clean/cells/fly_01_POS{field}_F.tif"), 256)
        for field in ("002", "076", "218")
    )
    return np.concatenate([first, second]), third


def scmos(data: Path) -> Stacks:
    sections = [
        data / f"clean/plant/{name}.tif" for name in ("maize_clsm", "e4a1", "m02g_crop", "appleCells")
    ]
    clean = np.concatenate([squares(RECIPES["scmos"].scale(tifffile.imread(path)), 128) for path in sections])
    tested = np.arange(len(clean)) % 5 == 2
    return corrupt(RECIPES["scmos"].noise, clean, tested, ~tested, 64)


def ct(data: Path) -> Stacks:
    head = tifffile.imread(data / "clean/ct_cranium/cranium_hu.tif")[:96]
    # Slices next to the tested ones look too much like them to train on.
    gap = np.abs(np.arange(len(head)) % 32 - 16)
    return corrupt(RECIPES["ct"].noise, np.interp(head, (-300, 700), (0, 255)), gap < 2, gap > 3, 16)


def kmnist(data: Path) -> Stacks:
    glyphs = np.load(data / "clean/kmnist/kmnist-test-imgs.npz")["arr_0"][:5256]
    tested = np.arange(len(glyphs)) < 256
    return corrupt(RECIPES["stripes"].noise, RECIPES["stripes"].scale(glyphs), tested, ~tested, 1000)


def ripple(data: Path) -> Stacks:
    frames = tifffile.imread(data / "noise/pmt_ripple/ripple_512_ch1.tif")
    quarters = np.concatenate([squares(frame, 256) for frame in frames[:-12]])
    train, truth = cells(data, 0.4)
    return frames[-12:], train + quarters[: len(train)], truth + quarters[40:][: len(truth)], truth


def shot(data: Path) -> Stacks:
    rng = np.random.default_rng(SEED)
    offsets = rng.normal(100, 3, 256)
    train, truth = cells(data, 0.25)
    stacks = []
    for photons in (np.zeros((32, 256, 256)), train, truth):
        row_noise = rng.normal(0, 6, (len(photons), 256, 1))
        counts = 2 * rng.poisson(photons) + rng.normal(offsets + row_noise, 2)
        stacks.append(np.rint(counts).astype(np.uint16))
    return stacks[0], stacks[1], stacks[2], 2 * truth


def photos(data: Path) -> Stacks:
    """Faint noise on sharp pictures with many horizontal edges."""

    def banding(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.normal(0, 6, (*shape[:-1], 1)) + rng.normal(0, 6, shape)

    pictures = [
        imagecodecs.imread(path).mean(axis=2) for path in sorted((data / "clean/kodak").glob("*.png"))
    ]
    clean = np.concatenate([squares(picture, 256) for picture in pictures])
    tested = np.arange(len(clean)) // 6 % 6 == 2
    return corrupt(banding, clean, tested, ~tested, 24)


def mri(data: Path) -> Stacks:
    """Noise that is far from Gaussian: an oblique hum of random phase and strength, and heavy tails."""

    def hum(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        rows, columns = np.indices(shape[-2:])
        phase, strength = rng.random((2, shape[0], 1, 1))
        wave = np.sin(2 * np.pi * (rows / 13 + columns / 29 + phase))
        return (20 + 40 * strength) * wave + 10 * rng.standard_t(3, shape)

    brain = tifffile.imread(data / "clean/mri/icbm152_t1.tif")[30:140].astype(np.float64)
    gap = np.abs(np.arange(len(brain)) % 36 - 18)
    return corrupt(hum, brain * (255 / brain.max()), gap < 2, gap > 4, 32)


SETS: dict[str, Callable[[Path], Stacks]] = {
    "scmos": scmos,
    "ct": ct,
    "kmnist": kmnist,
    "ripple": ripple,
    "shot": shot,
    "photos": photos,
    "mri": mri,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", type=Path)
    parser.add_argument("names", nargs="*", default=list(SETS))
    arguments = parser.parse_args()
    for name in arguments.names:
        (arguments.sets / name).mkdir(parents=True, exist_ok=True)
        for file, stack in zip(FILES, SETS[name](arguments.data), strict=True):
            values = stack.astype(np.float32) if stack.dtype.kind == "f" else stack
            tifffile.imwrite(
                arguments.sets / name / f"{file}.tif", values, ome=True, metadata={"axes": "TYX"}
            )


if __name__ == "__main__":
    main()
