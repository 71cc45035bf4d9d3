"""The general model. It predicts the noise and subtracts it, so what it does not know stays as it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from structnoise_train.config import LadderConfig
from structnoise_train.general.reader import FILTERS, Reader
from structnoise_train.general.steered import SteeredUNet
from structnoise_train.general.variance import VarianceHead
from structnoise_train.general.views import Blurs, FourierFilters, Steps, lesser, runs, squash, unsquash
from structnoise_train.networks.decoder import Decoder
from structnoise_train.networks.ladder import draw_normals, precision

STRIDE, HALO, PIXEL_BYTES = 32, 288, 420
# However small a plane is, its filters take a block of 256×256.
LARGEST_BATCH = 128
_FIRST, _SECOND = (48, 64, 80, 96), (32, 48, 48, 48)
_LOUD, _ENVELOPE = slice(FILTERS - 1, FILTERS), slice(FILTERS, None)

type Filters = Callable[[Tensor, slice], Tensor]


@dataclass(frozen=True)
class Noise:
    """One pass's opinion. `log_variance` is that of the error of the image less both parts."""

    structured: Tensor
    grain: Tensor
    log_variance: Tensor
    features: list[Tensor]


class Encoder(nn.Module):
    """Two passes. Filters and differences only propose what may be noise; a pass takes shares of them.

    The first must cancel noise that may be ten times its own error. The second sees what that left,
    scaled to the first one's error bars. Planes are (N, 1, H, W), in the survey's unit and 0 where masked.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first = SteeredUNet(16, _FIRST, (1, 2, 2, 1), ("columns", "rows"))
        self.second = SteeredUNet(8, _SECOND, (1, 1, 1, 1), ("columns",), _FIRST)
        self.variance_head = VarianceHead(_SECOND[1])
        self.filters: Callable[[Tensor, Tensor], Filters] = FourierFilters

    def forward(
        self, image: Tensor, mask: Tensor, kernels: Tensor, digest: Tensor, brightness_gain: Tensor
    ) -> tuple[Noise, Noise]:
        blur, filters = Blurs(mask), self.filters(kernels, image)
        first = self._first_pass(image, blur, filters, digest, brightness_gain)
        return first, self._second_pass(image, blur, filters, digest, first)

    def _first_pass(
        self, image: Tensor, blur: Blurs, filters: Filters, digest: Tensor, brightness_gain: Tensor
    ) -> Noise:
        mask, blurs = blur.mask, [blur(image, cell) for cell in (1, 4, 16, 32)]
        details = [squash(image - one) for one in blurs[1:]]
        across, down = Steps(image, mask, 3), Steps(image, mask, 2)
        spikes, along = lesser(across.peak, down.peak), runs(details[1], mask)
        picked, loud = (filters(details[1], slice(FILTERS)) * mask).split_with_sizes([FILTERS - 1, 1], 1)
        # Near an edge a narrow filter sees only a part of a wave or a stripe.
        loud = loud / filters(mask, _ENVELOPE).detach().clamp(min=0.2)
        brightness = (blurs[1] * brightness_gain).clamp(-8, 8)
        views = [*details, squash(across.before), squash(down.before), brightness, picked, mask]
        views += [details[1] - along, loud, squash(spikes)]
        with precision(image):
            found, features = self.first(torch.cat(views, 1), digest)
        free, log_variance, shares, gates, run_shares, loud_share, spike_gate = found.split_with_sizes(
            [2, 1, FILTERS - 1, 4, 4, 1, 1], 1
        )
        free = unsquash(free)
        gated = _gate(gates) * torch.cat([across.line, down.line, image - blurs[0], blurs[0] - blurs[1]], 1)
        structured = free[:, :1] + _total((shares + 0.1) * picked) + _total(0.25 * run_shares * along)
        structured = structured + loud_share * loud + _total(gated[:, :2])
        grain = free[:, 1:] + _total(gated[:, 2:]) + _gate(spike_gate) * spikes
        return Noise(structured * mask, grain * mask, (2 * log_variance - 2).clamp(-12, 14), features)

    def _second_pass(
        self, image: Tensor, blur: Blurs, filters: Filters, digest: Tensor, first: Noise
    ) -> Noise:
        mask, estimate = blur.mask, image - first.structured - first.grain
        log_sd = blur(first.log_variance.detach() * mask, 4).clamp(-6, 1) / 2
        sd = log_sd.exp()
        details = [estimate - blur(estimate, cell) for cell in (1, 4, 16)]
        left = filters(squash(details[2]), _LOUD) * mask
        across, down = Steps(estimate.detach(), mask, 3), Steps(estimate.detach(), mask, 2)
        lines, light = across.peak, blur(first.grain, 16)
        scaled = [
            3 * details[0],
            details[1],
            0.5 * details[2],
            left,
            0.3 * first.grain,
            0.15 * first.structured,
        ]
        views = squash(torch.cat(scaled, 1) / sd)
        with precision(image):
            found, features = self.second(torch.cat([views, log_sd / 2, mask], 1), digest, first.features)
        free, log_variance, left_share, grain_share, gates = found.split_with_sizes([2, 1, 1, 1, 3], 1)
        free = sd * free
        gated = _gate(gates + 1) * torch.cat([lines, lesser(lines, down.peak), -light], 1)
        structured = first.structured + free[:, :1] + 0.25 * left_share * left + gated[:, :1]
        grain = first.grain + free[:, 1:] + 0.25 * grain_share * sd * views[:, 4:5] + _total(gated[:, 1:])
        structured, grain = structured * mask, grain * mask
        parts = torch.cat([structured, grain, *details[:2]], 1)
        log_variance = (first.log_variance.detach() + log_variance).clamp(-12, 14)
        log_variance = self.variance_head(log_variance, parts, features[1], digest, mask)
        return Noise(structured, grain, log_variance, features)


class General(nn.Module):
    """The decoder draws the encoder's error, in units of its sd."""

    def __init__(self) -> None:
        super().__init__()
        self.reader, self.encoder = Reader(), Encoder()
        self.decoder = Decoder(LadderConfig(encoder=_SECOND, decoder=(0, 16, 16), latents=(0, 8, 8)))

    def sample(self, features: Sequence[Tensor]) -> Tensor:
        normals = draw_normals(features, self.decoder.latents)
        with precision(features[0]):
            found: Tensor = self.decoder(self.decoder.contexts(features), normals)
        return found


def _gate(logits: Tensor) -> Tensor:
    """Mostly shut. It lets a dead line, a spike or a photon go by a decision, however large that is."""
    return (2 * logits - 6).sigmoid()


def _total(planes: Tensor) -> Tensor:
    return planes.sum(1, keepdim=True)
