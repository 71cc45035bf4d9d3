"""Train the general model on the public images, and score it on sets that it never saw.

    python benchmarks/general.py DATA --out models/general --minutes 240 --score SETS/scmos SETS/ct

With --minutes 0 it only scores. The same command resumes a run that was stopped.
"""

import argparse
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from quality import COLUMNS, print_table, row

from structnoise_infer import Settings, denoise, load_model
from structnoise_infer.engine.model import Model
from structnoise_train.evaluate import score
from structnoise_train.general.training import train_general


def set_rows(model: Model, folder: Path) -> list[list[str]]:
    test, truth, darks = (
        tifffile.imread(folder / f"{name}.tif") for name in ("test", "truth", "calibration")
    )
    rows = []
    for name, calibration in (("none", None), ("darks", darks)):
        result = denoise(test, model=model, calibration=calibration, allow_mismatch=True)
        # Without darks the detector's offset stays in, and the truth has none.
        mean = result.mean + result.offsets[0] - darks.mean(dtype=np.float64)
        rows.append([folder.name, name, *row(score(mean, result.variance, truth)), result.verdict.status])
    return rows


def clean_row(model: Model, data: Path) -> list[str]:
    """The lowest PSNR that each kind of clean picture comes back with."""
    kinds = [
        [imagecodecs.imread(data / f"clean/kodak/{number:02}.png").mean(axis=2) for number in (3, 9, 15, 21)],
        [tifffile.imread(data / f"clean/plant/{name}.tif") for name in ("e4a1", "m02g_crop", "appleCells")],
        [tifffile.imread(data / "clean/cells/fly_01_POS218_F.tif")],
        [tifffile.imread(data / "clean/ct_cranium/cranium_hu.tif")[16:96:32]],
    ]
    found = [
        [
            score(
                denoise(one, model=model, settings=Settings(fast=True), axes="ZYX"[-one.ndim :]).mean,
                None,
                one,
            )
            for one in kind
        ]
        for kind in kinds
    ]
    return [f"{min(scores.psnr for scores in kind):.1f}" for kind in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=240)
    parser.add_argument("--score", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    if arguments.minutes:
        train_general(arguments.data / "clean", out=arguments.out, minutes=arguments.minutes)
    model = load_model(arguments.out)
    rows = [one for folder in arguments.score for one in set_rows(model, folder)]
    print_table(["set", "calibration", *COLUMNS, "fit check"], rows)
    print_table(["photographs", "plant sections", "cells", "CT"], [clean_row(model, arguments.data)])


if __name__ == "__main__":
    main()
