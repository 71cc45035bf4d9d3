"""Where a layer's pixels lie: its axes, the part in view, and whether labels cover it."""

from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from napari.utils.transforms import CompositeAffine
from napari.viewer import ViewerModel

from structnoise_infer import UsageError

PREVIEW_SIDE = 512
_USUAL_AXES = {2: "YX", 3: "ZYX", 4: "TZYX", 5: "TCZYX"}


def pixels(layer: Layer) -> Any:
    """At full resolution, and as lazy as the layer."""
    return layer.data[0] if layer.multiscale else layer.data


def axes_of(layer: Image) -> str:
    """The layer's own labels if they name axes, and otherwise what `denoise` takes an array for."""
    letters = "".join(str(label)[:1] for label in layer.axis_labels).upper()
    named = len(set(letters)) == layer.ndim and {"Y", "X"} <= set(letters) <= set("TCZYX")
    return letters if named else _USUAL_AXES.get(layer.ndim, "")


def shown_index(viewer: ViewerModel, layer: Layer) -> list[int]:
    """The layer's pixel at the sliders' positions and the centre of the view. It may lie outside."""
    point = list(viewer.dims.point)
    for dimension, at in zip(viewer.dims.displayed[::-1], viewer.scene.camera.center[::-1], strict=False):
        point[dimension] = at
    return [round(float(at)) for at in layer.world_to_data(point)]


def visible_region(viewer: ViewerModel, layer: Image, axes: str) -> tuple[slice, ...]:
    """The part of the shown plane that is in view, cut to its central PREVIEW_SIDE pixels each way."""
    shown = {dimension - (viewer.dims.ndim - layer.ndim) for dimension in viewer.dims.displayed}
    if shown != {axes.find("Y"), axes.find("X")}:
        raise UsageError(f"a preview shows one plane. View the Y and X of the axes {axes}, in 2-D.")
    factors, region = layer.downsample_factors[layer.data_level], []
    for dimension, (at, length) in enumerate(
        zip(shown_index(viewer, layer), pixels(layer).shape, strict=True)
    ):
        start, stop = at, at + 1
        if dimension in shown:
            first, last = layer.corner_pixels[:, dimension]
            start, stop = (min(round(edge * factors[dimension]), length) for edge in (first, last + 1))
            start = max(start, min(at - PREVIEW_SIDE // 2, stop - PREVIEW_SIDE))
            stop = min(stop, start + PREVIEW_SIDE)
        # napari clips a view that misses the layer to its outermost line.
        if not 0 <= start < stop <= length or (dimension in shown and stop - start == 1 < length):
            raise UsageError(f"{layer.name}: is out of view. Move to the part that you want to preview.")
        region.append(slice(start, stop))
    return tuple(region)


def placement(layer: Image, corner: list[int]) -> dict[str, Any]:
    """The keywords that put a new layer's first pixel on the pixel `corner` of `layer`."""
    linear = {name: getattr(layer, name) for name in ("scale", "rotate", "shear")}
    return linear | {
        "translate": CompositeAffine(translate=layer.translate, **linear)(corner),
        "affine": layer.affine.affine_matrix,
        "units": layer.units,
        "axis_labels": layer.axis_labels,
    }


def check_overlay(image: Image, labels: Labels) -> None:
    """Measuring pairs pixels by index, so labels that napari draws elsewhere would measure the wrong ones."""
    own, theirs = pixels(labels).shape, pixels(image).shape
    if own != theirs[-len(own) :]:
        raise UsageError(
            f"{labels.name}: has the shape {own}, and {image.name} has {theirs}. Select the image in the "
            "layer list, and then add a new Labels layer."
        )
    for corner in (np.zeros(len(own)), *np.diag(own)):
        found = image.world_to_data([0] * (len(theirs) - len(own)) + list(labels.data_to_world(corner)))
        if np.abs(found[-len(own) :] - corner).max() > 0.25:
            raise UsageError(
                f"{labels.name}: does not lie on {image.name}, pixel for pixel. Give both the same scale "
                "and position."
            )
