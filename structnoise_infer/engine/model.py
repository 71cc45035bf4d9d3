"""A verified frozen model, loaded on a device."""

import copy
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.cores import usable_cores
from structnoise_infer.engine.adaptation import Adaptation
from structnoise_infer.engine.bands import Filters
from structnoise_infer.engine.filling import interpolator_for
from structnoise_infer.engine.runtime import FLOAT16, Graph, Resident, release_memory
from structnoise_infer.engine.sampler import Sampler
from structnoise_infer.engine.screening import Screen
from structnoise_infer.errors import DeviceError, MismatchError, UsageError
from structnoise_infer.frozen.bundle import DECODER, DETECTOR, ENCODER, FLOAT16_TWINS, NOISE, READER, Bundle
from structnoise_infer.stats.periodograms import GRID
from structnoise_infer.tiling import Box, round_up

ONE_PASS = ["estimate", "variance"]
STRUCTURED = "structured"
"""The general model's encoder also gives this part of the noise. Its other outputs are for the decoder."""
GUIDE = ["kernels", "digest", "brightness_gain", "grain_share", "variance_gain"]
"""The inputs of the general model's encoder that describe the file."""
_RECORDING_TURN = threading.Lock()
_CACHED_WINDOWS = 32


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
    device that runs, and `workers` is that number of cores. Its memory is freed when it is closed or dropped.
    One that runs `beside` models on other GPUs records no runs, since recording would stop those.
    """

    def __init__(
        self, bundle: Bundle, *, device: str = "auto", threads: int = 0, beside: bool = False
    ) -> None:
        self.bundle, self.manifest, self.workers = bundle, bundle.manifest, threads or usable_cores()
        # A GPU's buffers for the shapes that it met last, least recent first.
        self.samplers: dict[tuple[int, ...], Sampler] = {}
        # A sampler serves one window at a time, and none may free its memory while another is recording.
        self.sampling_turn = threading.Lock() if beside else _RECORDING_TURN
        self._thread = ThreadPoolExecutor(1) if beside else None
        self._loading = threading.Lock()
        self._graphs: dict[tuple[str | Path, str, int], Graph] = {}
        self._cache: dict[bytes, tuple[dict[str, Float32], dict[str, Resident]]] = {}
        self._free = weakref.finalize(self, _free, self._cache, self.samplers, self._graphs)
        # An adapted copy shares the graphs, and so must keep the loaded model alive.
        self._original: Model | None = None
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

    def close(self) -> None:
        """Free the model's memory now. It cannot be used afterwards."""
        with self.sampling_turn:
            self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def encoder(self) -> Graph:
        return self._shared(ENCODER, self.device, 1)

    @property
    def decoder(self) -> Graph:
        """The CPU's, for any shape."""
        return self._shared(DECODER, "cpu", 1)

    def adapted(self, found: Adaptation) -> Model:
        """This general model for one channel of one file."""
        model = copy.copy(self)
        model._original, model.needs_adapting = self, False
        model.manifest = replace(self.manifest, normalisation=found.normalisation)
        if found.error_field and (blend := self.manifest.blend):
            model.manifest = replace(model.manifest, blend=replace(blend, field=found.error_field))
        model.guide, model.turned, model.screen = found.guide, found.turned, found.screen
        model.pattern, model.noise_variance = found.pattern, float(found.noise_spectrum.mean(dtype=float))
        if found.spectra is not None:
            model.filters = Filters(*found.spectra)
            model.interpolator = interpolator_for(found.spectra.sum(0))
            model.turned = model.filters.turned is not None
        return model

    def read(self, features: Float32) -> dict[str, Float32]:
        """What a general model's reader makes of a file's spectra. Each output has a batch axis."""
        graph = self._shared(READER, "cpu", 1)
        found = graph.run({"features": features[None]}, graph.outputs)
        return {name: graph.fetch(value).copy() for name, value in found.items()}

    def gpu_decoder(self, inputs: Mapping[str, Array | Resident]) -> Graph:
        """A GPU's decoder for inputs of these shapes. Its recordings and its memory go when it does."""
        if self._thread:
            return self._shared(DECODER, self.device, 1)
        return self._load(DECODER, self.device, 1, self.decoder.dimensions(inputs))

    def graph_from(self, file: Path) -> Graph:
        """A graph that is no part of the model, such as the merger, on the model's device."""
        return self._shared(file, self.device, 1)

    def pattern_for(self, shape: tuple[int, ...], origin: tuple[int, int] | None) -> Float32 | None:
        """The fixed pattern under a plane of this shape whose corner lies at `origin` in the darks."""
        if self.pattern is None:
            return None
        if box := place_within(self.pattern.shape, shape, origin):
            return self.pattern[box]
        raise MismatchError(
            "the frames are {}×{}, but the model holds the fixed pattern of {}×{} darks. Give the row and "
            "column of their corner within the darks, with --origin ROW COLUMN.".format(
                *shape[-2:], *self.pattern.shape
            )
        )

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
        windows: Sequence[Float32],
        outputs: list[str],
        threads: int = 1,
        into: Mapping[str, Resident] | None = None,
        *,
        cache: bool = False,
    ) -> dict[str, Resident]:
        """Run the encoder on one batch of standardised windows. NaN counts as outside the image.

        With `cache`, the outputs also serve the next call with the very same inputs. The fit check's window
        of a small plane is all of it, and encoding that twice would add a third to a small file's time.
        """
        small = len(windows) == 1 and windows[0].size <= GRID**2 and self.device == "cpu" and not self.filters
        key = repr(windows[0].shape).encode() + windows[0].tobytes() if small else b""
        guide, found = self._cache.pop(key, ({}, {}))
        if found.keys() >= set(outputs) and all(
            np.array_equal(guide[n], one) for n, one in self.guide.items()
        ):
            return {name: found[name] for name in outputs}
        inputs = _masked(windows, self.manifest.geometry.stride) | self.guide
        if self.filters:
            filters = self.filters.turned or self.filters
            gaps = np.subtract(inputs["mask"].shape[2:], windows[0].shape)
            bands = [filters.split(window) for window in windows]
            inputs["bands"] = np.pad(bands, [(0, 0), (0, 0), *((0, gap) for gap in gaps)])
            inputs["figures"] = filters.figures.reshape(1, -1, 1, 1)
        found = self._shared(ENCODER, self.device, threads).run(inputs, outputs, into)
        if cache and small:
            self._cache[key] = self.guide, found
            for oldest in list(self._cache)[:-_CACHED_WINDOWS]:
                self._cache.pop(oldest, None)
        return found

    def score_noise(self, noise: Float32) -> NoiseScores:
        """Score one dark frame, given as (dark - offset - pattern) / scale. NaN pixels score NaN."""
        graph, inputs = self._shared(NOISE, "cpu", self.workers), _masked([noise], 1)
        found = graph.run(inputs | {"shot": np.zeros_like(inputs["mask"])}, graph.outputs)
        missing = np.where(inputs["mask"][0, 0], np.float32(0), np.float32("nan"))
        return NoiseScores(**{name: graph.fetch(plane)[0, 0] + missing for name, plane in found.items()})

    def _shared(self, name: str | Path, device: str, threads: int) -> Graph:
        if not self._free.alive:
            raise UsageError(f"{self.bundle.source}: the model was closed. Load it again.")
        with self._loading:
            if (key := (name, device, threads)) not in self._graphs:
                self._graphs[key] = self._load(*key)
            return self._graphs[key]

    def _load(
        self, name: str | Path, device: str, threads: int, fixed: Mapping[str, int] | None = None
    ) -> Graph:
        if isinstance(name, Path):
            return Graph(name.read_bytes(), str(name), device, threads, fixed, self._thread)
        content, weights = self.bundle.file(name), None
        if device.endswith(FLOAT16):
            content, weights = self.bundle.file(FLOAT16_TWINS[name]), {name: content}
        return Graph(content, f"{self.bundle.source}: {name}", device, threads, fixed, self._thread, weights)

    def _start(self, device: str) -> None:
        self.device = device
        # Some broken installs show only when a convolution runs.
        self.encode([np.zeros((1, 1), np.float32)], ["estimate"])


