"""Training the noise model: the likelihood of the darks, plus shot noise where the detector has a gain.

A pixel-independent model learns from the repeats' own pixels instead, where there are repeats.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_train.config import Config
from structnoise_train.data.standardised import Data, Frames
from structnoise_train.networks.noise import Independent, NoiseModel, build_noise_model

_HELD_PAIRS = 1 / 8


class NoiseTask:
    def __init__(self, config: Config, data: Data, seed: int) -> None:
        self.data, schedule = data, config.noise_schedule
        self.largest = min(
            data.darks.train.side, data.images.train.side if data.norm.gain and data.images else 256
        )
        self.side = min(schedule.crop, self.largest)
        self.batch = schedule.crops(self.side, data.darks.train.device.type)
        self.epoch_steps = max(1, data.darks.train.pixels // (self.batch * self.side**2))

        torch.manual_seed(seed)
        self.network = build_noise_model(config.noise.suited_to(data.detector.source)).to(
            data.darks.train.device, memory_format=torch.channels_last
        )  # type: ignore[call-overload]
        rng = np.random.default_rng(seed)
        darks, mask = data.darks.train.crops(rng, 2**21 // self.largest**2, self.largest)
        noise, _, shot = self._with_shot(darks, mask, rng)
        self.network.prepare(darks, noise, rng)
        self.pairs: tuple[Tensor, ...] = ()
        if isinstance(self.network, Independent):
            noise, shot = noise[mask > 0], shot[mask > 0]
            if data.repeats is not None:
                pairs = torch.stack([data.repeats[0], data.shot(data.repeats[1])])
                self.pairs = pairs.tensor_split([round((1 - _HELD_PAIRS) * pairs.shape[1])], 1)
                noise, shot = self.pairs[0]
            self.network.fit_signal(noise, shot)

    def renew(self, averaged: NoiseModel, step: int, rng: np.random.Generator) -> None:
        pass

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        if self.pairs:
            return self.network.nll(*_pixels(self.pairs[0], self.batch * self.side**2, rng)), {}
        return self.network.nll(
            *self._with_shot(*self.data.darks.train.crops(rng, self.batch, self.side), rng)
        ), {}

    def validate(self, averaged: NoiseModel) -> float:
        rng = np.random.default_rng(0)
        if self.pairs:
            return float(averaged.nll(*_pixels(self.pairs[1], 2**15, rng)))
        batches = self.data.darks.held.patches(rng, 2**17, self.largest)
        return float(np.mean([float(averaged.nll(*self._with_shot(*batch, rng))) for batch in batches]))

    def _with_shot(
        self, darks: Tensor, mask: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Noise, mask and shot variance, for signals like the smoothed images."""
        if not self.data.norm.gain or self.data.images is None:
            return darks, mask, torch.zeros_like(darks)
        images, _ = self.data.images.train.crops(rng, len(darks), darks.shape[-1])
        signal = F.avg_pool2d(images, 5, 1, 2, count_include_pad=False)
        # Some crops stay dark, since `check` asks the model about darks.
        lit = torch.rand(len(darks), 1, 1, 1, device=darks.device) > 0.15
        return darks + lit * self.data.shot_noise(signal), mask, lit * self.data.shot(signal)


def _pixels(pairs: Tensor, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Noise, mask and shot variance of random pixels, as one row."""
    noise, shot = pairs[:, torch.from_numpy(rng.integers(pairs.shape[1], size=count))].view(2, 1, 1, 1, -1)
    return noise, torch.ones_like(noise), shot


@torch.no_grad()
def held_out_nll(model: NoiseModel, held: Frames) -> float:
    """Nats per standardised pixel, over the held-out darks' corners of up to 512 a side."""
    total = count = 0.0
    for plane in held.planes:
        values = torch.from_numpy(np.array(plane[None, None, :512, :512])).to(held.device)
        mask = values.isfinite().float()
        total += float(model.nll(values.nan_to_num(0), mask, torch.zeros_like(mask)) * mask.sum())
        count += float(mask.sum())
        if count >= 2**19:
            break
    return total / count
