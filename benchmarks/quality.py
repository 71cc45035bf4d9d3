"""Train with the defaults on each set, denoise its test images, and print the scores as a table.

    python benchmarks/quality.py SETS/scmos SETS/ct --out RUNS --minutes 10

A model that is already in RUNS is scored without training it again. So is one that fails the gate.
"""

import argparse
from pathlib import Path

import numpy as np
import tifffile
from msgspec.structs import replace

from structnoise_infer import Denoised, MismatchError, Settings, denoise
from structnoise_train.config import PRESETS, Config
from structnoise_train.evaluate import Scores, score
from structnoise_train.training import train

COLUMNS = ("psnr", "ssim", "slope", "bias", "variance_ratio", "coverage90", "sharpness")


def trained(
    folder: Path,
    model: Path,
    minutes: float,
    config: Config,
    seed: int = 0,
    darks: bool = True,
    start: str | None = None,
) -> Path:
    if not model.exists():
        calibration = folder / "calibration.tif" if darks else ()
        train(
            folder / "train.tif",
            calibration=calibration,
            out=model,
            minutes=minutes,
            config=config,
            seed=seed,
            start=start,
            fallback=False,
        )
    return model


def denoised(folder: Path, model: Path, settings: Settings) -> Denoised:
    return denoise(tifffile.imread(folder / "test.tif"), model=model, settings=settings, allow_mismatch=True)


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("sets", type=Path, nargs="+")
    made.add_argument("--out", type=Path, required=True)
    made.add_argument("--minutes", type=float, default=10)
    return made


def row(scores: Scores) -> list[str]:
    return [f"{getattr(scores, name):.{2 if name == 'psnr' else 3}f}" for name in COLUMNS]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--samples", type=int, nargs="+", default=[100, 0], help="0 is --fast")
    options.add_argument("--steps", type=int, nargs=2, metavar=("NOISE", "LADDER"), help="stop after these")
    options.add_argument("--no-calibration", action="store_true", help="learn the noise from train.tif alone")
    options.add_argument("--from", dest="start", help="begin with this general model")
    arguments = options.parse_args()
    config = PRESETS["compact"]
    if arguments.steps:
        schedules = (config.noise_schedule, config.schedule)
        noise, ladder = (replace(one, max_steps=n) for one, n in zip(schedules, arguments.steps, strict=True))
        config = replace(config, noise_schedule=noise, schedule=ladder)
    rows = []
    for folder in arguments.sets:
        darks = not arguments.no_calibration
        out = arguments.out / (folder.name if darks else f"{folder.name}-no-calibration")
        try:
            model = trained(folder, out, arguments.minutes, config, arguments.seed, darks, arguments.start)
        except MismatchError as error:
            rows.append([folder.name, "", *[""] * len(COLUMNS), f"refused: {error}"])
            continue
        truth = tifffile.imread(folder / "truth.tif").astype(np.float64)
        # The truth lacks the detector's offset, which a model that saw no darks leaves in.
        kept = 0 if darks else tifffile.imread(folder / "calibration.tif").mean(dtype=np.float64)
        for count in arguments.samples:
            result = denoised(folder, model, Settings(samples=count) if count else Settings(fast=True))
            scores = score(result.mean - kept, result.variance, truth)
            rows.append([folder.name, str(count or "fast"), *row(scores), result.verdict.status])
    print_table(["set", "K", *COLUMNS, "fit check"], rows)


if __name__ == "__main__":
    main()
