"""Training the denoiser on noisy images alone, with the frozen noise model as its likelihood.

Three losses share the encoder; docs/method.md derives them.
- The ELBO trains the ladder.
- A Stein estimate of the error trains the one-pass estimate on the real images.
- Made-up pairs (see `pairs`) train it where the noise hides the signal, and train the error map.
"""

import numpy as np
import torch
from torch import Tensor

from structnoise_train.adaptive_ladder import AdaptiveLadder
from structnoise_train.config import Config
from structnoise_train.data.spectra import apply_filter, periodogram, quietest_turn
from structnoise_train.data.standardised import Data, Split
from structnoise_train.networks.encoder import Encoded, Encoder, variance_loss
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.levels import LevelKeeper
from structnoise_train.networks.noise.base import NoiseModel, masked_mean
from structnoise_train.unsupervised.made_up_pairs import Pairs

_PROBE, _QUIET_MARGIN, _CHANCE_SIGMAS = 0.45, 1.5, 2
_PAIR_WEIGHT, _ELBO_WEIGHT, _ELBO_EVERY = 0.2, 0.3, 4
_HEAD_WEIGHT = 0.1
_KL_WARM_UP = 0.2
_SIGNAL_PIXELS, _VALIDATION_PIXELS = (2**17, 2**22), 2**17
_RAGGED_SHARE = 0.1
_WIDE_SIDE, _WIDE_FROM, _WIDE_SHARE = 128, 0.5, 0.5


