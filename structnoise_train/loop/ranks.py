"""The processes that torchrun starts for one run. Rank 0 leads: it keeps the time and writes the files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

# The others wait while the leader exports, which takes the largest preset minutes.
_PATIENCE = timedelta(hours=1)


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join the other ranks, if torchrun started any."""
    if size() == 1 or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if size() > 1 else 0


def size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def led[Result](work: Callable[[], Result]) -> Result:
    """The leader does the work, and all get its result. If it fails, torchrun stops the others."""
    shared: list[Any] = [None if dist.is_initialized() and rank() else work()]
    if dist.is_initialized():
        dist.broadcast_object_list(shared, device=torch.device("cpu"))
    result: Result = shared[0]
    return result
