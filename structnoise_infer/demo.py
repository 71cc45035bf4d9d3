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
    with publishing(scan) as partial:
        tifffile.imwrite(partial, noisy)
    denoise_file(scan, result, model=model, overwrite=True)

    mean, variance = (np.asarray(zarr.open_array(result / name, mode="r")) for name in ("0", "variance/0"))
    low, high = np.percentile(noisy, (2, 99.5))
    sd = np.sqrt(variance)
    panels = {
        "before": grey(noisy, low, high),
        "after": grey(mean, low, high),
        "uncertainty (sd)": grey(sd, 0, float(np.percentile(sd, 99.5))),
    }
    with publishing(picture) as partial:
        partial.write_bytes(sheet([panels]))
    return Demo(scan, result, picture, model.device, _psnr(noisy, clean), _psnr(mean, clean))


def _psnr(found: Array, clean: Array) -> float:
    return float(10 * np.log10(np.ptp(clean) ** 2 / np.mean((found - clean) ** 2)))
