"""Training the ladder on noisy images alone, with the frozen noise model as its likelihood."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from structnoise_train.config import Config
from structnoise_train.data.standardised import Data
from structnoise_train.networks.encoder import variance_loss
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.noise.base import NoiseModel, masked_mean

HEAD_WEIGHT, VALIDATION_PIXELS = 0.1, 2**17
_KL_WARM_UP, _RAGGED_SHARE = 0.2, 0.1


class LadderTask(ABC):
    """What every method shares: batches of real images, and the ELBO. `shot` is the mean shot variance."""

    def __init__(self, ladder: Ladder, config: Config, data: Data, noise: NoiseModel, seed: int) -> None:
        assert data.images is not None
        self.config, self.data, self.images, self.noise = config, data, data.images, noise
        frames = self.images.train
        self.side = min(config.schedule.crop, frames.side, data.darks.train.side)
        batch = config.schedule.crops(self.side, frames.device.type)
        self.epoch_steps = max(1, frames.pixels // (batch * self.side**2))
        self.network: Ladder = ladder.to(frames.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        crops, mask = frames.crops(np.random.default_rng(seed), 2**20 // self.side**2, self.side)
        self.shot = masked_mean(data.shot(crops), mask)
        ladder.prepare(noise.whitener, crops, mask, float(1 + self.shot) ** 0.5)

    @abstractmethod
    def renew(self, averaged: Ladder, step: int, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]: ...

    @abstractmethod
    def validate(self, averaged: Ladder) -> float: ...

    def batch(self, side: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Crops, their mask, and the part of the mask that is a made-up edge."""
        frames = self.images.train
        image, mask = frames.crops(rng, self.config.schedule.crops(side, frames.device.type), side)
        # Images are padded to the stride, so the network must know an edge that is not its input's.
        edge = torch.ones_like(mask[:1])
        if rng.random() < _RAGGED_SHARE:
            rows, columns = side - rng.integers(min(16, side // 2), size=2)
            edge[..., rows:, :] = edge[..., columns:] = 0
        return image, mask * edge, edge

    def elbo(
        self, ladder: Ladder, features: list[Tensor], image: Tensor, mask: Tensor, done: float
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The negative ELBO a pixel, the sample behind it, and its terms."""
        found: list[Tensor] = []
        sample, divergences = ladder.sample(features, image.shape, found), torch.stack(found[::-1])
        nll = self.noise.nll(image - sample, mask, self.data.shot(sample.detach()))
        pixels = mask.sum().clamp(min=1)
        terms = {f"kl_{level + 1}": kl.sum() / pixels for level, kl in enumerate(divergences)}
        free = self.config.free_bits * image[0].numel() / 64**2
        bound = nll + min(1, done / _KL_WARM_UP) * divergences.clamp(min=free).sum() / pixels
        return bound, sample, {"reconstruction": nll, **terms}


class HdnTask(LadderTask):
    """HDN as published. The one-pass heads only learn the mean and spread of its samples."""

    def renew(self, averaged: Ladder, step: int, rng: np.random.Generator) -> None:
        pass

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        image, mask, _ = self.batch(self.side, rng)
        encoded = self.network.encode(image, mask)
        bound, sample, figures = self.elbo(self.network, encoded.features, image, mask, done)
        error = (encoded.estimate - sample.detach()).square()
        heads = masked_mean(error, mask) / self.noise.typical_sd(self.shot).square()
        heads = heads + variance_loss(error, self.network.variance(encoded.features, image.shape), mask)
        return bound + HEAD_WEIGHT * heads, figures

    def validate(self, averaged: Ladder) -> float:
        bounds = [
            self.elbo(averaged, averaged.encode(image, mask).features, image, mask, 1)[0]
            for image, mask in self.images.held.patches(np.random.default_rng(0), VALIDATION_PIXELS, 128)
        ]
        return float(torch.stack(bounds).mean())
