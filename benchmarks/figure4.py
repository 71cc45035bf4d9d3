"""Figure 4 of the paper: the autocorrelation of real noise, and of noise drawn from each kind of model.

    python benchmarks/figure4.py SETS/ripple --out RUNS --minutes 1.5

It draws RUNS/figure4-SET.png, and prints how far each autocorrelation lies from the real one. The real
noise is test.tif minus truth.tif, which neither model has seen.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from quality import parser, print_table

from structnoise_infer.stats.covariance import Covariance
from structnoise_train.config import configure
from structnoise_train.training import draw_noise, train_noise

REACH, SIDE, FRAMES = 24, 128, 6


def main() -> None:
    arguments = parser(__doc__).parse_args()
    rows = []
    for folder in arguments.sets:
        real = tifffile.imread(folder / "test.tif") - tifffile.imread(folder / "truth.tif")
        maps = {"real": Covariance.of(real, REACH).correlation(REACH)}
        for kind, share in (("autoregressive", 1), ("mixture", 0.1)):
            file = arguments.out / f"{folder.name}-{kind}.pt"
            if not file.exists():
                minutes = share * arguments.minutes
                train_noise(
                    folder / "calibration.tif", out=file, minutes=minutes, config=configure(noise=kind)
                )
            started = time.perf_counter()
            frames = [draw_noise(file, (1, SIDE, SIDE), seed=seed)[0] for seed in range(FRAMES)]
            seconds = (time.perf_counter() - started) / FRAMES
            maps[kind] = Covariance.of(frames, REACH).correlation(REACH)
            distance = np.sqrt(np.nanmean((maps[kind] - maps["real"]) ** 2))
            rows.append([folder.name, kind, f"{distance:.3f}", f"{seconds:.1f}"])

        figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained", sharey=True)
        for axis, (title, values) in zip(axes, maps.items(), strict=True):
            shown = axis.imshow(
                values, cmap="RdBu_r", vmin=-0.5, vmax=0.5, extent=(-REACH, REACH, REACH, -REACH)
            )
            axis.set(title="pixel-independent mixture" if title == "mixture" else title, xlabel="lag in x")
        axes[0].set_ylabel("lag in y")
        figure.colorbar(shown, label="autocorrelation")
        figure.savefig(arguments.out / f"figure4-{folder.name}.png", dpi=90)
    print_table(
        ["set", "noise model", "rms distance from the real autocorrelation", f"seconds a {SIDE}² frame"], rows
    )


if __name__ == "__main__":
    main()
