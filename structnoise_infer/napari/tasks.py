"""What the widget's buttons do. Each task copies what it needs from the window, and then runs without it."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import psutil
from napari.layers import Image, Labels
from napari.viewer import ViewerModel

from structnoise_infer import Denoised, Measurement, Settings, UsageError, denoise, measure
from structnoise_infer.napari.appearance import MARK, LayerData, middle_plane, named, removed_style, sd_style
from structnoise_infer.napari.background import Control
from structnoise_infer.napari.geometry import check_overlay, pixels, placement, shown_index

# The scan, the mean, the variance, the sd and what was removed, in float32.
_BYTES_A_PIXEL = 20


@dataclass(frozen=True)
class Choices:
    model: str | None
    axes: str
    settings: Settings
    allow_mismatch: bool

    def options(self, control: Control) -> dict[str, Any]:
        return vars(self) | {"progress": control.progress, "cancel": control.cancel}


class Denoising:
    """All of a layer, or a preview of its `region`.

    To be quick, a preview uses neither samples nor neighbouring planes. It is shown even if the fit check
    fails, since what it removed shows why.
    """

    def __init__(self, layer: Image, choices: Choices, region: tuple[slice, ...] = ()) -> None:
        self.preview = bool(region)
        self._scan, self._region, self._name = pixels(layer), region, layer.name
        needed, free = _BYTES_A_PIXEL * prod(self._scan.shape), psutil.virtual_memory().available
        if not region and needed > free:
            raise UsageError(
                f"{layer.name}: needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. "
                "Run `structnoise denoise` on its file, and drop the result here."
            )
        fast = replace(choices.settings, fast=True, context=0)
        self._choices = replace(choices, settings=fast, allow_mismatch=True) if region else choices
        self._place = placement(layer, [span.start for span in region] or [0] * layer.ndim)
        self._range = np.array(layer.contrast_limits)
        # A preview must cover the scan, and not add to it.
        blending = "translucent" if region else layer.blending
        self._style = {"colormap": layer.colormap, "gamma": layer.gamma, "blending": blending}

    def __call__(self, control: Control) -> tuple[Denoised, list[LayerData]]:
        found = denoise(self._scan, region=self._region, **self._choices.options(control))
        offsets = np.array(found.offsets, np.float32)
        offsets = offsets.reshape([-1 if axis == "C" else 1 for axis in self._choices.axes])
        removed = np.array(self._scan[self._region], np.float32)
        removed -= offsets
        removed -= found.mean
        limits = (self._range - offsets.mean()).tolist()
        parts = [
            ("mean", found.mean, self._style | {"contrast_limits": limits}),
            ("removed", removed, removed_style(self._sample(removed))),
        ]
        if found.variance is not None:
            sd = np.sqrt(found.variance)
            parts.append(("sd", sd, sd_style(self._sample(sd))))
        layers = []
        for part, values, style in parts:
            name = named(self._name, f"preview {part}" if self.preview else part, found.verdict.status)
            metadata = {MARK: "preview" if self.preview else part, "fit": found.verdict.message}
            keywords = self._place | style | {"name": name, "metadata": metadata, "rgb": False}
            layers.append((values, keywords, "image"))
        return found, layers

    def _sample(self, values: Any) -> Any:
        return values if self.preview else middle_plane(values)


class Measuring:
    """With `every_plane`, the labels of the plane on show serve for all."""

    def __init__(
        self,
        viewer: ViewerModel,
        layer: Image,
        labels: Labels,
        choices: Choices,
        *,
        background: int | None,
        every_plane: bool,
    ) -> None:
        axes = choices.axes
        if not axes.endswith("YX"):
            raise UsageError(f"labels lie on the last two axes, so those must be YX. The axes are {axes}.")
        check_overlay(layer, labels)
        self._scan, self._choices, self._background = pixels(layer), choices, background
        drawn = pixels(labels)
        if every_plane:
            index = shown_index(viewer, labels)[:-2]
            if not all(0 <= at < length for at, length in zip(index, drawn.shape, strict=False)):
                raise UsageError(
                    f"{labels.name}: has no plane here. Move the sliders to the one you drew on."
                )
            drawn = drawn[tuple(index)]
        # The user may paint on while this runs.
        self._drawn = drawn.copy() if isinstance(drawn, np.ndarray) else drawn

    def __call__(self, control: Control) -> list[Measurement]:
        drawn, axes = np.asarray(self._drawn), self._choices.axes
        if drawn.ndim > 2:
            # napari aligns the last axes, whereas `measure` would match any two of equal length.
            order = [axes.index(axis) for axis in "TCZYX" if axis in axes]
            drawn = np.broadcast_to(drawn, self._scan.shape).transpose(order)
        return measure(self._scan, drawn, background=self._background, **self._choices.options(control))
