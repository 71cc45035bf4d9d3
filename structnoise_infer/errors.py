"""Every failure that a user can mend. A message gives the path, what was found and what to do."""

import re

# As onnxruntime, cuBLAS, cuDNN, C++ and the system word it. A thread needs memory for its stack.
_OUT_OF_MEMORY = re.compile(
    r"failed to allocate|out of (device )?memory|bad.alloc|alloc(ation)?.failed|cannot allocate memory"
    r"|can't start new thread|failed to map segment",
    re.IGNORECASE,
)
MEMORY_ADVICE = "out of memory. Raise the process's memory limit, or try --tile 512 --threads 1."


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)) is not None


class StructnoiseError(Exception):
    """The base of all errors that structnoise raises on purpose."""

    exit_code = 1


class InputError(StructnoiseError):
    """An input is missing, damaged, ambiguous or past a limit."""


class OutputError(StructnoiseError):
    """A result cannot be written, or would replace another."""


class ModelError(StructnoiseError):
    """A model is missing, damaged, altered or of a newer format."""


class DeviceError(StructnoiseError):
    """The device that was asked for does not work."""


class TrainingError(StructnoiseError):
    """Training cannot give a sound model."""


class UsageError(StructnoiseError):
    """The options contradict each other or are out of range."""

    exit_code = 2


class MismatchError(StructnoiseError):
    """The data does not fit the model."""

    exit_code = 3


class WorkerError(StructnoiseError):
    """A cluster cannot be reached, or a worker cannot do what this process would."""


class CancelledError(StructnoiseError):
    """The caller's `cancel` event was set."""
