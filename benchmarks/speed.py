"""Time the commands and the Python API, with the scmos model unless a case names another, on made-up scans.

    python benchmarks/speed.py [--device cpu] [--only WORD ...]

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
from calls import CALLS, prepare, save
from quality import print_table
from readers import PICTURES, SINOGRAMS, STACKS

from structnoise_infer.synthetic import scmos_noise, tissue

# (files, planes, side, command or one of CALLS)
CASES = [
    (1, 1, 1024, "denoise --samples 100"),
    (1, 1, 1024, "denoise --samples 400"),
    (1, 1, 2048, "denoise --samples 100"),
    (1, 1, 4096, "denoise --samples 100"),
    (1, 16, 1024, "denoise --fast"),
    (1, 4, 2048, "denoise --fast"),
    (1, 1, 4096, "denoise --fast"),
    (1, 1, 8192, "denoise --fast"),
    (1, 1, 1024, "denoise --samples 100 --model general"),
    (1, 8, 1024, "denoise --fast --model general"),
    (1, 2, 2048, "denoise --fast --model general"),
    (1, 1, 4096, "denoise --fast --model general"),
    (1, 1000, 128, "denoise --samples 100"),
    (1000, 1, 128, "denoise --samples 100"),
    (1, 1000, 128, "denoise --fast"),
    (1000, 1, 128, "denoise --fast"),
    (1, 64, 128, "check"),
    (1, 16, 1024, "check"),
    (1, 16, 1024, "denoise(array, fast)"),
    (200, 1, 128, "denoise(array, fast)"),
    (200, 1, 128, "watch(fast)"),
    (8, 2, 1024, "watch(fast)"),
    *((1, 8, 2048, f"open_images({kind})") for kind in (*STACKS, "OME-Zarr")),
    *(
        (1, 4000, 64, f"open_images({kind})")
        for kind in ("TIFF", "LZW TIFF", "OME-Zarr", "gzip HDF5", "TIFF slices")
    ),
    *((8, 1, 2048, f"open_images({kind})") for kind in PICTURES),
    *((1, 256, 1024, f"open_images({kind})") for kind in SINOGRAMS),
    (1, 16, 1024, "simulate(scmos)"),
    (1, 4, 256, "simulate(ct)"),
    (1, 1, 128, "draw_noise()"),
    (1, 1, 256, "draw_noise()"),
]


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run(["structnoise", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def case_seconds(files: int, planes: int, side: int, command: str, device: str) -> float:
    rng = np.random.default_rng(0)
    clean = 0 if command == "check" else np.tile(tissue(rng, (512, 512)), (16, 16))[:side, :side]
    scans = [clean + scmos_noise(rng, (planes, side, side)) for _ in range(files)]
    with tempfile.TemporaryDirectory() as folder:
        if command in CALLS:
            return timeit.timeit(prepare(command, Path(folder), scans, device), number=1)
        save(Path(folder), scans)
        on_device = [] if command == "check" else ["--device", device, "--context", "0"]
        name, *options = command.split()
        return seconds(name, folder, "--model", "scmos", *on_device, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="WORD", help="the cases whose row holds one"
    )
    arguments = parser.parse_args()
    matrix = np.ones((2048, 2048), np.float32) / 3
    tflops = 2 * 2048**3 / 1e12 / np.median(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=9))
    start_up = min(case_seconds(1, 1, 128, "denoise --fast", arguments.device) for _ in range(3))
    print(f"matrix product: {tflops:.3f} TFLOP/s; --help: {min(seconds('--help') for _ in range(3)):.2f} s")
    print(f"start-up to the result of a 128×128 scan: {start_up:.2f} s, left out of a megapixel's figures\n")
    rows = []
    for files, planes, side, command in CASES:
        row = [f"{files} × ({planes}, {side}, {side})", f"`{command}`"]
        if any(word in " ".join(row) for word in arguments.only):
            total = case_seconds(files, planes, side, command, arguments.device)
            each = (total - start_up * (command not in CALLS)) / (files * planes * side**2 / 1e6)
            rows.append([*row, *(f"{value:.3g}" for value in (total, each, each * tflops))])
    print_table(["files × shape", "command", "seconds", "seconds a megapixel", "cost"], rows)


if __name__ == "__main__":
    main()
