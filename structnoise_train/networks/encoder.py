"""The ladder's bottom-up path: a U-Net, with a one-pass estimate of the signal and of its error."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.config import LadderConfig
from structnoise_train.networks.levels import KEEPER_HALO, LevelKeeper
from structnoise_train.networks.noise.base import masked_mean
from structnoise_train.networks.noise.whitening import LINE, PATCH, Whitener
from structnoise_train.networks.unet import Head, UNet, activate

_VIEWS = 4


@dataclass(frozen=True)
class Encoded:
    """`features` has one map per level, finest first."""

    estimate: Tensor
    features: list[Tensor]

    def halves(self) -> tuple[Encoded, Encoded]:
        """Of the batch."""
        first, second = zip(*(one.chunk(2) for one in (self.estimate, *self.features)), strict=True)
        return Encoded(first[0], list(first[1:])), Encoded(second[0], list(second[1:]))


class BaseEncoder(nn.Module):
    """Planes are (N, 1, H, W) and standardised, with sides that are multiples of `stride`."""

    stride: int
    pixel_bytes: int
    # Of windows in one run of the exported graph. A GPU needs many small ones at once.
    largest_batch = 1
    variance_gain: Tensor
    variance_floor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("variance_gain", torch.ones(()))
        self.register_buffer("variance_floor", torch.zeros(()), persistent=False)
        self.keeper: LevelKeeper | None = None

    def halo(self, margin: int) -> int:
        """The context for features `margin` around a tile."""
        raise NotImplementedError

    def raw_variance(self, features: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def for_export(self) -> None:
        """Swap any part that ONNX cannot express for one that it can."""

    def kept(self, estimate: Tensor, image: Tensor, mask: Tensor) -> Tensor:
        """Training crops are smaller than the keeper's regions, so they go without it."""
        return estimate if self.training or self.keeper is None else self.keeper(estimate, image, mask)

    def variance(self, features: list[Tensor]) -> Tensor:
        """The expected squared error of the estimate, as calibrated."""
        return self.variance_gain * self.raw_variance(features) + self.variance_floor


class UNetEncoder(UNet, BaseEncoder):
    """`reach` is how far the inputs' own filters see."""

    noise_sd: Tensor

    def __init__(self, config: LadderConfig, inputs: int, outputs: int, reach: int) -> None:
        super().__init__(inputs, outputs, config.encoder, config.encoder_blocks, config.dropout, config.light)
        self.filter_reach = reach
        # Four maps of the finest level are alive at once, beside the planes that go in and out.
        self.pixel_bytes = 4 * config.encoder[0] + 64
        self.register_buffer("noise_sd", torch.ones(()))
        self.error_hidden = nn.Conv2d(config.encoder[0], 16, 1)
        self.error_out = Head(16)

    def halo(self, margin: int) -> int:
        return self.filter_reach + max(self.reach(margin), KEEPER_HALO if self.keeper else 0)

    def raw_variance(self, features: list[Tensor]) -> Tensor:
        """Training it leaves the estimate alone."""
        raw = self.error_out(activate(self.error_hidden(features[0].detach())))
        return (self.noise_sd * (0.25 * F.softplus(raw) + 1e-3)).square()


class Encoder(UNetEncoder):
    """For one detector, whose noise a fixed filter whitens."""

    largest_batch = 256
    view_gains: Tensor
    signal_share: Tensor

    def __init__(self, config: LadderConfig) -> None:
        super().__init__(config, _VIEWS, 1, LINE + PATCH)
        self.whitener = Whitener()
        self.register_buffer("view_gains", torch.ones(1, _VIEWS, 1, 1))
        self.register_buffer("signal_share", torch.zeros(()))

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
        correction, features = self.run(self._views(image, mask) * self.view_gains)
        estimate = self.signal_share * image + self.noise_sd * correction
        return Encoded(self.kept(estimate, image, mask), features)

    def _views(self, image: Tensor, mask: Tensor) -> Tensor:
        """x, A x, AᵀA x and a high-pass of x. The middle two lack the noise's structure."""
        white = self.whitener(image) * mask
        detail = image - F.avg_pool2d(image, 3, 1, 1)
        return torch.cat([image, white, self.whitener(white, transpose=True) * mask, detail * mask], 1)


def variance_loss(error: Tensor, variance: Tensor, mask: Tensor) -> Tensor:
    """The Gaussian NLL of squared errors, which only the variance learns from."""
    return 0.5 * masked_mean(error.detach() / variance + variance.log(), mask)
