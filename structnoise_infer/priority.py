"""Keep out of an acquisition's way."""

import psutil

_NICE = 10


def lower_priority() -> None:
    """Call it before a model is loaded: on Linux, only threads that start afterwards inherit it."""
    process = psutil.Process()
    process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else max(process.nice(), _NICE))
