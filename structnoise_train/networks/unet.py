"""The U-Net that the encoders, and the general model's reader of spectra, are built on."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.tiling import round_up

type Kernels = tuple[int | tuple[int, int], int | tuple[int, int]]
FULL, LIGHT, POINTWISE = (3, 3), (3, 1), (1, 1)


def activate(values: Tensor) -> Tensor:
    # With a plain ReLU, whole channels die at the learning rates that a short run needs.
    return F.leaky_relu(values, 0.1)


class Block(nn.Module):
    """A residual block of two convolutions, whose kernels have these sides."""

    def __init__(self, width: int, kernels: Kernels = FULL, dropout: float = 0.0) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, kernel, padding="same") for kernel in kernels)
        self.dropout = nn.Dropout2d(dropout) if dropout else nn.Identity()
        self.second.weight.data *= 0.3

    def forward(self, values: Tensor) -> Tensor:
        return values + self.update(values)

    def update(self, values: Tensor) -> Tensor:
        found: Tensor = self.second(self.dropout(activate(self.first(values))))
        return found


def blocks(count: int, width: int, kernels: Kernels, dropout: float) -> nn.Sequential:
    return nn.Sequential(*(Block(width, kernels, dropout) for _ in range(count)))


def cells_seen(layers: nn.Module) -> int:
    """How far a chain of convolutions sees, in cells of its input."""
    return sum(max(layer.kernel_size) // 2 for layer in layers.modules() if isinstance(layer, nn.Conv2d))


class Head(nn.Conv2d):
    """From features to planes of `side` times their resolution."""

    def __init__(self, width: int, planes: int = 1, side: int = 2) -> None:
        super().__init__(width, side**2 * planes, 3, padding=1)
        self.side = side

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(super().forward(input), self.side).float()


class UNet(nn.Module):
    """Level i works at 1 / 2**(i + 1) of the resolution. Sides are multiples of `stride`.

    The `light` finest levels have light blocks.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        depth: int = 1,
        dropout: float = 0.0,
        light: int = 0,
    ) -> None:
        super().__init__()
        # The exported heads give squares of 4×4 pixels, however few levels there are.
        self.stride = max(4, 2 ** len(widths))
        self.stem = nn.Conv2d(4 * inputs, widths[0], 3, padding=1)
        self.falling, self.rising = (
            nn.ModuleList(
                blocks(depth, width, LIGHT if level < light else FULL, dropout)
                for level, width in enumerate(widths)
            )
            for _ in range(2)
        )
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.out = Head(widths[0], outputs)

    def reach(self, margin: int) -> int:
        """The input that it takes, around a box on the stride's grid, for features `margin` around it."""
        for level, layers in enumerate(self.rising):
            margin = round_up(margin, 2 << level) + (2 << level) * cells_seen(layers)
        return (
            margin + sum((2 << level) * cells_seen(layers) for level, layers in enumerate(self.falling)) + 2
        )

    def run(self, planes: Tensor, steering: Sequence[tuple[Tensor, ...]] = ()) -> tuple[Tensor, list[Tensor]]:
        """The output planes and each level's features. `steering` goes to each level's `fall` and `rise`."""
        steering = steering or [()] * len(self.falling)
        state = self.stem(F.pixel_unshuffle(planes, 2).contiguous(memory_format=torch.channels_last))
        features = []
        for level, steer in enumerate(steering):
            state = self.fall(level, self.down[level - 1](state) if level else state, steer)
            features.append(state)
        for level in reversed(range(len(features))):
            if level < len(self.up):
                state = features[level] + self.up[level](state)
            features[level] = state = self.rise(level, state, steering[level])
        return self.out(state), features

    def fall(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        found: Tensor = self.falling[level](state)
        return found

    def rise(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        found: Tensor = self.rising[level](state)
        return found
