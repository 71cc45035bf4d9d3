"""A verified frozen model, loaded on a device."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.bundle import DECODER, DETECTOR, ENCODER, NOISE, Bundle
from structnoise_infer.errors import DeviceError, MismatchError
from structnoise_infer.runtime import Graph, Resident
from structnoise_infer.tiling import Box, round_up


@dataclass(frozen=True)
class NoiseScores:
    """Per pixel, what the noise model makes of it, given the pixels above and to its left.

    `nll` is in nats per standardised pixel. For the learned noise, `cdf` is uniform on [0, 1], and
    `innovation` (the prediction's error over its predicted sd) is white with variance 1.
    """

    nll: Float32
    cdf: Float32
    innovation: Float32


class Model:
    """`device` is auto, cpu, cuda[:N] or webgpu[:N]; auto takes CUDA where it really works.

    `threads` limits the CPU cores in use, and 0 takes them all. After loading, `device` names the
    device that runs, and `workers` is the number of cores in use.
    """

    def __init__(self, bundle: Bundle, *, device: str = "auto", threads: int = 0) -> None:
        self.bundle, self.manifest, self.threads = bundle, bundle.manifest, threads
        self.workers = threads or _usable_cores()
        detector = bundle.arrays(DETECTOR)
        self.pattern: Float32 | None = detector.get("pattern")
        self.interpolator: Float32 = detector["interpolator"]
        try:
            self._start("cuda" if device == "auto" else device)
        except DeviceError:
            if device != "auto":
                raise
            self._start("cpu")

    @cached_property
    def decoder(self) -> Graph:
        return self._graph(DECODER, self.device)

    def pattern_for(self, shape: tuple[int, ...], origin: tuple[int, int] | None) -> Float32 | None:
        """The fixed pattern under a plane of this shape whose corner lies at `origin` in the darks."""
        if self.pattern is None:
            return None
        (height, width), (top, left) = shape[-2:], origin or (0, 0)
        known = f"the model holds the fixed pattern of {'×'.join(map(str, self.pattern.shape))} darks"
        if origin is None and (height, width) != self.pattern.shape:
            raise MismatchError(
                f"the frames are {height}×{width}, but {known}. Give the row and column of their corner "
                "within the darks, with --origin ROW COLUMN."
            )
        region = self.pattern[top : top + height, left : left + width]
        if min(top, left) < 0 or region.shape != (height, width):
            raise MismatchError(f"{height}×{width} frames at {top}, {left} do not fit: {known}.")
        return region

    def standardise(self, values: Float32, pattern: Float32 | None, box: Box) -> Float32:
        """The window `box` of a plane as the networks see it. `pattern` comes from `pattern_for`."""
        norm = self.manifest.normalisation
        with np.errstate(over="ignore"):
            centred = values - np.float32(norm.offset + norm.level)
            if pattern is not None:
                centred -= pattern[box]
            centred /= norm.scale
        return np.asarray(centred, np.float32)

    def encode(self, window: Float32, outputs: list[str]) -> dict[str, Resident]:
        """Run the encoder on a standardised window, padded to the stride. NaN counts as outside the image."""
        return self.encoder.run(_masked(window, self.manifest.geometry.stride), outputs)

    def score_noise(self, noise: Float32) -> NoiseScores:
        """Score one dark frame, given as (dark - offset - pattern) / scale. NaN pixels score NaN."""
        inputs = _masked(noise, 1)
        found = self._noise.run(inputs | {"shot": np.zeros_like(inputs["mask"])}, self._noise.outputs)
        missing = np.where(inputs["mask"][0, 0], np.float32(0), np.float32("nan"))
        return NoiseScores(
            **{name: self._noise.fetch(plane)[0, 0] + missing for name, plane in found.items()}
        )

    @cached_property
    def _noise(self) -> Graph:
        return self._graph(NOISE, "cpu")

    def _graph(self, name: str, device: str) -> Graph:
        return Graph(self.bundle.file(name), f"{self.bundle.source}: {name}", device, self.threads)

    def _start(self, device: str) -> None:
        self.device, self.encoder = device, self._graph(ENCODER, device)
        # Some broken installs show only when a convolution runs.
        self.encode(np.zeros((1, 1), np.float32), ["estimate"])


def _usable_cores() -> int:
    """A batch system or `taskset` may allow this process fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _masked(plane: Float32, stride: int) -> dict[str, Array]:
    height, width = plane.shape
    image, mask = np.zeros((2, 1, 1, round_up(height, stride), round_up(width, stride)), np.float32)
    present = np.isfinite(plane)
    np.copyto(image[0, 0, :height, :width], plane, where=present)
    mask[0, 0, :height, :width] = present
    return {"image": image, "mask": mask}