def place_within(
    darks: tuple[int, ...], shape: tuple[int, ...], origin: tuple[int, int] | None
) -> Box | None:
    """Where frames lie within darks. None if their sizes differ and no `origin` says."""
    (height, width), (top, left) = shape[-2:], origin or (0, 0)
    if origin is None and (height, width) != darks:
        return None
    if min(top, left) < 0 or top + height > darks[0] or left + width > darks[1]:
        raise MismatchError(
            f"{height}×{width} frames at {top}, {left} do not fit into darks of {darks[0]}×{darks[1]}."
        )
    return slice(top, top + height), slice(left, left + width)


def _free(*caches: dict[Any, Any]) -> None:
    """In this order: freeing a GPU's buffers after their graphs can crash the process."""
    for cache in caches:
        cache.clear()
    release_memory()


def _masked(planes: Sequence[Float32], stride: int) -> dict[str, Array]:
    """Padded to the stride."""
    height, width = planes[0].shape
    image, mask = np.zeros((2, len(planes), 1, round_up(height, stride), round_up(width, stride)), np.float32)
    for n, plane in enumerate(planes):
        mask[n, 0, :height, :width] = present = np.isfinite(plane)
        np.copyto(image[n, 0, :height, :width], plane, where=present)
    return {"image": image, "mask": mask}
