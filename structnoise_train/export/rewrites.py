"""Layers and operators that compute what the trained ones do, in the forms that onnxruntime runs fastest."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from onnxscript import opset18 as op
from torch import Tensor, nn

from structnoise_train.networks.polyphase import square_kernels
from structnoise_train.networks.unet import Head


class Blocked(nn.Module):
    """The identity, as a convolution.

    On a CPU, onnxruntime keeps what a convolution gives in a blocked layout, and folds sums into
    convolutions. One term in the plain layout makes it convert every sum that follows, there and back.
    """

    def forward(self, values: Tensor) -> Tensor:
        channels = values.shape[1]
        return F.conv2d(values, values.new_ones(channels, 1, 1, 1), groups=channels)


def widened(head: Head) -> nn.Conv2d:
    """A head of one plane, as a convolution with sixteen outputs: the pixels of a 4×4 square."""
    assert head.bias is not None
    if head.side == 4:
        wide = nn.Conv2d(head.in_channels, 16, 3, padding=1)
        wide.load_state_dict(head.state_dict())
        return wide
    wide = nn.Conv2d(head.in_channels, 16, 4, stride=2, padding=1)
    # These run over the pixels of a 2×2 square, then over the squares of a 4×4 one.
    parts = {"weight": square_kernels(head.weight, 2), "bias": head.bias.repeat_interleave(4)}
    order = torch.arange(16).view(2, 2, 2, 2).permute(2, 0, 3, 1).flatten()
    wide.load_state_dict({name: part[order] for name, part in parts.items()})
    return wide


def tuned[Network: nn.Module](ladder: Network) -> Network:
    """A copy for export of a decoder, or of a network with an `encoder` and a `decoder`."""
    ladder = copy.deepcopy(ladder)
    for name, layer in list(ladder.named_modules()):
        if name.endswith(".carry"):
            ladder.set_submodule(name, Blocked())
        elif name.startswith("encoder.") and isinstance(layer, nn.ConvTranspose2d):
            ladder.set_submodule(name, nn.Sequential(layer, Blocked()))
        elif name.startswith("encoder.") and isinstance(layer, Head) and layer.out_channels == 4:
            ladder.set_submodule(name, nn.Sequential(widened(layer), nn.PixelShuffle(4)))
    return ladder


def _constant(values: Any) -> Any:
    return op.Constant(value=numpy_helper.from_array(np.asarray(values, np.float32)))


def _pixel_unshuffle(self: Any, downscale_factor: int) -> Any:
    """A convolution that picks pixels is several times faster than a transposition."""
    channels, side = self.shape[1], downscale_factor
    picks = np.eye(channels * side**2).reshape(-1, channels, side, side)
    if channels > 4 and (spare := -channels % 4):
        # onnxruntime's WebGPU plugin gives wrong values for nine input channels, with no error.
        pads: Any = op.Constant(value_ints=[0, 0, 0, 0, 0, spare, 0, 0])
        self = op.Pad(self, pads)
        picks = np.pad(picks, [(0, 0), (0, spare), (0, 0), (0, 0)])
    return op.Conv(self, _constant(picks), strides=[side, side])


def _softplus(self: Any) -> Any:
    """onnxruntime's own is not vectorised. Above 20, softplus is the identity in float32."""
    return op.Max(self, op.Log(op.Add(op.Exp(op.Min(self, _constant(20))), _constant(1))))


def _asinh(self: Any) -> Any:
    """Nor is its asinh."""
    size = op.Log(op.Add(op.Abs(self), op.Sqrt(op.Add(op.Mul(self, self), _constant(1)))))
    return op.Mul(size, op.Clip(op.Mul(self, _constant(1e8)), _constant(-1), _constant(1)))


def _gather(self: Any, dim: int, index: Any) -> Any:
    """The exporter would cast the indices to int64, which WebGPU lacks."""
    return op.GatherElements(self, index, axis=dim)


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.pixel_unshuffle.default: _pixel_unshuffle,
    torch.ops.aten.softplus.default: _softplus,
    torch.ops.aten.asinh.default: _asinh,
    torch.ops.aten.gather.default: _gather,
}
