"""The only import of onnxruntime: devices, and graphs whose values can stay on them."""

import contextlib
import functools
import io
import itertools
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import DeviceError, ModelError, UsageError, is_out_of_memory

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

# Failures reach the user as our own errors; onnxruntime would also print them.
ort.set_default_logger_severity(4)


_FIRST_BYTES = 2**24


def _stretch() -> int:
    """In bytes. Under a limit on addresses (ulimit -v), unused ones would crowd out threads and arrays."""
    if sys.platform != "win32":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            return _FIRST_BYTES
    return 2**30 + 2**28


def release_memory() -> None:
    """Give the host memory that no graph uses back to the system. onnxruntime does so only after a run."""
    negation = (
        b'\x08\x08:*\n\x0b\n\x01x\x12\x01y"\x03Neg\x12\x01gZ\x0b\n\x01x\x12\x06\n\x04\x08\x01\x12\x00'
        b"b\x0b\n\x01y\x12\x06\n\x04\x08\x01\x12\x00B\x04\n\x00\x10\r"
    )
    options, run = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = ort.InferenceSession(negation, options, providers=["CPUExecutionProvider"])
    session.run(None, {"x": np.zeros((), np.float32)}, run)


# One pool of host memory serves all graphs. With a pool each, their peaks would add up. Its first region is
# never released, so that is small. After a release it grows by one stretch of addresses, since separate ones
# waste a third more; only the pages in use take memory.
ort.create_and_register_allocator(
    ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT),
    ort.OrtArenaCfg(
        {
            "initial_chunk_size_bytes": _FIRST_BYTES,
            "initial_growth_chunk_size_bytes": _stretch(),
            "max_dead_bytes_per_chunk": 2**16,
        }
    ),
)
release_memory()

TF32, FLOAT16 = "+tf32", "+float16"
"""After a GPU's name, they round products to 10 bits, which tensor cores need. Only CUDA has TF32."""
VERSION: str = ort.__version__
CUDA_FIX = (
    "It needs an NVIDIA driver and the CUDA libraries: install structnoise's `gpu` extra (CUDA 13, driver "
    "580 or later), or 'onnxruntime-gpu[cuda,cudnn]<1.27' for CUDA 12 and older cards."
)
# onnxruntime keeps a CUDA recording with the thread that made it, and no other thread may use the GPU
# while it is made. So one thread makes every call to a GPU, unless nothing is recorded.
_GPU_THREAD = ThreadPoolExecutor(1)
_UNRECORDED = -1
# The warning filters are global, so overlapping threads would restore each other's.
_LOADING = threading.Lock()

type Resident = Any
"""A tensor that stays on the device between runs."""


class DeviceMemoryError(DeviceError):
    """The device ran out of memory; a smaller tile may fit."""


def parse_device(device: str) -> tuple[str, int]:
    """("cuda", 1) for "cuda:1"."""
    found = re.fullmatch(r"(cpu)|(cuda|webgpu)(?::(\d{1,3}))?(\+float16|\+tf32)?", device)
    if not found or (found[2], found[4]) == ("webgpu", TF32):
        raise UsageError(
            f"unknown device {device!r}: use auto, cpu, cuda[:N] or webgpu[:N]. A GPU may be followed by "
            f"{FLOAT16}, and CUDA by {TF32}."
        )
    return found[1] or found[2], int(found[3] or 0)


