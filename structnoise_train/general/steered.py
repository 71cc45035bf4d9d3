"""The general model's U-Net. A digest of the file steers it, and it looks far along rows and columns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.networks.unet import Block, Head, activate

DIGEST = 32
Axis = Literal["rows", "columns"]


class _Along(nn.Module):
    """A look about 170 pixels each way along one axis, at full sharpness across it."""

    def __init__(self, width: int, axis: Axis) -> None:
        super().__init__()
        self.pool, kernel = ((4, 1), (5, 3)) if axis == "columns" else ((1, 4), (3, 5))
        self.far, self.near = Block(width, (kernel, kernel)), Block(width)

    def forward(self, state: Tensor, gain: Tensor) -> Tensor:
        runs = F.avg_pool2d(state, self.pool)
        far = F.interpolate(_update(self.far, F.avg_pool2d(runs, self.pool), gain), scale_factor=self.pool)
        return F.interpolate(far + self.near.update(runs + far), scale_factor=self.pool)


class _Level(nn.Module):
    def __init__(self, width: int, depth: int, looks: Sequence[Axis]) -> None:
        super().__init__()
        self.falling, self.rising = (nn.ModuleList(Block(width) for _ in range(depth)) for _ in range(2))
        self.first_looks, self.second_looks = (
            nn.ModuleList(_Along(width, axis) for axis in looks) for _ in range(2)
        )

    def fall(self, state: Tensor, gain: Tensor, far_gain: Tensor) -> Tensor:
        return _look(self.first_looks, _blocks(self.falling, state, gain), far_gain)

    def rise(self, state: Tensor, gain: Tensor, far_gain: Tensor) -> Tensor:
        return _blocks(self.rising, _look(self.second_looks, state, far_gain), gain)


class SteeredUNet(nn.Module):
    """Level i works at 1 / 2**(i + 1) of the resolution. Only the finest has `looks`.

    It can also read another U-Net's features, whose widths are `lateral`.
    """

    def __init__(
        self,
        planes: int,
        widths: Sequence[int],
        depths: Sequence[int],
        looks: Sequence[Axis],
        lateral: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.stem, self.out = nn.Conv2d(4 * planes, widths[0], 3, padding=1), Head(widths[0], planes)
        self.levels = nn.ModuleList(
            _Level(width, depth, () if level else looks)
            for level, (width, depth) in enumerate(zip(widths, depths, strict=True))
        )
        self.steering = nn.ModuleList(nn.Linear(DIGEST, 5 * width) for width in widths)
        self.lateral = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in zip(lateral, widths, strict=False))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.carry: nn.Module = nn.Identity()
        for parameter in (*self.out.parameters(), *self.steering.parameters()):
            parameter.data *= 0.05

    def forward(
        self, views: Tensor, digest: Tensor, lateral: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        """As many planes as there are views, and each level's features."""
        state = self.stem(F.pixel_unshuffle(views, 2).contiguous(memory_format=torch.channels_last))
        steering = [layer(digest)[..., None, None].chunk(5, 1) for layer in self.steering]
        levels, features = [level for level in self.levels if isinstance(level, _Level)], []
        for index, (shift, gain, _, far_gain, _) in enumerate(steering):
            state = (self.down[index - 1](state) if index else state) + self.carry(shift)
            if lateral:
                state = state + self.lateral[index](lateral[index])
            state = levels[index].fall(state, 1 + gain, 1 + far_gain)
            features.append(state)
        for index, (_, _, gain, _, far_gain) in reversed(list(enumerate(steering))):
            if index < len(self.up):
                state = features[index] + self.up[index](state)
            features[index] = state = levels[index].rise(state, 1 + gain, 1 + far_gain)
        return self.out(state), features


def _update(block: nn.Module, state: Tensor, gain: Tensor) -> Tensor:
    assert isinstance(block, Block)
    found: Tensor = block.second(activate(block.first(state)) * gain)
    return found


def _blocks(blocks: nn.ModuleList, state: Tensor, gain: Tensor) -> Tensor:
    for block in blocks:
        state = state + _update(block, state, gain)
    return state


def _look(looks: nn.ModuleList, state: Tensor, gain: Tensor) -> Tensor:
    return sum((look(state, gain) for look in looks), state)
