"""Figure 3 of the paper: HDN and HDN 3-6 with a Gaussian noise model, and HDN with the autoregressive one.

    python benchmarks/figure3.py SETS/scmos SETS/ct SETS/kmnist --out RUNS --minutes 2

It prints each method's PSNR, and draws RUNS/figure3-SET.png.
"""

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from quality import denoised, parser, print_table, trained

from structnoise_infer import Settings
from structnoise_train.config import configure
from structnoise_train.evaluate import score

METHODS = {
    "HDN": ("hdn", "gaussian"),
    "HDN 3-6": ("hdn3-6", "gaussian"),
    "HDN, autoregressive": ("hdn", "autoregressive"),
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--preset", default="compact")
    arguments = options.parse_args()
    rows = []
    for folder in arguments.sets:
        noisy, truth = (
            tifffile.imread(folder / f"{name}.tif").astype(np.float64) for name in ("test", "truth")
        )
        panels = {"noisy": noisy}
        for title, (method, noise) in METHODS.items():
            config = configure(arguments.preset, noise=noise, method=method)
            model = trained(
                folder, arguments.out / f"{folder.name}-{method}-{noise}", arguments.minutes, config
            )
            panels[title] = denoised(folder, model, Settings()).mean.astype(np.float64)
        psnr = {title: f"{score(stack, None, truth).psnr:.1f}" for title, stack in panels.items()}
        rows.append([folder.name, *psnr.values()])

        figure, axes = plt.subplots(1, len(panels) + 1, figsize=(11, 2.9), layout="constrained")
        for axis, (title, stack) in zip(axes, (panels | {"truth": truth}).items(), strict=True):
            axis.imshow(stack[0], cmap="gray", vmin=truth[0].min(), vmax=truth[0].max())
            axis.set_title(f"{title}\n{psnr[title]} dB" if title in psnr else title, fontsize=10)
            axis.set_axis_off()
        figure.savefig(arguments.out / f"figure3-{folder.name}.png", dpi=90)
    print_table(["set", "noisy", *METHODS], rows)


if __name__ == "__main__":
    main()