class LadderTask:
    """`start` is a ladder that is trained already. Its decoder learns from the pairs, and not by the ELBO."""

    def __init__(
        self,
        config: Config,
        data: Data,
        images: Split,
        noise: NoiseModel,
        seed: int,
        start: Ladder | None = None,
    ) -> None:
        self.config, self.data, self.images, self.noise = config, data, images, noise
        schedule = config.schedule
        self.side = min(schedule.crop, images.train.side, data.darks.train.side)
        self.wide_side = max(self.side, min(_WIDE_SIDE, images.train.side, data.darks.train.side))
        batch = schedule.crops(self.side, images.train.device.type)
        self.epoch_steps = max(1, images.train.pixels // (batch * self.side**2))
        self.pairs: Pairs | None = None
        # What a resumed run assumes of the round before it.
        self.pixels_seen = _SIGNAL_PIXELS[1]

        torch.manual_seed(seed)
        self.network = (start or Ladder(config.ladder)).to(
            images.train.device, memory_format=torch.channels_last
        )  # type: ignore[call-overload]
        rng = np.random.default_rng(seed)
        crops, mask = images.train.crops(rng, 2**20 // self.side**2, self.side)
        shot = masked_mean(data.shot(crops), mask)
        self.typical_variance = float(noise.typical_sd(shot).square())
        self.pair_error = noise.typical_sd(shot).square()
        if isinstance(self.network.encoder, Encoder):
            self.network.encoder.prepare(noise.whitener, crops, mask, float(1 + shot) ** 0.5)
            self.network.decoder.signal_sd.copy_(masked_mean(crops.square(), mask).sqrt())
        if config.refine:
            side = min(256, data.darks.all.side)
            darks = data.darks.all.crops(rng, 2**22 // side**2, side)
            self.network.encoder.keeper = LevelKeeper(self.network.encoder.stride).fit(*darks)
        self.quiet = {side: _quietness(data, shot, side, rng) for side in (self.side, self.wide_side)}

    def renew(self, averaged: Ladder, step: int, rng: np.random.Generator) -> None:
        if self.config.refine and (step or isinstance(averaged, AdaptiveLadder)):
            # No more than a short round can use, since each pixel costs a pass of its own.
            pixels = int(np.clip(self.pixels_seen // 3, *_SIGNAL_PIXELS))
            self.pairs = Pairs(averaged, self.data, self.images.train, rng, pixels)
        self.pixels_seen = 0

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        # In a small crop, every pixel is near an edge. The network must also know the inside of a scan.
        wide = self.config.refine and done > _WIDE_FROM and rng.random() < _WIDE_SHARE
        side = self.wide_side if wide else self.side
        batch = self.config.schedule.crops(side, self.images.train.device.type)
        image, mask = self.images.train.crops(rng, batch, side)
        # Images are padded to the stride, so the network must know an edge that is not its input's.
        edge = torch.ones_like(mask[:1])
        if rng.random() < _RAGGED_SHARE:
            rows, columns = side - rng.integers(min(16, side // 2), size=2)
            edge[..., rows:, :] = edge[..., columns:] = 0
        mask = mask * edge
        self.pixels_seen += image.numel()
        kl_weight = min(1, done / _KL_WARM_UP)
        if not self.config.refine:
            return self._published(image, mask, kl_weight)

        probe, probed = self._probe(image)
        inputs, masks = probed, mask
        if self.pairs is not None:
            noisy, truth, present = self.pairs.draw(rng, batch, side)
            present = present * edge
            inputs, masks = torch.cat([probed, noisy]), torch.cat([mask, present])
        encoded = self.network.encode(inputs, masks)
        real, made_up = slice(batch), slice(batch, None)

        estimate = encoded.estimate[real]
        if self.pairs is not None:
            # Where a turn leads to a quieter direction, pairs teach in place of the risk. In loud directions
            # the risk rewards keeping any noise that the noise model does not know perfectly.
            estimate = estimate.detach() + apply_filter(estimate - estimate.detach(), self.quiet[side])
        loss = risk = self._risk(image, mask, probe, estimate)
        figures = {"risk": risk}
        if self.pairs is not None:
            error = (encoded.estimate[made_up] - truth).square()
            variance = self.network.variance([encoded.features[0][made_up]], image.shape)
            figures["pair_error"] = masked_mean(error, present)
            loss = loss + _PAIR_WEIGHT * self._relative(figures["pair_error"])
            loss = loss + _HEAD_WEIGHT * variance_loss(error, variance, present)
            if step % _ELBO_EVERY == 0 and isinstance(self.network, AdaptiveLadder):
                paired = Encoded(encoded.estimate[made_up], [level[made_up] for level in encoded.features])
                figures["sampling"] = self.network.sampling_loss(paired, truth, present)
                loss = loss + _HEAD_WEIGHT * figures["sampling"]
        if step % _ELBO_EVERY == 0 and not isinstance(self.network, AdaptiveLadder):
            features = [level[real] for level in encoded.features]
            bound, _, terms = self._elbo(self.network, features, image, mask, kl_weight)
            loss, figures = loss + _ELBO_WEIGHT * bound, figures | terms
        return loss, figures

    def validate(self, averaged: Ladder) -> float:
        losses = []
        for image, mask in self.images.held.patches(np.random.default_rng(0), _VALIDATION_PIXELS, 128):
            if self.config.refine:
                probe, probed = self._probe(image)
                losses.append(self._risk(image, mask, probe, averaged.encode(probed, mask).estimate))
            else:
                losses.append(self._elbo(averaged, averaged.encode(image, mask).features, image, mask, 1)[0])
        return float(torch.stack(losses).mean())

    def _published(self, image: Tensor, mask: Tensor, kl_weight: float) -> tuple[Tensor, dict[str, Tensor]]:
        """HDN as published. The one-pass heads only learn the mean and spread of its samples."""
        encoded = self.network.encode(image, mask)
        bound, sample, figures = self._elbo(self.network, encoded.features, image, mask, kl_weight)
        error = (encoded.estimate - sample.detach()).square()
        heads = masked_mean(error, mask) / self.typical_variance
        heads = heads + variance_loss(error, self.network.variance(encoded.features, image.shape), mask)
        return bound + _HEAD_WEIGHT * heads, figures

    def _elbo(
        self, ladder: Ladder, features: list[Tensor], image: Tensor, mask: Tensor, kl_weight: float
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The negative ELBO a pixel, the sample behind it, and its terms."""
        found: list[Tensor] = []
        sample, divergences = ladder.sample(features, image.shape, found), torch.stack(found[::-1])
        nll = self.noise.nll(image - sample, mask, self.data.shot(sample.detach()))
        pixels = mask.sum().clamp(min=1)
        terms = {f"kl_{level + 1}": kl.sum() / pixels for level, kl in enumerate(divergences)}
        free = self.config.free_bits * image[0].numel() / 64**2
        bound = nll + kl_weight * divergences.clamp(min=free).sum() / pixels
        return bound, sample, {"reconstruction": nll, **terms}

    def _relative(self, error: Tensor) -> Tensor:
        """The error over its running mean, so that pairs weigh the same on easy and on hard data."""
        self.pair_error = self.pair_error.lerp(error.detach().where(error.isfinite(), self.pair_error), 0.02)
        return error / self.pair_error

    def _probe(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """A white probe, divided by its variance, and the image with the probe added."""
        smooth = (
            torch.nn.functional.avg_pool2d(image, 7, 1, 3, False, False) if self.data.norm.gain else image
        )
        sd = _PROBE * self.noise.typical_sd(self.data.shot(smooth))
        normal = torch.randn_like(image)
        return normal / sd, image + sd * normal

    def _risk(self, image: Tensor, mask: Tensor, probe: Tensor, estimate: Tensor) -> Tensor:
        """SURE: the residual's NLL plus the estimate's divergence. Up to a constant, its mean is the error.

        A posterior mean has no negative divergence. Under a wrong noise model, a network can make it fall
        faster than the NLL grows, without end. So each crop's counts only down to what chance explains.
        """
        residual, shot = image - estimate, self.data.shot(estimate.detach())
        divergence = -(probe * residual * mask).sum((1, 2, 3))
        chance = (probe.square() * (1 + self.data.shot(image)) * mask).sum((1, 2, 3)).sqrt()
        bounded = divergence.maximum(-_CHANCE_SIGMAS * chance).sum() / mask.sum().clamp(min=1)
        return self.noise.nll(residual, mask, shot) + bounded


def _quietness(data: Data, shot: Tensor, side: int, rng: np.random.Generator) -> Tensor:
    """For each frequency of a crop, 1 unless a flip or a turn leads to one with much less noise."""
    power = periodogram(data.darks.all.crops(rng, 2**22 // side**2, side)[0], side) + shot
    return (_QUIET_MARGIN * quietest_turn(power) / power).nan_to_num(1).clamp(max=1)
