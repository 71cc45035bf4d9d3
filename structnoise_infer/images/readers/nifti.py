"""NIfTI-1 and NIfTI-2 in one file, through nibabel. Voxels stay in the order in which they are stored."""

import gzip
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from structnoise_infer.images.access import Access
from structnoise_infer.images.blocks import uncompressed, unpacked
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError
from structnoise_infer.images.limits import check_array
from structnoise_infer.images.metadata import Step, number, rgb_channels, stated_steps, unit_name
from structnoise_infer.images.shortfall import run_shortfall
from structnoise_infer.images.stored import Stored

# From the fastest to the slowest. The fifth holds the components of a vector.
_AXES = "XYZTCPR"


def read(path: Path, access: Access) -> list[Stored]:
    try:
        return [_volume(path, access)]
    except EOFError as error:
        raise RefusalError(f"is cut short: its compressed data has no end; {COPY_AGAIN}") from error


def _volume(path: Path, access: Access) -> Stored:
    image: Any = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):
        raise RefusalError("holds values on a surface (CIFTI), and no image")
    proxy: Any = image.dataobj
    shape, dtype = tuple(map(int, proxy.shape[::-1])), proxy.dtype
    axes, samples = _AXES[: len(shape)][::-1], len(dtype.names or ())
    if samples:
        shape, dtype, axes = (*shape, samples), dtype[0], axes + "S"
    check_array(shape, dtype)
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as stream:
            stream.seek(proxy.offset)
            pixels, shortfall = unpacked(access, stream, shape, dtype), None
    else:
        pixels = uncompressed(access, shape, dtype, [(path, proxy.offset)])
        shortfall = run_shortfall(path, proxy.offset, shape, dtype, 2 + bool(samples))
    return Stored(
        pixels,
        axes,
        (path,),
        steps=_steps(image.header),
        channels=rgb_channels(samples) if samples else (),
        slope=float(proxy.slope),
        intercept=float(proxy.inter),
        shortfall=shortfall,
    )


def _steps(header: Any) -> dict[str, Step]:
    space, time = map(unit_name, header.get_xyzt_units())
    # Through str, so that a float32 of 0.7 does not become 0.699999988.
    sizes = dict(zip("XYZT", map(str, header.get_zooms()), strict=False))
    steps = stated_steps(**{axis: (size, time if axis == "T" else space) for axis, size in sizes.items()})
    # The format demands a size, so a bare 1 stands for "unknown". The fourth axis need not be time at all.
    steps = {axis: step for axis, step in steps.items() if step.unit or (axis != "T" and step.size != 1)}
    affine = header.get_best_affine().astype(np.float32)
    sides = np.diag(affine)[:3]
    # A scale and a translation cannot express a rotation, so an oblique volume keeps only its steps.
    upright = np.abs(affine[:3, :3] - np.diag(sides)).max() < 1e-6 * np.abs(sides).min()
    if upright and (header["sform_code"] or header["qform_code"]):
        for axis, side, start in zip("XYZ", sides, affine[:3, 3], strict=True):
            if axis in steps or start or side != 1:
                steps[axis] = Step(float(str(side)), space, number(str(start)) or 0.0)
    return steps
