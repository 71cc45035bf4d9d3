"""Score a general model on sets that it never saw, and draw what it makes of real images.

    python benchmarks/general.py SETS/scmos SETS/ct [--model general] [--real DATA --out real.jpg]

A region's two figures are its variance ratio and its coverage, from 40 samples.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from quality import print_table

from structnoise_infer import Settings, denoise, load_model
from structnoise_infer.engine.model import Model
from structnoise_infer.settings import Stripes
from structnoise_train.evaluate import score
from structnoise_train.regions import score_regions

BOXES = ((3, 3), (8, 8), (32, 32), (64, 64), (32, 1), (1, 32))
SIDE = 320
REAL: dict[str, Stripes] = {
    "sem_curtain_particles": "columns",
    "lightsheet_brain": "auto",
    "sinogram_neutron": "auto",
    "afm_btfo": "auto",
    "stem_lattice": "auto",
}


def set_row(model: Model, folder: Path) -> list[str]:
    test, truth, darks = (
        tifffile.imread(folder / f"{name}.tif") for name in ("test", "truth", "calibration")
    )
    result = denoise(test, model=model, settings=Settings(samples=40, save_samples=40))
    assert result.samples is not None
    # Without darks the detector's offset stays in, and the truth has none.
    offset = darks.mean(dtype=np.float64)
    scores = score(result.mean - offset, result.variance, truth)
    calibrated = denoise(test, model=model, calibration=darks, settings=Settings(fast=True)).mean
    row = [folder.name, f"{scores.psnr:.2f}", f"{score(calibrated, None, truth).psnr:.2f}"]
    row.append(f"{scores.variance_ratio:.2f}, {scores.coverage90:.2f}")
    regions = score_regions(zip(result.mean - offset - truth, result.samples.swapaxes(0, 1), strict=True))
    cells = {(one.rows, one.columns): f"{one.variance_ratio:.2f}, {one.coverage90:.2f}" for one in regions}
    return row + [cells.get(box, "") for box in BOXES]


def draw_real(model: Model, data: Path, out: Path) -> None:
    figure, grid = plt.subplots(3, len(REAL), figsize=(3 * len(REAL), 9.3), layout="constrained")
    for axes, (name, stripes) in zip(grid.T, REAL.items(), strict=True):
        scan = tifffile.imread(data / f"real/{name}.tif")
        mean = denoise(scan, model=model, settings=Settings(fast=True, stripes=stripes)).mean
        middle = tuple(slice(max(0, (length - SIDE) // 2), (length + SIDE) // 2) for length in scan.shape)
        scan, mean = scan[middle], mean[middle]
        grey, reach = np.percentile(mean, [0.5, 97]), 3 * np.std(scan - mean)
        for axis, picture, span in zip(
            axes, (scan, mean, scan - mean), (grey, grey, (-reach, reach)), strict=True
        ):
            axis.imshow(picture, cmap="gray", vmin=span[0], vmax=span[1], interpolation="nearest")
            axis.set(xticks=[], yticks=[])
        axes[0].set_title(name.replace("_", " ") + ("" if stripes == "auto" else f"\n--stripes {stripes}"))
    for axis, title in zip(grid[:, 0], ("input", "result", "removed, enlarged"), strict=True):
        axis.set_ylabel(title, size="large")
    figure.savefig(out, dpi=110, pil_kwargs={"quality": 88})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--model", default="general")
    parser.add_argument("--real", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, default=Path("real.jpg"))
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    heads = ["set", "PSNR", "with darks", "pixels", *(f"{rows}×{columns}" for rows, columns in BOXES)]
    print_table(heads, [set_row(model, folder) for folder in arguments.sets])
    if arguments.real:
        draw_real(model, arguments.real, arguments.out)


if __name__ == "__main__":
    main()
