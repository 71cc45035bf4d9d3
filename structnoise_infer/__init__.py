"""Denoise images with a frozen model. Needs neither torch nor onnx.

Names are imported on first use, so that the command line starts without numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from structnoise_infer.errors import (
    CancelledError,
    DeviceError,
    InputError,
    MismatchError,
    ModelError,
    OutputError,
    StructnoiseError,
    UsageError,
    WorkerError,
)
from structnoise_infer.settings import Settings, Stripes
from structnoise_infer.version import __version__

__all__ = [
    "CancelledError",
    "Denoised",
    "DeviceError",
    "InputError",
    "Interval",
    "LeftOut",
    "Measurement",
    "MismatchError",
    "ModelError",
    "Outcome",
    "OutputError",
    "Result",
    "Settings",
    "Stripes",
    "StructnoiseError",
    "UsageError",
    "WorkerError",
    "__version__",
    "check",
    "denoise",
    "denoise_batch",
    "denoise_file",
    "load_model",
    "measure",
    "measure_function",
    "open_result",
    "watch",
    "write_csv",
]

_MODULES = {
    "Denoised": "jobs.array",
    "LeftOut": "images.finding",
    "Outcome": "jobs.job",
    "check": "checks",
    "denoise": "jobs.array",
    "denoise_batch": "jobs.batch",
    "denoise_file": "jobs.batch",
    "load_model": "catalog",
    "Interval": "measuring.functions",
    "Measurement": "measuring.regions",
    "measure": "measuring.regions",
    "measure_function": "measuring.functions",
    "Result": "results.opening",
    "open_result": "results.opening",
    "watch": "jobs.watch",
    "write_csv": "measuring.table",
}

if TYPE_CHECKING:
    from structnoise_infer.catalog import load_model
    from structnoise_infer.checks import check
    from structnoise_infer.images.finding import LeftOut
    from structnoise_infer.jobs.array import Denoised, denoise
    from structnoise_infer.jobs.batch import denoise_batch, denoise_file
    from structnoise_infer.jobs.job import Outcome
    from structnoise_infer.jobs.watch import watch
    from structnoise_infer.measuring.functions import Interval, measure_function
    from structnoise_infer.measuring.regions import Measurement, measure
    from structnoise_infer.measuring.table import write_csv
    from structnoise_infer.results.opening import Result, open_result
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
