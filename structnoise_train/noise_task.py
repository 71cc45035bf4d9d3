"""Training the noise model: the likelihood of the darks, plus shot noise where the detector has a gain."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_train.config import Config
from structnoise_train.data import Data, Frames
from structnoise_train.noise import NoiseModel, build_noise_model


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
        self.network = build_noise_model(config.noise).to(
            data.darks.train.device, memory_format=torch.channels_last
        )  # type: ignore[call-overload]
        rng = np.random.default_rng(seed)
        darks, mask = data.darks.train.crops(rng, 2**21 // self.largest**2, self.largest)
        self.network.prepare(darks, self._with_shot(darks, mask, rng)[0], rng)

    def renew(self, averaged: NoiseModel, step: int, rng: np.random.Generator) -> None:
        pass

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        return self.network.nll(
            *self._with_shot(*self.data.darks.train.crops(rng, self.batch, self.side), rng)
        ), {}

    def validate(self, averaged: NoiseModel) -> float:
        rng = np.random.default_rng(0)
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
