"""A first run that needs no data: make up a striped scan, denoise it, and draw the outcome."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
import zarr
from PIL import Image

from structnoise_infer import catalog, denoise_file
from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError
from structnoise_infer.images.guard import guarded
from structnoise_infer.marks import PICTURE
from structnoise_infer.ownership import FileKind
from structnoise_infer.publishing import publishing, reserve
from structnoise_infer.report.pictures import grey
from structnoise_infer.report.sheet import sheet
from structnoise_infer.synthetic import scmos_noise, tissue

_SHAPE = (256, 256)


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
    low, high = np.percentile(noisy, (2, 99.5))
    before = grey(noisy, low, high)
    own_scan = FileKind("the demo's scan", lambda path: _holds(path, tifffile.imread, noisy, 1e-4))
    own_picture = FileKind(
        "the demo's picture", lambda path: PICTURE.is_own(path) or _holds(path, _first_panel, before, 1)
    )
    reserve(picture, own_picture)
    with publishing(scan, own_scan) as partial:
        tifffile.imwrite(partial, noisy)
    denoise_file(scan, result, model=model, overwrite=True)

    mean, variance = (np.asarray(zarr.open_array(result / name, mode="r")) for name in ("0", "variance/0"))
    sd = np.sqrt(variance)
    panels = {
        "before": before,
        "after": grey(mean, low, high),
        "uncertainty (sd)": grey(sd, 0, float(np.percentile(sd, 99.5))),
    }
    with publishing(picture, own_picture) as partial:
        partial.write_bytes(sheet([panels]))
    return Demo(scan, result, picture, model.device, _psnr(noisy, clean), _psnr(mean, clean))


def _holds(path: Path, read: Callable[[Path], Array], expected: Array, tolerance: float) -> bool:
    with suppress(InputError), guarded(path):
        found = read(path)
        return found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=tolerance)
    return False


def _first_panel(path: Path) -> Array:
    """Where the first release, whose pictures carry no mark, drew the scan."""
    with Image.open(path) as picture:
        return np.asarray(picture, float)[45:557:2, 12:524:2]


def _psnr(found: Array, clean: Array) -> float:
    return float(10 * np.log10(np.ptp(clean) ** 2 / np.mean((found - clean) ** 2)))
