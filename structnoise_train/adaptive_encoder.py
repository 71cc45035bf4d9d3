"""The encoder for any noise. It corrects a Wiener estimate, and is told what the noise is like."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.engine.bands import BANDS, FIGURES, FILTERED, HALO
from structnoise_train.config import LadderConfig
from structnoise_train.networks.encoder import BaseEncoder, Encoded
from structnoise_train.networks.unet import Block, activate

_KNEE, _BRIGHTEST, _DIGEST = 8.0, 8.0, 32
_RUN, _GATE = 12, 0.25


class _Columns(nn.Module):
    """A look far up and down each column at its full sharpness, which tells a stripe from the specimen."""

    REACH = 96

    def __init__(self, width: int) -> None:
        super().__init__()
        self.far, self.near = Block(width, ((5, 3), (5, 3))), Block(width)

    def forward(self, state: Tensor) -> Tensor:
        runs = F.avg_pool2d(state, (4, 1))
        far = F.interpolate(self.far.update(F.avg_pool2d(runs, (2, 1))), scale_factor=(2, 1))
        return state + F.interpolate(far + self.near.update(runs + far), scale_factor=(4, 1))


class AdaptiveEncoder(BaseEncoder):
    """`bands` and `figures` (N, FIGURES, 1, 1) come from `Filters`, whose unit is `noise_sd`.

    Noise with a direction must run down the columns.
    """

    def __init__(self, config: LadderConfig) -> None:
        super().__init__(config, BANDS + 4, 1 + BANDS, HALO + 2 + 2 * _Columns.REACH)
        # One more map, and the bands with their transforms.
        self.pixel_bytes += config.encoder[0] + 32
        self.digest = nn.Conv2d(FIGURES, _DIGEST, 1)
        self.steering = nn.ModuleList(nn.Conv2d(_DIGEST, 3 * width, 1) for width in config.encoder)
        self.first_look, self.second_look = (_Columns(config.encoder[0]) for _ in range(2))
        for parameter in self.out.parameters():
            parameter.data *= 0.05

    def forward(self, image: Tensor, mask: Tensor, bands: Tensor, figures: Tensor) -> Encoded:
        wiener = image - bands[:, 1:FILTERED].sum(1, keepdim=True)
        local = F.avg_pool2d(wiener, 5, 1, 2) / F.avg_pool2d(mask, 5, 1, 2).clamp(min=0.01)
        sizes = (1 + (2 * figures[:, : FILTERED + 2]).exp()).sqrt()
        brightness = (wiener / (sizes[:, -1:] * self.noise_sd)).clamp(-_BRIGHTEST, _BRIGHTEST)
        scaled = bands[:, :FILTERED] / sizes[:, :FILTERED]
        views = torch.cat([scaled, wiener - local, bands[:, FILTERED:]], 1) / self.noise_sd
        runs = _one_sided(image, mask) / (sizes[:, 2:3] * self.noise_sd)
        # Under faint noise an edge may stand a thousand units high.
        views = _KNEE * (torch.cat([views, brightness, runs], 1) / _KNEE).asinh() * mask
        digest = activate(self.digest(figures))
        found, features = self.run(views, [layer(digest).chunk(3, 1) for layer in self.steering])
        # A gate for each band lets the network put back a bright line by a decision, and not draw it anew.
        correction = self.noise_sd * found[:, :1] + (_GATE * found[:, 1:] * bands).sum(1, keepdim=True)
        return Encoded(self.kept(wiener + correction, image, mask), features)

    def fall(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        state = _steered(self.falling[level], state + steering[0], steering[1])
        return state if level else self.first_look(state)

    def rise(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        return _steered(self.rising[level], state if level else self.second_look(state), steering[2])


def _one_sided(image: Tensor, mask: Tensor) -> Tensor:
    """Each pixel less the mean above it, and less that below. One of them is clean at a stripe's end."""
    padded = F.pad(torch.cat([image, mask], 1), (0, 0, _RUN - 1, _RUN - 1))
    sums, counts = F.avg_pool2d(padded, (_RUN, 1), 1).chunk(2, 1)
    means = sums / counts.clamp(min=0.01)
    return image - torch.cat([means[:, :, : 1 - _RUN], means[:, :, _RUN - 1 :]], 1)


def _steered(blocks: nn.Module, state: Tensor, gains: Tensor) -> Tensor:
    for block in blocks.children():
        assert isinstance(block, Block)
        state = state + block.second(activate(block.first(state)) * (1 + gains))
    return state
