"""The encoder for any noise. It corrects a Wiener estimate, and is told what the noise is like."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.adaptive.bands import BANDS, FIGURES, HALO
from structnoise_train.config import LadderConfig
from structnoise_train.encoder import BaseEncoder, Encoded
from structnoise_train.unet import Block, activate

_KNEE, _BRIGHTEST, _DIGEST = 8.0, 8.0, 32
_RUN = 12
_STRIP, _STRIPS, _STRIP_LEVELS = 16, 5, 2


class AdaptiveEncoder(BaseEncoder):
    """`bands` and `figures` (N, FIGURES, 1, 1) come from `Filters`, whose unit is `noise_sd`.

    Noise with a direction must run down the columns.
    """

    def __init__(self, config: LadderConfig) -> None:
        super().__init__(config, BANDS + 4, 1, HALO + 2 + _STRIP_LEVELS * _STRIP * (_STRIPS // 2 + 1))
        self.digest = nn.Conv2d(FIGURES, _DIGEST, 1)
        self.steering = nn.ModuleList(nn.Conv2d(_DIGEST, 3 * width, 1) for width in config.encoder)
        self.strips = nn.ModuleList(
            nn.Conv2d(width, width, (1, 3), padding=(0, 1)) for width in config.encoder[:_STRIP_LEVELS]
        )
        for parameter in self.out.parameters():
            parameter.data *= 0.05

    def forward(self, image: Tensor, mask: Tensor, bands: Tensor, figures: Tensor) -> Encoded:
        wiener = image - bands[:, 1:].sum(1, keepdim=True)
        local = F.avg_pool2d(wiener, 5, 1, 2) / F.avg_pool2d(mask, 5, 1, 2).clamp(min=0.01)
        sizes = (1 + (2 * figures[:, : BANDS + 2]).exp()).sqrt()
        brightness = (wiener / (sizes[:, -1:] * self.noise_sd)).clamp(-_BRIGHTEST, _BRIGHTEST)
        views = torch.cat([bands / sizes[:, :BANDS], wiener - local], 1) / self.noise_sd
        runs = _one_sided(image, mask) / (sizes[:, 2:3] * self.noise_sd)
        # Under faint noise an edge may stand a thousand units high.
        views = _KNEE * (torch.cat([views, brightness, runs], 1) / _KNEE).asinh() * mask
        digest = activate(self.digest(figures))
        correction, features = self.run(views, [layer(digest).chunk(3, 1) for layer in self.steering])
        return Encoded(wiener + self.noise_sd * correction, features)

    def fall(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        return _steered(self.falling[level], state + steering[0], steering[1])

    def rise(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        if level < _STRIP_LEVELS:
            # Long means down the columns tell a stripe from the specimen.
            rows = _STRIP >> (level + 1)
            means = F.avg_pool2d(state, (rows, 1))
            means = F.avg_pool2d(means, (_STRIPS, 1), 1, (_STRIPS // 2, 0))
            state = state + F.interpolate(self.strips[level](means), scale_factor=(rows, 1))
        return _steered(self.rising[level], state, steering[2])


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
