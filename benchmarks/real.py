"""Train on real recordings that have no dark frames, and draw the results.

    python benchmarks/real.py DATA --out RUNS --minutes 10 [--only thermal|acsn]

thermal: two clips, with no calibration at all and no truth. It draws RUNS/thermal.png.
acsn: ten of 20 repeats are both the noisy images and the repeats. Each of the other ten is scored against
the mean of the remaining nine, whose own noise is in every figure. It draws RUNS/acsn.png.

The built-in general model, which has seen none of them, is shown beside each.

A model that is already in RUNS is used without training it again.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from quality import print_table
from scipy.ndimage import gaussian_filter

from structnoise_infer import denoise
from structnoise_infer.arrays import Array
from structnoise_train.training import Observer, train

CLIPS = ("ground", "hedgehog")
BLURS = np.arange(0.4, 3, 0.1)


def trained(frames: Array, model: Path, minutes: float, repeats: bool) -> Path:
    if not model.exists():
        file = model.with_suffix(".tif")
        tifffile.imwrite(file, frames, ome=True, metadata={"axes": "TYX"})
        train(
            file, repeats=file if repeats else (), out=model, minutes=minutes, observer=Observer(note=print)
        )
    return model


def best_blur(frames: Array, reference: Array) -> tuple[float, Array]:
    blurred = {float(sigma): gaussian_filter(frames, (0, sigma, sigma)) for sigma in BLURS}
    return min(blurred.items(), key=lambda item: np.mean((item[1] - reference) ** 2))


def draw(rows: list[dict[str, Array]], path: Path) -> None:
    """The last picture of a row is an sd. The others share the grey scale of the one before it."""
    height, width = next(iter(rows[0].values())).shape
    size = (3.2 * len(rows[0]) + 0.6, (3.2 * height / width + 0.4) * len(rows))
    figure, grid = plt.subplots(len(rows), len(rows[0]), figsize=size, layout="constrained", squeeze=False)
    for axes, row in zip(grid, rows, strict=True):
        *pictures, sd = row.values()
        low, high = np.percentile(pictures[-1], [0.5, 99.5])
        for axis, picture in zip(axes, pictures, strict=False):
            axis.imshow(picture, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
        figure.colorbar(axes[-1].imshow(sd, cmap="magma", vmin=0, vmax=np.percentile(sd, 99.9)), shrink=0.8)
        for axis, title in zip(axes, row, strict=True):
            axis.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


def thermal(data: Path, out: Path, minutes: float) -> None:
    clips = [tifffile.imread(data / f"noise/thermal/{name}.tif") for name in CLIPS]
    # The frames that are shown lie well after those that are trained on.
    model = trained(np.concatenate([clip[:-20] for clip in clips]), out / "thermal", minutes, repeats=False)
    pictures, rows = [], []
    for name, clip in zip(CLIPS, clips, strict=True):
        pictures.append({f"{name}, raw": clip[-1]})
        for title, used in (("general", "general"), ("trained", model)):
            result = denoise(clip[-20:], model=used, allow_mismatch=True)
            sd, removed = np.sqrt(result.variance[-1]), clip[-1] - result.mean[-1]
            pictures[-1][title] = result.mean[-1]
            figures = (removed.std(), removed.mean(axis=0).std(), removed.mean(), np.median(sd))
            rows.append([name, title, *(f"{figure:.2f}" for figure in figures), result.verdict.status])
        pictures[-1]["its sd"] = sd
    draw(pictures, out / "thermal.png")
    print_table(
        ["clip", "model", "sd removed", "of its column means", "mean removed", "median sd", "fit check"], rows
    )


def acsn(data: Path, out: Path, minutes: float) -> None:
    seen, held = np.split(tifffile.imread(data / "noise/acsn_scmos/TIRF_200Hz.tif"), 2)
    result = denoise(held, model=trained(seen, out / "acsn", minutes, repeats=True), allow_mismatch=True)
    raw = held.astype(np.float64)
    others = (raw.sum(axis=0) - raw) / (len(raw) - 1)

    def rms(estimate: Array) -> float:
        return float(np.sqrt(np.mean((estimate - others) ** 2)))

    sigma, blurred = best_blur(raw, others)
    estimates = {"raw": raw, f"best Gaussian blur ({sigma:.1f} pixels)": blurred}
    estimates |= {"general": denoise(held, model="general").mean, "trained": result.mean}
    # A raw frame's squared distance holds its own variance and a ninth as much of the mean's.
    own = rms(raw) ** 2 / len(raw)
    rows = [
        [name, f"{rms(estimate):.3f}", f"{np.sqrt(rms(estimate) ** 2 - own):.3f}"]
        for name, estimate in estimates.items()
    ]
    print_table(["one frame", "rms from the mean of nine others", "less that mean's own noise"], rows)
    print(f"Predicted rms error: {np.sqrt(result.variance.mean()):.3f}. Fit check: {result.verdict.status}.")
    pictures = {name: estimate[0] for name, estimate in estimates.items()}
    draw(
        [pictures | {"mean of nine others": others[0], "sd of trained": np.sqrt(result.variance[0])}],
        out / "acsn.png",
    )


def main() -> None:
    runs = {"thermal": thermal, "acsn": acsn}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10, help="for each of the two models")
    parser.add_argument("--only", choices=runs)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in [arguments.only] if arguments.only else runs:
        runs[name](arguments.data, arguments.out, arguments.minutes)


if __name__ == "__main__":
    main()
