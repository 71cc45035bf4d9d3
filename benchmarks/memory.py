"""Peak memory of `structnoise denoise` for stacks of given sizes and for one large plane.

    python benchmarks/memory.py --stacks 1 10 --plane 16384 [--folder SCRATCH] [-- FLAGS OF DENOISE]

Prints one JSON object a line. The scratch folder needs twice the largest input. Linux and macOS.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIDE = 1024
COMMAND = [sys.executable, "-c", "from structnoise_infer.cli import main; main()", "denoise"]


def write_scan(path: Path, shape: tuple[int, int, int]) -> None:
    """An uncompressed float64 TIFF that repeats one made-up frame."""
    import numpy as np
    import tifffile

    from structnoise_infer.synthetic import scmos_noise, tissue

    rng = np.random.default_rng(0)
    frame = tissue(rng, (SIDE, SIDE)) + scmos_noise(rng, (SIDE, SIDE))
    _, height, width = shape
    band = np.tile(frame, math.ceil(width / SIDE))[:, :width]
    pixels = tifffile.memmap(path, shape=shape, dtype=np.float64, photometric="minisblack", bigtiff=True)
    for plane in pixels:
        for top in range(0, height, SIDE):
            plane[top : top + SIDE] = band[: height - top]
    pixels.flush()


def measure(shape: tuple[int, int, int], folder: Path | None, flags: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        scan = Path(scratch) / "scan.tif"
        # A child's peak starts from its parent's, so this process must stay small.
        writer = multiprocessing.Process(target=write_scan, args=(scan, shape))
        writer.start()
        writer.join()
        start = time.perf_counter()
        # The repeated frame has seams, which the fit check may notice.
        process = subprocess.Popen([*COMMAND, str(scan), "--model", "scmos", "--allow-mismatch", *flags])
        _, status, usage = os.wait4(process.pid, 0)
        if writer.exitcode or status:
            sys.exit(f"the run on {shape} failed")
        return {
            "shape": shape,
            "input_gb": round(scan.stat().st_size / 1e9, 3),
            "peak_rss_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
            "seconds": round(time.perf_counter() - start, 1),
            "flags": flags,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--stacks", type=float, nargs="*", default=[1, 10], metavar="GB", help="of 1024² planes"
    )
    parser.add_argument("--plane", type=int, default=16384, metavar="SIDE", help="0 leaves it out")
    parser.add_argument("--folder", type=Path, help="where inputs and results are put for a while")
    parser.add_argument("flags", nargs="*", default=["--fast", "--device", "cpu"], help="after --")
    arguments = parser.parse_args()
    shapes = [(math.ceil(gigabytes * 1e9 / (8 * SIDE**2)), SIDE, SIDE) for gigabytes in arguments.stacks]
    if arguments.plane:
        shapes.append((1, arguments.plane, arguments.plane))
    for shape in shapes:
        print(json.dumps(measure(shape, arguments.folder, arguments.flags)), flush=True)


if __name__ == "__main__":
    main()
