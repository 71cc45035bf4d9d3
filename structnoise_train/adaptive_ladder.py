"""The ladder of the models that `train --from` makes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.engine.bands import Filters
from structnoise_train.adaptive_encoder import AdaptiveEncoder
from structnoise_train.config import LadderConfig
from structnoise_train.networks.encoder import Encoded
from structnoise_train.networks.ladder import Ladder

_REGIONS = ((1, 1), (3, 3), (8, 8), (1, 16), (16, 1), (24, 24))


class AdaptiveLadder(Ladder):
    """Its decoder draws the estimate's error, and not the signal.

    `encode` needs `specialise`. Features of a `turned` ladder are transposed; planes never are.
    """

    filters: Filters
    turned = False

    def __init__(self, config: LadderConfig) -> None:
        super().__init__(config, AdaptiveEncoder)

    def specialise(self, filters: Filters) -> None:
        """Serve one detector from now on. The filters are in the units of the standardised images."""
        self.filters, self.turned = filters, filters.turned is not None
        self.encoder.noise_sd.fill_(filters.unit)
        self.decoder.signal_sd.fill_(filters.unit)

    def encode(self, image: Tensor, mask: Tensor) -> Encoded:
        filters, image, mask = self.filters.turned or self.filters, self._turn(image), self._turn(mask)
        bands = filters.split(image.masked_fill(mask == 0, torch.nan)[:, 0].cpu().numpy())
        figures = torch.from_numpy(filters.figures)[None].to(image)
        encoded = self.encode_bands(image, mask, torch.from_numpy(bands).to(image), figures)
        return Encoded(self._turn(encoded.estimate), encoded.features)

    def encode_bands(self, image: Tensor, mask: Tensor, bands: Tensor, figures: Tensor) -> Encoded:
        return self._encode([image * mask, mask, bands * mask], figures[..., None, None])

    def variance(self, features: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        return self._turn(super().variance(features, (size[-1], size[-2]) if self.turned else size))

    def sample(
        self, features: Sequence[Tensor], size: Sequence[int], divergences: list[Tensor] | None = None
    ) -> Tensor:
        return self._turn(
            super().sample(features, (size[-1], size[-2]) if self.turned else size, divergences)
        )

    def deviation(self, encoded: Encoded) -> Tensor:
        return self.sample(encoded.features, encoded.estimate.shape)

    def sampling_loss(self, encoded: Encoded, truth: Tensor, mask: Tensor) -> Tensor:
        """The ranked probability score of two samples, on pixels and on the means of regions.

        It is least where the samples are spread like the real error. Training it leaves the estimate alone.
        """
        twice = [level.detach().repeat(2, 1, 1, 1) for level in encoded.features]
        first, second = self.sample(twice, truth.shape).chunk(2)
        error = truth - encoded.estimate.detach()
        gaps = torch.cat([first - error, second - error, first - second, error], 1) * mask
        sizes = [F.avg_pool2d(gaps, region, ceil_mode=True).abs().mean((0, 2, 3)) for region in _REGIONS]
        return torch.stack([(a + b - between) / (scale + 1e-3) for a, b, between, scale in sizes]).mean() / 2

    def _turn(self, planes: Tensor) -> Tensor:
        return planes.mT if self.turned else planes
