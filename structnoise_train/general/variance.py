"""The last word on the variance. It is small, so that it can learn fast and follow the network's errors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.general.steered import DIGEST
from structnoise_train.general.views import Blurs
from structnoise_train.networks.unet import Block, activate

_CELL, _WIDTH, _POWERS = 4, 32, 4
_UNAVERAGED, _VISIBLE = 0.25, 0.25


def least_variance(estimate: Tensor, grain_power: Tensor, blur: Blurs) -> Tensor:
    """Where detail stands out of the grain, few pixels are alike, so a share of the grain must stay.

    The head is too sure of itself on bright, straight fibres. `blur` has cells of 1 and 2.
    """
    detail = blur((estimate - blur(estimate, 1)).square(), 2)
    contrast = (detail / grain_power.clamp(min=1e-4)).clamp(min=1e-4).sqrt()
    return _UNAVERAGED * grain_power * (contrast - _VISIBLE).clamp(0, 1)


class VarianceHead(nn.Module):
    """For each cell, it shifts the log variance and scales its contrast. It trains nothing before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.features, self.figures = nn.Conv2d(width, _WIDTH, 1), nn.Conv2d(2 * _POWERS + 2, _WIDTH, 1)
        self.steering, self.block = nn.Conv2d(DIGEST, _WIDTH, 1), Block(_WIDTH, (1, 1))
        self.out = nn.Conv2d(_WIDTH, 2, 1)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, log_variance: Tensor, parts: Tensor, features: Tensor, digest: Tensor, mask: Tensor
    ) -> Tensor:
        """`parts` are _POWERS planes whose local power bounds the error. `features` has one for each cell."""
        planes = torch.cat([parts.detach().square(), log_variance.detach() * mask, mask], 1)
        cells = F.avg_pool2d(planes, _CELL)
        near, wide = (F.avg_pool2d(cells, side, 1, side // 2) for side in (3, 9))
        near, wide = (one[:, :-1] / one[:, -1:].clamp(min=1e-3) for one in (near, wide))
        powers = (torch.cat([near[:, :-1], wide[:, :-1]], 1) + 1e-5).log()
        figures = torch.cat([powers - wide[:, -1:], near[:, -1:] - wide[:, -1:], wide[:, -1:] / 2], 1) / 2
        state = self.figures(figures) + self.features(features.detach().float()) / 2
        state = self.block(activate(state + self.steering(digest.detach()[..., None, None])))
        shift, contrast = self.out(activate(state)).chunk(2, 1)
        contrast = contrast.tanh()
        found = torch.cat([shift - contrast * near[:, -1:], contrast], 1)
        shift, contrast = F.interpolate(found, scale_factor=_CELL, mode="bilinear").chunk(2, 1)
        return (log_variance * (1 + contrast) + shift).clamp(-12, 14)