class Graph:
    """One ONNX graph on one device. It never falls back to another device. Safe from several threads.

    A GPU is called from one thread: the process's, or else `thread`.
    With `fixed` it takes one shape only, and `records`: a GPU can replay a run with a single launch, as a
    CUDA graph or WebGPU's like of it. That needs every operator on the GPU, so none may compute a shape.
    `weights` are the files that its external data lie in.
    """

    def __init__(
        self,
        content: bytes,
        name: str,
        device: str,
        threads: int,
        fixed: Mapping[str, int] | None = None,
        thread: Executor | None = None,
        weights: Mapping[str, bytes] | None = None,
    ) -> None:
        self.name, self.device, self.records = name, device, fixed is not None
        self._kind, self._index = parse_device(device)
        self._recordings, self._thread = itertools.count(), thread or _GPU_THREAD
        # Runs that each take several cores would only get in each other's way.
        self._turn = threading.Lock() if threads > 1 else contextlib.nullcontext()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        # Spinning between runs would take the cores from reading, compressing and the acquisition.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.use_env_allocators", str(int(self._kind == "cpu")))
        # Weights in the shared pool would keep it from being released.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        # Plans for each input shape would pile up over a batch of differently sized scans.
        options.enable_mem_pattern = False
        # A buffer that is kept for a later tensor of its size raises the peak by half.
        options.enable_mem_reuse = self._kind != "cpu"
        # No folder has this name, so a graph cannot pull weights from outside its model.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        for file, stored in (weights or {}).items():
            options.add_external_initializers_from_files_in_memory([file], [stored], [len(stored)])
        for dimension, length in (fixed or {}).items():
            options.add_free_dimension_override_by_name(dimension, length)
        provider, providers = self._providers(options)
        with _LOADING, warnings.catch_warnings(action="ignore"):
            self._session = self._call(
                lambda: ort.InferenceSession(content, options, providers=providers, enable_fallback=False)
            )
        if provider not in self._session.get_providers():
            raise self._device_error("onnxruntime could not load it")
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def run(
        self,
        inputs: Mapping[str, Array | Resident],
        outputs: Sequence[str],
        into: Mapping[str, Resident] | None = None,
    ) -> dict[str, Resident]:
        """Run once. The outputs stay on the device until `fetch` brings them back.

        `into` holds outputs of an earlier run of the same shape, which are overwritten.
        """

        def once() -> dict[str, Resident]:
            binding = self._bind(inputs, {name: (into or {}).get(name) for name in outputs})
            self._run(binding, _UNRECORDED)
            return dict(zip(outputs, binding.get_outputs(), strict=True)) | dict(into or {})

        with self._turn:
            return self._call(once)

    def recording(
        self, inputs: Mapping[str, Resident], outputs: Mapping[str, Resident]
    ) -> Callable[[], None]:
        """A run on these very buffers. Its first call records it, and the others replay that."""
        binding, number = self._call(lambda: self._bind(inputs, outputs)), next(self._recordings)
        return lambda: self._call(lambda: self._run(binding, number))

    def dimensions(self, inputs: Mapping[str, Array | Resident]) -> dict[str, int]:
        """The lengths that these inputs give to the graph's free dimensions."""
        lengths: dict[str, int] = {}
        for declared in self._session.get_inputs():
            value = inputs[declared.name]
            shape = value.shape() if isinstance(value, ort.OrtValue) else value.shape
            lengths |= {
                free: n for free, n in zip(declared.shape, shape, strict=True) if isinstance(free, str)
            }
        return lengths

    def fetch(self, value: Resident) -> Array:
        """On the CPU, the array shares the value's memory."""
        array: Array = self._call(value.numpy)
        return array

    def _bind(self, inputs: Mapping[str, Array | Resident], outputs: Mapping[str, Resident | None]) -> Any:
        binding = self._session.io_binding()
        for name, value in inputs.items():
            if isinstance(value, ort.OrtValue):
                binding.bind_ortvalue_input(name, value)
            else:
                binding.bind_cpu_input(name, value)
        for name, value in outputs.items():
            if value is None:
                binding.bind_output(name, self._kind, self._index if self._kind == "cuda" else 0)
            else:
                binding.bind_ortvalue_output(name, value)
        # An upload from pageable memory may still be on its way when binding returns.
        binding.synchronize_inputs()
        return binding

    def _run(self, binding: Any, recording: int) -> None:
        options = ort.RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(recording))
        self._session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()

    def _providers(self, options: Any) -> tuple[str, list[Any] | None]:
        if self._kind == "cpu":
            return "CPUExecutionProvider", ["CPUExecutionProvider"]
        if self._kind == "cuda":
            _preload_cuda()
            # A search for the best algorithm would repeat for every shape.
            settings = {"device_id": self._index, "cudnn_conv_algo_search": "HEURISTIC"}
            settings["use_tf32"] = int(self.device.endswith(TF32))
            settings["enable_cuda_graph"] = int(self.records)
            return "CUDAExecutionProvider", [("CUDAExecutionProvider", settings)]
        adapters = _webgpu_adapters()
        if self._index >= len(adapters):
            raise self._device_error(f"{len(adapters)} WebGPU adapters were found")
        options.add_provider_for_devices(
            [adapters[self._index]], {"enableGraphCapture": str(int(self.records))}
        )
        return adapters[self._index].ep_name, None

    def _device_error(self, reason: str) -> DeviceError:
        fix = CUDA_FIX if self._kind == "cuda" else "It needs a Vulkan, Direct3D 12 or Metal driver."
        return DeviceError(f"device {self.device} does not work: {reason}. {fix}")

    def _call[Result](self, function: Callable[[], Result]) -> Result:
        try:
            return function() if self._kind == "cpu" else self._thread.submit(function).result()
        except Exception as error:  # onnxruntime's errors share no other base
            reason = " ".join(str(error).split())[:300]
            if is_out_of_memory(error):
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
