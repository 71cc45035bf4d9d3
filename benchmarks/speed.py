"""Time `structnoise denoise` from file to Zarr, with the built-in model, on made-up scans.

    python benchmarks/speed.py [--device cpu]

A cost is the TFLOP of float32 matrix product that this machine does in the time of one megapixel. Run it
on a quiet machine.
"""

import argparse
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import tifffile
from quality import print_table

from structnoise_infer.synthetic import scmos_noise, tissue

# (files, planes, side, options)
CASES = [
    (1, 1, 1024, "--samples 100"),
    (1, 1, 1024, "--samples 25"),
    (1, 1, 2048, "--samples 25"),
    (1, 16, 1024, "--fast"),
    (1, 1, 4096, "--fast"),
    (1, 300, 128, "--fast"),
    (300, 1, 128, "--fast"),
]


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run(["structnoise", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def denoise_seconds(files: int, planes: int, side: int, options: str, device: str) -> float:
    rng = np.random.default_rng(0)
    clean = np.tile(tissue(rng, (512, 512)), (8, 8))[:side, :side]
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            scan = clean + scmos_noise(rng, (planes, side, side))
            tifffile.imwrite(Path(folder) / f"{number}.tif", scan, photometric="minisblack")
        return seconds("denoise", folder, "--model", "scmos", "--device", device, *options.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    matrix = np.ones((2048, 2048), np.float32) / 3
    tflops = 2 * 2048**3 / 1e12 / np.median(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=9))
    start_up = min(denoise_seconds(1, 1, 128, "--fast", device) for _ in range(3))
    print(f"matrix product: {tflops:.3f} TFLOP/s; --help: {min(seconds('--help') for _ in range(3)):.2f} s")
    print(f"start-up to the result of a 128×128 scan: {start_up:.2f} s, left out below\n")
    rows = []
    for files, planes, side, options in CASES:
        each = (denoise_seconds(files, planes, side, options, device) - start_up) / (
            files * planes * side**2 / 1e6
        )
        rows.append(
            [f"{files} × ({planes}, {side}, {side})", f"`{options}`", f"{each:.2f}", f"{each * tflops:.3f}"]
        )
    print_table(["files × shape", "options", "seconds a megapixel", "cost"], rows)


if __name__ == "__main__":
    main()
