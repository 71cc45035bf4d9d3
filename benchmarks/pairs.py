"""Train on noisy and on clean targets for the same time, under each kind of noise, and print the PSNR.

    python benchmarks/pairs.py DATA --out RUNS --minutes 2 [--only text impulse acsn]

The photographs are in grey: 18 to train on and 6 to test. k-space uses slices of the MRI volume, and hdr is
scored after tone mapping. acsn trains on ten real repeats, and scores each of them against the mean of the
other ten. A model that is already in RUNS is scored without training it again.
"""

import argparse
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from quality import print_table
from real import best_blur

from structnoise_infer import denoise
from structnoise_infer.arrays import Array
from structnoise_train.evaluate import score
from structnoise_train.simulate import simulate
from structnoise_train.training import train_pairs

LOSSES = {"text": "l1", "impulse": "l0", "hdr": "hdr"}
KINDS = ("gaussian", "brown", "poisson", "bernoulli", "text", "impulse", "hdr", "kspace", "acsn")


def clean_images(data: Path, kind: str) -> tuple[Array, Array]:
    """To train on, and to test."""
    if kind == "kspace":
        brain = tifffile.imread(data / "clean/mri/icbm152_t1.tif")[30:140, 4:228, 2:194]
        gap = np.abs(np.arange(len(brain)) % 36 - 18)
        return brain[gap > 4], brain[gap < 2]
    photos = [imagecodecs.imread(path).mean(axis=2) for path in sorted((data / "clean/kodak").glob("*.png"))]
    stack = np.array([photo if len(photo) == 512 else photo.T for photo in photos], np.float32)
    tested = np.arange(len(stack)) % 4 == 2
    return stack[~tested], stack[tested]


def saved(frames: Array, path: Path) -> Path:
    tifffile.imwrite(path, frames, ome=True, metadata={"axes": "TYX"})
    return path


def trained(model: Path, *files: Path, **options: Any) -> Path:
    return model if model.exists() else train_pairs(*files, out=model, fallback=False, **options).model


def simulated_row(data: Path, kind: str, out: Path, minutes: float) -> list[str]:
    train, test = out / f"{kind}-train", out / f"{kind}-test"
    for seed, (folder, frames) in enumerate(zip((train, test), clean_images(data, kind), strict=True)):
        if not folder.exists():
            simulate([saved(frames, out / "clean.tif")], kind, folder, seed=seed, calibration_frames=1)
    noisy, truth = (tifffile.imread(test / f"{name}.tif") for name in ("noisy", "truth"))

    def psnr(found: Array) -> str:
        seen = [np.maximum(one, 0) for one in (found, truth)]
        first, second = ((one / (1 + one)) ** (1 / 2.2) for one in seen) if kind == "hdr" else (found, truth)
        return f"{score(first, None, second).psnr:.2f}"

    def run(targets: str, loss: str) -> str:
        mask = train / "mask.tif" if kind == "bernoulli" and targets == "second" else ()
        options = {"loss": loss, "mask": mask, "kspace": kind == "kspace", "minutes": minutes}
        model = trained(
            out / f"{kind}-{targets}-{loss}", train / "noisy.tif", train / f"{targets}.tif", **options
        )
        result = denoise(noisy, model=model, axes="TYX", allow_mismatch=True)
        return psnr(result.mean) + ("" if result.verdict.status == "passed" else " (fit check failed)")

    loss = LOSSES.get(kind, "l2")
    clean = run("truth", "hdr" if kind == "hdr" else "l2")
    return [kind, loss, psnr(noisy), clean, run("second", loss), "" if loss == "l2" else run("second", "l2")]


def acsn(data: Path, out: Path, minutes: float) -> None:
    seen, held = np.split(tifffile.imread(data / "noise/acsn_scmos/TIRF_200Hz.tif"), 2)
    model = trained(out / "acsn-pairs", saved(seen, out / "acsn.tif"), minutes=minutes)
    reference, raw = held.mean(axis=0), seen.astype(np.float64)
    sigma, blurred = best_blur(raw, reference)
    estimates = {"raw": raw, f"best blur ({sigma:.1f})": blurred, "denoised": denoise(seen, model=model).mean}
    distances = [f"{np.sqrt(np.mean((one - reference) ** 2)):.3f}" for one in estimates.values()]
    print_table(["acsn", *estimates], [["rms from the held-out mean", *distances]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=2, help="for each model")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    data, out, minutes = arguments.data, arguments.out, arguments.minutes
    out.mkdir(parents=True, exist_ok=True)
    rows = [simulated_row(data, kind, out, minutes) for kind in arguments.only if kind != "acsn"]
    print_table(["noise", "loss", "input", "clean targets", "noisy targets", "noisy targets, l2"], rows)
    if "acsn" in arguments.only:
        acsn(data, out, minutes)


if __name__ == "__main__":
    main()
