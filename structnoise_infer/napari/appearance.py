"""How the layers that structnoise makes are named, marked and scaled."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

type LayerData = tuple[Any, dict[str, Any], str]
"""As napari takes a layer: its pixels, its keywords and its type."""

MARK = "structnoise"
"""The key in a layer's metadata. Such a layer is never offered as a scan, since it has no noise left."""


def named(scan: str, part: str, fit: str) -> str:
    """The verdict comes first, where a narrow layer list cannot cut it off."""
    warning = {"failed": "FAILED CHECK ", "not checked": "UNCHECKED "}.get(fit, "")
    return f"{warning}{part}: {scan}"


def limits(values: ArrayLike) -> tuple[float, float]:
    """Contrast limits that a few extreme pixels do not move."""
    found = np.asarray(values, np.float32)
    found = found[np.isfinite(found)]
    low, high = np.percentile(found, (0.1, 99.9)).tolist() if found.size else (0.0, 1.0)
    return low, high if high > low else low + max(1.0, abs(low))


def sd_style(plane: ArrayLike) -> dict[str, Any]:
    return {"colormap": "magma", "contrast_limits": (0, limits(plane)[1]), "visible": False}


def removed_style(plane: ArrayLike) -> dict[str, Any]:
    """Grey, in which the eye finds a specimen's outlines best."""
    reach = max(map(abs, limits(plane)))
    return {"colormap": "gray", "contrast_limits": (-reach, reach), "visible": False}


def middle_plane(array: Any) -> Any:
    return array[tuple(length // 2 for length in array.shape[:-2])]
