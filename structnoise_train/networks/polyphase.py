"""Convolutions with few outputs, rewritten to give a whole square of pixels at a time.

A vector unit computes 8 or 16 output channels at once, so a convolution with one leaves most of it idle.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def square_kernels(weight: Tensor, side: int) -> Tensor:
    """For a stride of `side`: a kernel for each output and pixel of a square, in `pixel_shuffle`'s order."""
    across = torch.stack([F.pad(weight, (x, side - 1 - x)) for x in range(side)], 1)
    return torch.stack([F.pad(across, (0, 0, y, side - 1 - y)) for y in range(side)], 1).flatten(0, 2)
