"""Compare the default model with stripe filters, on public pictures under known noise.

    pip install algotom pyvsnr
    python benchmarks/peers.py DATA

Each peer is told the stripes' direction, and gets its best setting and its best Gaussian blur for each
case, both chosen with the truth. structnoise has its defaults, and `--stripes` for curtains and shadows.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from algotom.prep import removal
from pyvsnr import vsnr2d
from quality import print_table
from scipy.ndimage import gaussian_filter, rotate

from structnoise_infer import Settings, denoise, load_model
from structnoise_infer.arrays import Array
from structnoise_infer.settings import Stripes

SIDE = 256
BLURS = (0, 0.4, 0.5, 0.6, 0.8, 1, 1.3, 1.6, 2, 3)
Filter = Callable[[Array], Array]


@dataclass(frozen=True)
class Case:
    """The stripes run down the columns."""

    name: str
    truth: Array
    striped: Array
    grain: Array
    stripes: Stripes = "auto"


def cases(data: Path) -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def picture(name: str) -> Array:
        part = tifffile.imread(data / "clean" / name)[100 : 100 + SIDE, 100 : 100 + SIDE].astype(float)
        return 200 + 800 * (part - part.min()) / np.ptp(part)

    def white(sd: float | Array) -> Array:
        return sd * rng.normal(size=(SIDE, SIDE))

    def streaks(*sd: float) -> Array:
        found = gaussian_filter(white(1), sd)
        return found / found.std()

    walls, cells = picture("plant/m02g_crop.tif"), picture("cells/fly_01_POS218_F.tif")
    yield Case("column offsets", cells, cells + 30 * rng.normal(size=SIDE), white(15))
    blocks = np.repeat(rng.normal(size=(SIDE // 64, SIDE)), 64, 0)
    yield Case("offsets for 64 rows", walls, walls + 60 * blocks, white(20))

    head = np.maximum(tifffile.imread(data / "clean/ct_cranium/cranium_hu.tif")[48] + 1000.0, 0)
    paths = np.array([rotate(head, angle, reshape=False, order=1).sum(0) for angle in np.arange(SIDE) * 0.7])
    sinogram, gains = 2e4 * np.exp(-1.5 * paths / paths.max()), rng.normal(1, 0.02, SIDE)
    gains[[70, 181]] = 0.5, 1.3
    yield Case("a sinogram's rings", sinogram, sinogram * gains, white(np.sqrt(sinogram * gains)))

    yield Case("curtains", walls, walls + 50 * streaks(50, 1), white(12), "columns")
    shadowed = cells * np.exp(0.15 * streaks(80, 1.5))
    yield Case("shadows", cells, shadowed, white(np.sqrt(shadowed)), "columns")


def vsnr(image: Array, level: float, sigma: tuple[float, float]) -> Array:
    low, span = image.min(), np.ptp(image)
    filters = [{"name": "Gabor", "noise_level": level, "sigma": sigma, "theta": 90}]
    return low + span * vsnr2d((image - low) / span, filters, maxit=30, algo="numpy", norm=False)


PEERS: dict[str, list[Filter]] = {
    "wavelet-FFT": [
        partial(removal.remove_stripe_based_wavelet_fft, level=level, size=size)
        for level, size in product((1, 2, 3, 4, 5), (1, 2, 4, 8))
    ],
    "VSNR": [
        partial(vsnr, level=level, sigma=sigma)
        for level, sigma in product(
            (0.1, 0.3, 1, 3, 10, 30, 100), ((1000, 0.1), (100, 0.5), (30, 0.5), (50, 1.5))
        )
    ],
    "algotom": [
        *(partial(removal.remove_all_stripe, la_size=2 * n + 9, sm_size=n) for n in (3, 5, 11, 21)),
        *(partial(removal.remove_stripe_based_sorting, size=n) for n in (3, 5, 11, 21)),
        *(
            partial(removal.remove_stripe_based_filtering, sigma=s, size=n)
            for s, n in product((1, 3, 8), (5, 11, 21))
        ),
        *(
            partial(removal.remove_stripe_based_normalization, sigma=s, num_chunk=n, sort=False)
            for s, n in product((2, 5, 15), (1, 4))
        ),
    ],
}


def share(result: Array, case: Case) -> float:
    """The rms error over the input's."""
    return float(
        np.sqrt(np.mean((result - case.truth) ** 2) / np.mean((case.striped + case.grain - case.truth) ** 2))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    model, rows = load_model("general"), []
    for case in cases(parser.parse_args().data):
        noisy, row = (case.striped + case.grain).astype(np.float32), [case.name]
        for filters in PEERS.values():
            results = [one(noisy.copy()) for one in filters]
            alone = min(share(one, case) for one in results)
            blurred = min(share(gaussian_filter(one, sd), case) for one, sd in product(results, BLURS))
            row.append(f"{alone:.2f}, {blurred:.2f}")
        settings = (Settings(fast=True, stripes=case.stripes, keep_grain=keep) for keep in (True, False))
        ours = (denoise(noisy, model=model, settings=one).mean for one in settings)
        rows.append([*row, ", ".join(f"{share(one, case):.2f}" for one in ours)])
    print_table(["stripes alone, then grain too", *PEERS, "structnoise"], rows)


if __name__ == "__main__":
    main()
