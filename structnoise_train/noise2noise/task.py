"""Training the encoder's one-pass estimate to predict one recording from another."""

import numpy as np
import torch
from torch import Tensor

from structnoise_train.config import Config
from structnoise_train.data.standardised import Frames
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.noise.base import masked_mean
from structnoise_train.networks.noise.whitening import Whitener
from structnoise_train.noise2noise.completion import completed
from structnoise_train.noise2noise.examples import Examples, crop_pairs
from structnoise_train.noise2noise.losses import LOSSES, VALIDATION

_VALIDATION_BATCHES = 12


class PairsTask:
    def __init__(self, config: Config, examples: Examples, loss: str, seed: int) -> None:
        self.examples, self.name, frames = examples, loss, examples.inputs.train
        self.side = min(config.schedule.crop, frames.side)
        # No made-up pairs share the step, so it has room for twice the crops.
        self.batch = 2 * config.schedule.crops(self.side, frames.device.type)
        self.epoch_steps = max(1, frames.pixels // (self.batch * self.side**2))

        torch.manual_seed(seed)
        self.network = Ladder.of(config.ladder).to(frames.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        rng, whitener = np.random.default_rng(seed), Whitener().to(frames.device)
        side = min(256, examples.noise.side)
        whitener.fit(examples.noise.crops(rng, 2**20 // side**2, side)[0], rng)
        self.network.prepare(whitener, *frames.crops(rng, 2**20 // self.side**2, self.side), 1)

    def renew(self, averaged: Ladder, step: int, rng: np.random.Generator) -> None:
        pass

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        examples = self.examples
        estimate, target, mask = self._predict(
            self.network, examples.inputs.train, examples.targets.train, rng
        )
        return masked_mean(LOSSES[self.name](estimate, target, done), mask), {}

    def validate(self, averaged: Ladder) -> float:
        rng, losses = np.random.default_rng(0), []
        for _ in range(_VALIDATION_BATCHES):
            estimate, target, mask = self._predict(
                averaged, self.examples.inputs.held, self.examples.targets.held, rng
            )
            losses.append(masked_mean(VALIDATION[self.name](estimate, target), mask))
        return float(torch.stack(losses).mean())

    def _predict(
        self, ladder: Ladder, inputs: Frames, targets: Frames, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A batch's estimates and targets in one unit, and where both exist."""
        norm, decay = self.examples.norm, self.examples.decay
        if decay is not None:
            return completed(ladder, inputs, targets, decay, rng)
        image, mask, target, present = crop_pairs(
            inputs, targets, rng, self.batch, min(self.side, inputs.side)
        )
        estimate = ladder.encode(image, mask).estimate
        if norm.knee:
            estimate = ((estimate * norm.scale + norm.level) / norm.knee).clamp(-20, 20).sinh()
        return estimate, target, mask * present
