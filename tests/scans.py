"""Scans that fit the built-in model, and readers for their results."""

import numpy as np
import tifffile
import zarr

from structnoise_infer import Settings
from structnoise_infer.synthetic import scmos_noise, tissue

FAST = Settings(fast=True)


def scan(shape=(64, 64), seed=0):
    """Every plane has its own noise."""
    rng = np.random.default_rng(seed)
    return tissue(rng, shape[-2:]) + scmos_noise(rng, shape)


def save(path, values, axes=None, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": axes, **metadata} if axes else {}
    tifffile.imwrite(path, values, photometric="minisblack", metadata=metadata)
    return path


def read(store, array="0"):
    return zarr.open_group(store, mode="r")[array][...]


def attributes(store):
    return zarr.open_group(store, mode="r").attrs.asdict()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def planes(stack):
    return list(np.asarray(stack, np.float32))
