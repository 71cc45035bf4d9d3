"""A first run that needs no data: make up a striped scan, denoise it, and draw the outcome."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
import zarr

from structnoise_infer import catalog, denoise_file
from structnoise_infer.arrays import Array
from structnoise_infer.publishing import publishing
from structnoise_infer.report.pictures import grey, png
from structnoise_infer.synthetic import scmos_noise, tissue

_SHAPE = (256, 256)
_ZOOM, _MARGIN, _DOT = 2, 12, 3
# The few letters of the labels, as rows of five dots, which saves a dependency on fonts.
_LETTERS = {
    "A": (0b01110, 0b10001, 0b10001, 0b11111, 0b10001, 0b10001, 0b10001),
    "B": (0b11110, 0b10001, 0b10001, 0b11110, 0b10001, 0b10001, 0b11110),
    "C": (0b01110, 0b10001, 0b10000, 0b10000, 0b10000, 0b10001, 0b01110),
    "E": (0b11111, 0b10000, 0b10000, 0b11110, 0b10000, 0b10000, 0b11111),
    "F": (0b11111, 0b10000, 0b10000, 0b11110, 0b10000, 0b10000, 0b10000),
    "I": (0b01110, 0b00100, 0b00100, 0b00100, 0b00100, 0b00100, 0b01110),
    "N": (0b10001, 0b10001, 0b11001, 0b10101, 0b10011, 0b10001, 0b10001),
    "O": (0b01110, 0b10001, 0b10001, 0b10001, 0b10001, 0b10001, 0b01110),
    "R": (0b11110, 0b10001, 0b10001, 0b11110, 0b10100, 0b10010, 0b10001),
    "T": (0b11111, 0b00100, 0b00100, 0b00100, 0b00100, 0b00100, 0b00100),
    "U": (0b10001, 0b10001, 0b10001, 0b10001, 0b10001, 0b10001, 0b01110),
    "Y": (0b10001, 0b10001, 0b01010, 0b00100, 0b00100, 0b00100, 0b00100),
}


@dataclass(frozen=True)
class Demo:
    """The files that were written. PSNR is in dB, with the clean picture's range as the peak."""

    scan: Path
    result: Path
    picture: Path
    device: str
    psnr_before: float
    psnr_after: float


def run_demo(out: str | os.PathLike[str] = "structnoise-demo", *, device: str = "auto") -> Demo:
    """Write demo-scan.tif, demo-scan.ome.zarr and demo.png in `out`, in place of an earlier demo's."""
    model = catalog.load_model(catalog.built_in_folder() / catalog.BUILT_IN_DEFAULT, device=device)
    scan, result, picture = (Path(out, name) for name in ("demo-scan.tif", "demo-scan.ome.zarr", "demo.png"))
    rng = np.random.default_rng(0)
    clean = tissue(rng, _SHAPE)
    noisy = clean + scmos_noise(rng, _SHAPE)
    with publishing(scan) as partial:
        tifffile.imwrite(partial, noisy)
    denoise_file(scan, result, model=model, overwrite=True)

    mean, variance = (np.asarray(zarr.open_array(result / name, mode="r")) for name in ("0", "variance/0"))
    low, high = np.percentile(noisy, (2, 99.5))
    sd = np.sqrt(variance)
    panels = {
        "BEFORE": grey(noisy, low, high),
        "AFTER": grey(mean, low, high),
        "UNCERTAINTY": grey(sd, 0, float(np.percentile(sd, 99.5))),
    }
    with publishing(picture) as partial:
        partial.write_bytes(png(np.hstack([_labelled(*panel) for panel in panels.items()])))
    return Demo(scan, result, picture, model.device, _psnr(noisy, clean), _psnr(mean, clean))


def _psnr(found: Array, clean: Array) -> float:
    return float(10 * np.log10(np.ptp(clean) ** 2 / np.mean((found - clean) ** 2)))


def _labelled(label: str, pixels: Array) -> Array:
    rows = np.array([_LETTERS[letter] for letter in label]).T
    ink = (rows[..., None] >> np.arange(5, -1, -1) & 1).reshape(len(rows), -1).repeat(_DOT, 0).repeat(_DOT, 1)
    margins = (len(ink) + 2 * _MARGIN, _MARGIN), (_MARGIN, _MARGIN), (0, 0)
    panel = np.pad(pixels.repeat(_ZOOM, 0).repeat(_ZOOM, 1), margins, constant_values=255)
    panel[tuple((np.argwhere(ink) + _MARGIN).T)] = 0
    return panel
