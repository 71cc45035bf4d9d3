"""The only import of onnxruntime: devices, and graphs whose values can stay on them."""

import contextlib
import functools
import io
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from structnoise_infer.arrays import Array
from structnoise_infer.errors import DeviceError, ModelError, UsageError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

# Failures reach the user as our own errors; onnxruntime would also print them.
ort.set_default_logger_severity(4)

VERSION: str = ort.__version__
CUDA_FIX = (
    "It needs an NVIDIA driver and the CUDA libraries: install structnoise's `gpu` extra (CUDA 13, driver "
    "580 or later), or 'onnxruntime-gpu[cuda,cudnn]<1.27' for CUDA 12 and older cards."
)
_OUT_OF_MEMORY = re.compile(r"failed to allocate|out of (device )?memory|bad.alloc|ALLOC_FAILED", re.I)

Resident: TypeAlias = Any
"""A tensor that stays on the device between runs."""


class DeviceMemoryError(DeviceError):
    """The device ran out of memory; a smaller tile may fit."""


def parse_device(device: str) -> tuple[str, int]:
    """("cuda", 1) for "cuda:1"."""
    found = re.fullmatch(r"(cpu)|(cuda|webgpu)(?::(\d{1,3}))?", device)
    if not found:
        raise UsageError(f"unknown device {device!r}: use auto, cpu, cuda, cuda:N, webgpu or webgpu:N.")
    return found[1] or found[2], int(found[3] or 0)


class Graph:
    """One ONNX graph on one device. It never falls back to another device. Safe from several threads."""

    def __init__(self, content: bytes, name: str, device: str, threads: int) -> None:
        self.name, self.device = name, device
        self._kind, self._index = parse_device(device)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        # Spinning between runs would take the cores from reading, compressing and the acquisition.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Plans for each input shape would pile up over a batch of differently sized scans.
        options.enable_mem_pattern = False
        # No folder has this name, so a graph cannot pull weights from outside its model.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        provider, providers = self._providers(options)
        with self._reporting(), warnings.catch_warnings(action="ignore"):
            self._session = ort.InferenceSession(content, options, providers=providers, enable_fallback=False)
        if provider not in self._session.get_providers():
            raise self._device_error("onnxruntime could not load it")
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array | Resident], outputs: Sequence[str]) -> dict[str, Resident]:
        """Run once. The outputs stay on the device until `fetch` brings them back."""
        with self._reporting():
            binding = self._session.io_binding()
            for name, value in inputs.items():
                if isinstance(value, ort.OrtValue):
                    binding.bind_ortvalue_input(name, value)
                else:
                    binding.bind_cpu_input(name, value)
            for name in outputs:
                binding.bind_output(name, self._kind, self._index if self._kind == "cuda" else 0)
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            return dict(zip(outputs, binding.get_outputs(), strict=True))

    def fetch(self, value: Resident) -> Array:
        with self._reporting():
            array: Array = value.numpy()
        return array

    def _providers(self, options: Any) -> tuple[str, list[Any] | None]:
        if self._kind == "cpu":
            return "CPUExecutionProvider", ["CPUExecutionProvider"]
        if self._kind == "cuda":
            _preload_cuda()
            # TF32 would move results by 1e-3, and a search for the best algorithm repeats for every shape.
            settings = {"device_id": self._index, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
            return "CUDAExecutionProvider", [("CUDAExecutionProvider", settings)]
        adapters = _webgpu_adapters()
        if self._index >= len(adapters):
            raise self._device_error(f"{len(adapters)} WebGPU adapters were found")
        options.add_provider_for_devices([adapters[self._index]], {})
        return adapters[self._index].ep_name, None

    def _device_error(self, reason: str) -> DeviceError:
        fix = CUDA_FIX if self._kind == "cuda" else "It needs a Vulkan, Direct3D 12 or Metal driver."
        return DeviceError(f"device {self.device} does not work: {reason}. {fix}")

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # onnxruntime's errors share no other base
            reason = " ".join(str(error).split())[:300]
            if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
                raise DeviceMemoryError(f"device {self.device} is out of memory.") from error
            if self._kind == "cpu":
                raise ModelError(f"{self.name} cannot be run: {reason}") from error
            raise self._device_error(reason) from error


@functools.cache
def _preload_cuda() -> None:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        ort.preload_dlls()


@functools.cache
def _webgpu_adapters() -> list[Any]:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError as error:
        raise DeviceError("device webgpu needs structnoise's `webgpu` extra: install it.") from error
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
