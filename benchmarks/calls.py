"""What `speed.py` times through the Python API. Each call prepares its input, and returns the timed work."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from readers import READERS, read_all

from structnoise_infer import Settings, denoise, denoise_file, load_model, watch
from structnoise_infer.arrays import Float32
from structnoise_infer.engine.model import Model
from structnoise_infer.images import Request

Work = Callable[[], object]
FAST = Settings(fast=True)


def save(folder: Path, scans: list[Float32], **options: str) -> list[Path]:
    paths = [folder / f"{number}.tif" for number in range(len(scans))]
    for path, scan in zip(paths, scans, strict=True):
        tifffile.imwrite(path, scan, photometric="minisblack", **options)
    return paths


def in_memory(folder: Path, scans: list[Float32], model: Model) -> Work:
    return lambda: [denoise(scan, model=model, settings=FAST) for scan in scans]


def watching(folder: Path, scans: list[Float32], model: Model) -> Work:
    waiting, stop = set(save(folder, scans)), threading.Event()

    def note(outcome) -> None:
        assert outcome.status == "written", outcome.error
        waiting.remove(outcome.input)
        if not waiting:
            stop.set()

    options = {"model": model, "settings": FAST, "allow_mismatch": True}
    return partial(watch, folder, on_outcome=note, settle=0, interval=0.01, stop=stop, **options)


def reading(kind: str, folder: Path, scans: list[Float32], model: Model) -> Work:
    if kind == "OME-Zarr":
        results = [denoise_file(path, model=model, settings=FAST)[0].output for path in save(folder, scans)]
        return partial(read_all, [Request(path) for path in results])
    counts = [np.uint16(np.clip(1000 + 50 * scan, 0, None)) for scan in scans]
    return partial(read_all, [READERS[kind](folder / str(n), stack) for n, stack in enumerate(counts)])


def simulating(recipe: str, folder: Path, scans: list[Float32], model: Model) -> Work:
    from structnoise_train.simulate import simulate

    return partial(simulate, save(folder, scans), recipe, folder / "simulated", calibration_frames=1)


def drawing(folder: Path, scans: list[Float32], model: Model) -> Work:
    from structnoise_infer.synthetic import scmos_noise
    from structnoise_train.training import draw_noise, train_noise

    darks = save(folder, [scmos_noise(np.random.default_rng(0), (16, 128, 128))])
    train_noise(darks, out=folder / "noise.pt", minutes=0.05, device="cpu")
    return partial(draw_noise, folder / "noise.pt", scans[0].shape)


CALLS: dict[str, Callable[[Path, list[Float32], Model], Work]] = {
    "denoise(array, fast)": in_memory,
    "watch(fast)": watching,
    **{f"open_images({kind})": partial(reading, kind) for kind in (*READERS, "OME-Zarr")},
    **{f"simulate({recipe})": partial(simulating, recipe) for recipe in ("scmos", "ct")},
    "draw_noise()": drawing,
}


def prepare(name: str, folder: Path, scans: list[Float32], device: str) -> Work:
    return CALLS[name](folder, scans, load_model("scmos", device=device))
