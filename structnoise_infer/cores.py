"""What this machine has to compute with."""

import os
import subprocess
from functools import cache


def usable_cores() -> int:
    """A batch system or `taskset` may allow this process fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def nvidia_cards() -> list[str]:
    """Each card's name, driver and compute capability, which decide between CUDA 12 and 13."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        found = subprocess.run(
            query, capture_output=True, text=True, errors="replace", timeout=20, check=True
        )
    except OSError, subprocess.SubprocessError:
        return []
    return found.stdout.strip().splitlines()
