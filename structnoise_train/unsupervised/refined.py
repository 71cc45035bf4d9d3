"""The default method. Three losses share the encoder; docs/method.md derives them.

- An unbiased risk trains the one-pass estimate on the real images.
- Made-up pairs train it where the noise hides the signal, and train the variance.
- The ELBO trains the ladder.
"""

import numpy as np
import torch
from torch import Tensor

from structnoise_train.config import Config
from structnoise_train.data.spectra import apply_filter, periodogram, quietest_turn
from structnoise_train.data.standardised import Data
from structnoise_train.networks.crps import region_crps
from structnoise_train.networks.encoder import Encoded, variance_loss
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.levels import LevelKeeper
from structnoise_train.networks.noise.base import NoiseModel, masked_mean
from structnoise_train.unsupervised.from_general import GuidedLadder
from structnoise_train.unsupervised.ladder_task import HEAD_WEIGHT, VALIDATION_PIXELS, LadderTask
from structnoise_train.unsupervised.made_up_pairs import Pairs
from structnoise_train.unsupervised.risks import risk_for

_QUIET_MARGIN = 1.5
_PAIR_WEIGHT, _ELBO_WEIGHT, _SAMPLING_EVERY = 0.2, 0.3, 4
_SIGNAL_PIXELS = 2**17, 2**22
_WIDE_SIDE, _WIDE_FROM, _WIDE_SHARE = 128, 0.5, 0.5


class RefinedTask(LadderTask):
    pretrained = False

    def __init__(self, ladder: Ladder, config: Config, data: Data, noise: NoiseModel, seed: int) -> None:
        super().__init__(ladder, config, data, noise, seed)
        self.risk, self.pair_error = risk_for(data, noise, self.shot), noise.typical_sd(self.shot).square()
        self.wide_side = max(self.side, min(_WIDE_SIDE, self.images.train.side, data.darks.train.side))
        self.pairs: Pairs | None = None
        # What a resumed run assumes of the round before it.
        self.pixels_seen = 0 if self.pretrained else _SIGNAL_PIXELS[1]
        rng, side = np.random.default_rng(seed), min(256, data.darks.all.side)
        darks = data.darks.all.crops(rng, 2**22 // side**2, side)
        ladder.encoder.keeper = LevelKeeper(ladder.encoder.stride).fit(*darks)
        self.quiet = {side: _quietness(data, self.shot, side, rng) for side in (self.side, self.wide_side)}

    def renew(self, averaged: Ladder, step: int, rng: np.random.Generator) -> None:
        if step or self.pretrained:
            # No more than a short round can use, since each pixel costs a pass of its own.
            pixels = int(np.clip(self.pixels_seen // 3, *_SIGNAL_PIXELS))
            self.pairs = Pairs(averaged, self.data, self.images.train, rng, pixels)
        self.pixels_seen = 0

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        # In a small crop, every pixel is near an edge. The network must also know the inside of a scan.
        side = self.wide_side if done > _WIDE_FROM and rng.random() < _WIDE_SHARE else self.side
        image, mask, edge = self.batch(side, rng)
        self.pixels_seen += image.numel()
        probed, score = self.risk(image, mask)
        if self.pairs is None:
            real = self.network.encode(probed, mask)
            loss = score(real.estimate)
            figures = {"risk": loss}
        else:
            noisy, truth, present = self.pairs.draw(rng, len(image), side)
            present = present * edge
            real, paired = self.network.encode(
                torch.cat([probed, noisy]), torch.cat([mask, present])
            ).halves()
            # Where a turn leads to a quieter direction, pairs teach in place of the risk. In loud directions
            # the risk rewards keeping any noise that the noise model does not know perfectly.
            fixed = real.estimate.detach()
            risk = score(fixed + apply_filter(real.estimate - fixed, self.quiet[side]))
            pair_loss, figures = self.pair_loss(step, paired, truth, present)
            loss, figures = risk + pair_loss, {"risk": risk, **figures}
        if step % _SAMPLING_EVERY == 0 and not self.pretrained:
            bound, _, terms = self.elbo(self.network, real.features, image, mask, done)
            loss, figures = loss + _ELBO_WEIGHT * bound, figures | terms
        return loss, figures

    def pair_loss(
        self, step: int, paired: Encoded, truth: Tensor, mask: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        squared = (paired.estimate - truth).square()
        error = masked_mean(squared, mask)
        # Over its running mean, the error weighs the same on easy and on hard data.
        self.pair_error = self.pair_error.lerp(error.detach().where(error.isfinite(), self.pair_error), 0.02)
        heads = variance_loss(squared, self.network.variance(paired.features, truth.shape), mask)
        return _PAIR_WEIGHT * error / self.pair_error + HEAD_WEIGHT * heads, {"pair_error": error}

    def validate(self, averaged: Ladder) -> float:
        losses = []
        for image, mask in self.images.held.patches(np.random.default_rng(0), VALIDATION_PIXELS, 128):
            probed, score = self.risk(image, mask)
            losses.append(score(averaged.encode(probed, mask).estimate))
        return float(torch.stack(losses).mean())


class FineTuningTask(RefinedTask):
    """For the general model. Its decoder goes on learning from pairs, by the CRPS, and not by the ELBO."""

    pretrained = True
    network: GuidedLadder

    def pair_loss(
        self, step: int, paired: Encoded, truth: Tensor, mask: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss, figures = super().pair_loss(step, paired, truth, mask)
        if step % _SAMPLING_EVERY:
            return loss, figures
        fixed = Encoded(paired.estimate.detach(), [level.detach() for level in paired.features])
        pair = torch.cat([self.network.deviation(fixed) for _ in range(2)], 1)
        variance = self.network.variance(fixed.features, truth.shape)
        crps = region_crps(truth - fixed.estimate, variance, mask, pair, self.network.encoder.field)
        return loss + HEAD_WEIGHT * crps, figures | {"crps": crps}


def _quietness(data: Data, shot: Tensor, side: int, rng: np.random.Generator) -> Tensor:
    """For each frequency of a crop, 1 unless a flip or a turn leads to one with much less noise."""
    power = periodogram(data.darks.all.crops(rng, 2**22 // side**2, side)[0], side) + shot
    return (_QUIET_MARGIN * quietest_turn(power) / power).nan_to_num(1).clamp(max=1)
