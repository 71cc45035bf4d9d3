"""The network that reads a file's periodograms, and says how much of each frequency is noise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.adaptive.periodograms import FEATURES, GRID, RADIUS
from structnoise_train.unet import UNet

_MARGIN = 8


class Reader(UNet):
    def __init__(self) -> None:
        super().__init__(FEATURES, 2, (24, 32, 32, 32))
        self.out.weight.data *= 0.1

    def forward(self, features: Tensor) -> Tensor:
        """(N, 2, rows, columns): the noise's and the signal's power, as logs of shares of the base."""
        # Put zero frequency inside the picture, with the mirrored half-plane beside it.
        mirrored = features.flip(2).roll(1, 2)
        left, right = mirrored[..., 1 : _MARGIN + 1].flip(3), mirrored[..., -_MARGIN:-1].flip(3)
        found = self.run(torch.cat([left, features, right], 3).roll(GRID // 2, 2))[0]
        total, odds = found.roll(GRID // 2, 2)[..., _MARGIN : 1 - _MARGIN].chunk(2, 1)
        odds = (3 * odds).clamp(-12, 12)
        return total.clamp(-4, 4) - F.softplus(torch.cat([-odds, odds], 1))


def reading_loss(log_shares: Tensor, true_shares: Tensor, base: Tensor) -> Tensor:
    """Whittle's likelihood of both true periodograms, plus the log error of the Wiener filter."""
    weights = torch.from_numpy(1 / (RADIUS + 0.05)).to(base)
    # Power under a thousandth of the total moves no filter, and cannot be read.
    ratio = (true_shares + 1e-3) / (log_shares.exp() + 1e-3)
    whittle = ((30 * (ratio / 30).log1p() - ratio.log()) * weights).mean() / weights.mean()
    # The signal's share is how much of the noise passes, and the other way round.
    error = (log_shares.softmax(1).flip(1).square() * true_shares * base).sum((1, 2, 3))
    return whittle + (error + 1e-5 * base.sum()).log().mean()
