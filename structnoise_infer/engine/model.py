"""A verified frozen model, loaded on a device."""

import copy
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.cores import Cores, usable_cores
from structnoise_infer.engine.bands import Filters
from structnoise_infer.engine.filling import interpolator_for
from structnoise_infer.engine.runtime import Graph, Resident
from structnoise_infer.engine.sampler import Sampler
from structnoise_infer.engine.screening import Screen
from structnoise_infer.errors import DeviceError, MismatchError
from structnoise_infer.frozen.bundle import DECODER, DETECTOR, ENCODER, NOISE, READER, Bundle
from structnoise_infer.tiling import Box, round_up

if TYPE_CHECKING:
    from structnoise_infer.engine.adaptation import Adaptation

ONE_PASS = ["estimate", "variance"]
STRUCTURED = "structured"
"""The general model's encoder also gives this part of the noise. Its other outputs are for the decoder."""
GUIDE = ["kernels", "digest", "brightness_gain", "grain_share", "variance_gain"]
"""The inputs of the general model's encoder that describe the file."""
# A core for each window is the most efficient. But one that is alone and not small gains from all cores,
# and large ones take turns on all of them, since each needs much memory.
_SMALL_WINDOW, LARGE_WINDOW = 2**18, 3 * 2**19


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
    device that runs, and `workers` is the number of cores in use, however many threads call the model.
    """

    def __init__(self, bundle: Bundle, *, device: str = "auto", threads: int = 0) -> None:
        self.bundle, self.manifest, self.threads = bundle, bundle.manifest, threads
        self.workers = threads or usable_cores()
        self.cores, self.large_turn = Cores(self.workers), threading.Lock()
        # A GPU's buffers for the shapes that it met last, least recent first.
        self.samplers: dict[tuple[int, ...], Sampler] = {}
        self._loading = threading.Lock()
        self._graphs: dict[tuple[str, str, int], Graph] = {}
        detector = bundle.arrays(DETECTOR)
        self.pattern: Float32 | None = detector.get("pattern")
        self.interpolator: Float32 | None = detector.get("interpolator")
        # A general model's own filters or guide serve only its stored example.
        self.filters = Filters(*detector["spectra"]) if "spectra" in detector else None
        self.guide: dict[str, Float32] = {
            name: detector[name].astype(np.float32) for name in GUIDE if name in detector
        }
        self.screen: Screen | None = None
        # Whether the networks must be given transposed windows.
        self.turned = self.filters is not None and self.filters.turned is not None
        self.noise_variance = self.manifest.normalisation.scale**2
        self.needs_adapting = self.manifest.general
        try:
            self._start("cuda" if device == "auto" else device)
        except DeviceError:
            if device != "auto":
                raise
            self._start("cpu")

    @property
    def decoder(self) -> Graph:
        """The CPU's, for any shape."""
        return self._shared(DECODER, "cpu", 1)

    def adapted(self, found: "Adaptation") -> "Model":
        """This general model for one channel of one file."""
        model = copy.copy(self)
        model.manifest, model.needs_adapting = (
            replace(self.manifest, normalisation=found.normalisation),
            False,
        )
        if found.error_field and (blend := self.manifest.blend):
            model.manifest = replace(model.manifest, blend=replace(blend, field=found.error_field))
        model.guide, model.turned, model.screen = found.guide, found.turned, found.screen
        model.pattern, model.noise_variance = found.pattern, float(found.noise_spectrum.mean(dtype=float))
        if found.spectra is not None:
            model.filters, model.interpolator = (
                Filters(*found.spectra),
                interpolator_for(found.spectra.sum(0)),
            )
            model.turned = model.filters.turned is not None
        return model

    def read(self, features: Float32) -> dict[str, Float32]:
        """What a general model's reader makes of a file's spectra. Each output has a batch axis."""
        graph = self._shared(READER, "cpu", 1)
        with self.cores.held():
            found = graph.run({"features": features[None]}, graph.outputs)
        return {name: graph.fetch(value).copy() for name, value in found.items()}

    def fixed_decoder(self, inputs: Mapping[str, Array | Resident]) -> Graph:
        """A GPU's decoder for inputs of these shapes. Its recordings and its memory go when it does."""
        return self._load(DECODER, self.device, 1, self.decoder.dimensions(inputs))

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
            centred = norm.compress(values) - np.float32(norm.offset + norm.level)
            if pattern is not None:
                centred -= pattern[box]
            centred /= norm.scale
        return np.asarray(centred, np.float32)

    def encode(
        self,
        window: Float32,
        outputs: list[str],
        *,
        alone: bool = False,
        into: Mapping[str, Resident] | None = None,
    ) -> dict[str, Resident]:
        """Run the encoder on a standardised window, padded to the stride. NaN counts as outside the image."""
        # What else is running must not decide this, or rounding would differ from one run to the next.
        wide = self.device == "cpu" and window.size >= (_SMALL_WINDOW if alone else LARGE_WINDOW)
        threads = self.workers if wide else 1
        with self.cores.held(threads):
            inputs = _masked(window, self.manifest.geometry.stride) | self.guide
            if self.filters:
                filters = self.filters.turned or self.filters
                gaps = np.subtract(inputs["mask"].shape[2:], window.shape)
                inputs["bands"] = np.pad(filters.split(window), [(0, 0), *((0, gap) for gap in gaps)])[None]
                inputs["figures"] = filters.figures.reshape(1, -1, 1, 1)
            return self._shared(ENCODER, self.device, threads).run(inputs, outputs, into)

    def score_noise(self, noise: Float32) -> NoiseScores:
        """Score one dark frame, given as (dark - offset - pattern) / scale. NaN pixels score NaN."""
        graph, inputs = self._shared(NOISE, "cpu", self.workers), _masked(noise, 1)
        with self.cores.held(self.workers):
            found = graph.run(inputs | {"shot": np.zeros_like(inputs["mask"])}, graph.outputs)
        missing = np.where(inputs["mask"][0, 0], np.float32(0), np.float32("nan"))
        return NoiseScores(**{name: graph.fetch(plane)[0, 0] + missing for name, plane in found.items()})

    def _shared(self, name: str, device: str, threads: int) -> Graph:
        with self._loading:
            if (key := (name, device, threads)) not in self._graphs:
                self._graphs[key] = self._load(*key)
            return self._graphs[key]

    def _load(self, name: str, device: str, threads: int, fixed: Mapping[str, int] | None = None) -> Graph:
        return Graph(self.bundle.file(name), f"{self.bundle.source}: {name}", device, threads, fixed)

    def _start(self, device: str) -> None:
        self.device, self.encoder = device, self._shared(ENCODER, device, 1)
        # Some broken installs show only when a convolution runs.
        self.encode(np.zeros((1, 1), np.float32), ["estimate"])


def _masked(plane: Float32, stride: int) -> dict[str, Array]:
    height, width = plane.shape
    image, mask = np.zeros((2, 1, 1, round_up(height, stride), round_up(width, stride)), np.float32)
    present = np.isfinite(plane)
    np.copyto(image[0, 0, :height, :width], plane, where=present)
    mask[0, 0, :height, :width] = present
    return {"image": image, "mask": mask}
