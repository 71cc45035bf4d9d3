"""The ladder's top-down path. It runs once for every sample, so it is thin."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_train.config import LadderConfig
from structnoise_train.unet import activate, blocks


@dataclass(frozen=True)
class Context:
    """All that a level's posterior knows of the image. It is the same for every sample."""

    hidden: Tensor
    offset: Tensor


class Level(nn.Module):
    """One stochastic level. Its posterior is an offset from its prior, which starts as N(0, 1)."""

    def __init__(self, config: LadderConfig, index: int) -> None:
        super().__init__()
        width, self.latents = config.decoder[index], config.latents[index]
        self.informed = self.latents > 0 and index >= config.cut
        self.top = index == len(config.decoder) - 1
        if not self.top:
            self.up = nn.ConvTranspose2d(config.decoder[index + 1], width, 2, 2)
            self.look = nn.Conv2d(width, width, 3, padding=1)
        if self.latents:
            self.embed = nn.Conv2d(self.latents, width, 1)
            self.embed.weight.data *= 0.3
        if self.latents and not self.top:
            self.prior = nn.Conv2d(width, 2 * self.latents, 1)
            for parameter in self.prior.parameters():
                nn.init.zeros_(parameter)
        if self.informed:
            self.hidden = nn.Conv2d(config.encoder[index], width, 1)
            self.offset = nn.Conv2d(config.encoder[index], 2 * self.latents, 1)
            self.posterior = nn.Conv2d(width, 2 * self.latents, 1)
            assert self.offset.bias is not None
            self.offset.bias.data[self.latents :] = -1
        self.mix = nn.Conv2d(width, width, 3, padding=1)
        self.blocks = blocks(config.decoder_blocks, width, config.dropout)

    def forward(self, above: Tensor | None, context: Context | None, normal: Tensor) -> tuple[Tensor, Tensor]:
        """The new state, and the KL divergence of each image's posterior from its prior."""
        zero = normal.new_zeros(())
        state = seen = mean = log_sd = divergence = zero
        if above is not None:
            state = self.up(above)
            seen = self.look(state)
        if self.latents:
            if above is not None:
                mean, log_sd = self.prior(activate(seen)).float().chunk(2, 1)
                log_sd = log_sd.clamp(-5, 3)
            if context is not None:
                offsets = self.posterior(activate(seen + context.hidden)) + context.offset
                shift, log_ratio = offsets.float().chunk(2, 1)
                log_ratio = log_ratio.clamp(-6, 2)
                terms = 0.5 * ((shift * (-log_sd).exp()).square() + (2 * log_ratio).exp() - 1) - log_ratio
                mean, log_sd, divergence = mean + shift, log_sd + log_ratio, terms.sum((1, 2, 3))
            state = state + self.embed(mean + log_sd.exp() * normal)
        return self.blocks(state + self.mix(activate(state + seen))), divergence.expand(normal.shape[0])


class Decoder(nn.Module):
    signal_sd: Tensor

    def __init__(self, config: LadderConfig) -> None:
        super().__init__()
        self.latents = config.latents
        self.halo = 2 + 2 * (2 + 2 * config.decoder_blocks) * (2 ** len(config.decoder) - 1)
        self.levels = nn.ModuleList(Level(config, index) for index in range(len(config.decoder)))
        self.informed = [index for index, count in enumerate(config.latents) if count and index >= config.cut]
        self.out = nn.Conv2d(config.decoder[0], 4, 3, padding=1)
        self.register_buffer("signal_sd", torch.ones(()))

    def contexts(self, features: Sequence[Tensor]) -> dict[int, Context]:
        return {
            index: Context(level.hidden(features[index]), level.offset(features[index]))
            for index, level in enumerate(self.levels)
            if isinstance(level, Level) and level.informed
        }

    def forward(self, contexts: dict[int, Context], normals: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """A sample of the signal for each set of normal draws, and the (levels, N) divergences."""
        state, divergences = None, []
        for index in reversed(range(len(self.levels))):
            state, divergence = self.levels[index](state, contexts.get(index), normals[index])
            divergences.append(divergence)
        return self.signal_sd * F.pixel_shuffle(self.out(state), 2).float(), torch.stack(divergences[::-1])
