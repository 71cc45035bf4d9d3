"""Score neighbouring planes on real sCMOS repeats, and draw the picture of docs/movies.md.

    python benchmarks/movies.py DATA --out docs/pictures/movie.png

Ten of the 20 frames are denoised. The mean of the other ten is the reference, and its own noise is
subtracted from each error.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from quality import print_table
from real import best_blur
from scipy.ndimage import uniform_filter

from structnoise_infer import Settings, denoise, load_model, measure
from structnoise_infer.arrays import Array
from structnoise_infer.engine.model import Model

SHOWN, CROP, REGION = 5, 128, 5


def moving_mean(frames: Array, each_side: int) -> Array:
    return np.array([frames[max(0, n - each_side) : n + each_side + 1].mean(0) for n in range(len(frames))])


def draw(model: Model, frames: Array, pictures: dict[str, Array], reference: Array, path: Path) -> None:
    """The crop with the most contrast, and the trace of a small square on its brightest structure."""
    contrast = uniform_filter(np.abs(reference - uniform_filter(reference, 15)), CROP)
    inner = contrast[CROP // 2 : -CROP // 2, CROP // 2 : -CROP // 2]
    crop = tuple(slice(at, at + CROP) for at in np.unravel_index(inner.argmax(), inner.shape))
    brightness = uniform_filter(reference[crop], REGION)[16:-16, 16:-16]
    top, left = np.add(np.unravel_index(brightness.argmax(), brightness.shape), 16 - REGION // 2)
    labels = np.zeros(reference.shape, np.uint8)
    labels[crop][top : top + REGION, left : left + REGION] = 1
    rows = measure(
        frames, labels, model=model, axes="TYX", settings=Settings(samples=30), allow_mismatch=True
    )

    layout = [list(pictures), ["trace"] * len(pictures)]
    figure, axes = plt.subplot_mosaic(layout, figsize=(9, 5.2), height_ratios=[3, 2], layout="constrained")
    low, high = np.percentile(reference[crop], [0.5, 99.8])
    for title, picture in pictures.items():
        axes[title].imshow(picture[crop], cmap="gray", vmin=low, vmax=high, interpolation="nearest")
        axes[title].add_patch(plt.Rectangle((left - 0.5, top - 0.5), REGION, REGION, fill=False, color="C1"))
        axes[title].set(title=title, xticks=[], yticks=[])
    trace, time = axes["trace"], np.arange(len(frames))
    trace.plot(time, frames[:, labels == 1].mean(1), "o", color="gray", label="raw")
    trace.plot(time, [row.mean for row in rows], color="C1", label="with neighbours")
    band = [row.low for row in rows], [row.high for row in rows]
    trace.fill_between(time, *band, color="C1", alpha=0.25, linewidth=0, label="90% interval")
    trace.axhline(reference[labels == 1].mean(), color="black", linestyle=":", label="ten other frames")
    trace.set(xlabel="frame", ylabel="mean of the square, counts")
    trace.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    model = load_model("general")
    frames, others = np.split(
        tifffile.imread(arguments.data / "noise/acsn_scmos/TIRF_200Hz.tif").astype(float), 2
    )
    reference, own_noise = others.mean(0), others.var(0, ddof=1).mean() / len(others)

    def row(name: str, estimate: Array, variance: Array | None = None) -> list[str]:
        error = np.square(estimate - reference).mean() - own_noise
        return [name, f"{error**0.5:.2f}", "" if variance is None else f"{variance.mean() / error:.2f}"]

    rows, pictures = [row("raw", frames)], {"raw": frames[SHOWN]}
    for name, each_side in (("moving mean of 3", 1), ("moving mean of 9", 4), ("mean of all 10", 9)):
        rows.append(row(f"{name}, best blur", best_blur(moving_mean(frames, each_side), reference)[1]))
    for title, context in (("plane by plane", 0), ("with neighbours", None)):
        settings = Settings(fast=True, context=context)
        found = denoise(frames, model=model, axes="TYX", settings=settings, allow_mismatch=True)
        rows.append(row(title, found.mean, found.variance))
        pictures[title] = found.mean[SHOWN]
    print_table(["estimate", "error", "variance over squared error"], rows)
    draw(model, frames, pictures, reference, arguments.out)


if __name__ == "__main__":
    main()
