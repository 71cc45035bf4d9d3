"""The ladder's bottom-up path: a U-Net, with a one-pass estimate of the signal and of its error."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.config import LadderConfig
from structnoise_train.noise.base import masked_mean
from structnoise_train.noise.whitening import LINE, PATCH, Whitener

_VIEWS = 4


def activate(values: Tensor) -> Tensor:
    # With a plain ReLU, whole channels die at the learning rates that a short run needs.
    return F.leaky_relu(values, 0.1)


class Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.dropout = nn.Dropout2d(dropout) if dropout else nn.Identity()
        self.second.weight.data *= 0.3

    def forward(self, values: Tensor) -> Tensor:
        update: Tensor = self.second(self.dropout(activate(self.first(values))))
        return values + update


def blocks(count: int, width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(*(Block(width, dropout) for _ in range(count)))


@dataclass(frozen=True)
class Encoded:
    """`features` has one map per level, finest first."""

    estimate: Tensor
    features: list[Tensor]


class Encoder(nn.Module):
    """Planes are (N, 1, H, W), standardised, with sides that are multiples of `stride`."""

    view_gains: Tensor
    signal_share: Tensor
    noise_sd: Tensor
    variance_gain: Tensor

    def __init__(self, config: LadderConfig) -> None:
        super().__init__()
        widths = config.encoder
        self.stride = 2 ** len(widths)
        self.halo = LINE + PATCH + 6 + self.stride + 8 * config.encoder_blocks * (self.stride - 1)
        self.whitener = Whitener()
        self.register_buffer("view_gains", torch.ones(1, _VIEWS, 1, 1))
        self.register_buffer("signal_share", torch.zeros(()))
        self.register_buffer("noise_sd", torch.ones(()))
        self.register_buffer("variance_gain", torch.ones(()))

        self.stem = nn.Conv2d(4 * _VIEWS, widths[0], 3, padding=1)
        self.falling, self.rising = (
            nn.ModuleList(blocks(config.encoder_blocks, width, config.dropout) for width in widths)
            for _ in range(2)
        )
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.out = nn.Conv2d(widths[0], 4, 3, padding=1)
        self.error_hidden, self.error_out = nn.Conv2d(widths[0], 16, 1), nn.Conv2d(16, 4, 3, padding=1)

    def prepare(self, whitener: Whitener, images: Tensor, mask: Tensor, noise_sd: float) -> None:
        """Take over the noise model's filter, and scale the inputs and outputs to these images."""
        self.whitener.load_state_dict(whitener.state_dict())
        powers = torch.stack(
            [masked_mean(view.square(), mask) for view in self._views(images, mask).chunk(_VIEWS, 1)]
        )
        self.view_gains.copy_(powers.rsqrt().view_as(self.view_gains))
        self.noise_sd.fill_(noise_sd)
        # The best plain rescaling of the input, which leaves the network a correction of the noise's size.
        self.signal_share.copy_((1 - noise_sd**2 / powers[0]).clamp(min=0))

    def forward(self, image: Tensor, mask: Tensor) -> Encoded:
        views = F.pixel_unshuffle(self._views(image, mask) * self.view_gains, 2)
        state = self.stem(views.contiguous(memory_format=torch.channels_last))
        features = []
        for level, block in enumerate(self.falling):
            state = block(self.down[level - 1](state) if level else state)
            features.append(state)
        for level in reversed(range(len(features))):
            if level < len(self.up):
                state = features[level] + self.up[level](state)
            features[level] = state = self.rising[level](state)
        correction = F.pixel_shuffle(self.out(state), 2).float()
        return Encoded(self.signal_share * image + self.noise_sd * correction, features)

    def variance(self, finest: Tensor) -> Tensor:
        """The expected squared error of the estimate. Training it leaves the estimate alone."""
        raw = F.pixel_shuffle(self.error_out(activate(self.error_hidden(finest.detach()))), 2).float()
        return self.variance_gain * (self.noise_sd * (0.25 * F.softplus(raw) + 1e-3)).square()

    def _views(self, image: Tensor, mask: Tensor) -> Tensor:
        """x, A x, AᵀA x and a high-pass of x. The middle two lack the noise's structure."""
        white = self.whitener(image) * mask
        detail = image - F.avg_pool2d(image, 3, 1, 1)
        return torch.cat([image, white, self.whitener(white, transpose=True) * mask, detail * mask], 1)
