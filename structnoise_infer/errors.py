"""Every failure that a user can mend. A message gives the path, what was found and what to do."""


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
