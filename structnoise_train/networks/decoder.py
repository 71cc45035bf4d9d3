"""The ladder's top-down path. It runs once for every sample, so it is thin."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from structnoise_infer.tiling import round_up
from structnoise_train.config import LadderConfig
from structnoise_train.networks.unet import FULL, LIGHT, POINTWISE, Head, activate, blocks, cells_seen

_LOG_SD = (-7, 3)


class _Gaussian(nn.Module):
    """The mean and the log sd of a level's latents, as one map."""

    def __init__(self, width: int, latents: int, kernel: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, kernel, padding=kernel // 2)
        self.out = nn.Conv2d(width, 2 * latents, 1)

    def forward(self, state: Tensor) -> Tensor:
        found: Tensor = self.out(activate(self.first(state)))
        return found


def _moments(gaussian: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_sd = gaussian.float().chunk(2, 1)
    return mean, log_sd.clamp(*_LOG_SD)


class Level(nn.Module):
    """One stochastic level. Its posterior does not build on its prior, which only training has to compute.

    A context is all that the posterior knows of the image. At the top, it is the posterior itself.
    """

    def __init__(self, config: LadderConfig, index: int) -> None:
        super().__init__()
        width, self.latents = config.decoder[index], config.latents[index]
        self.informed = self.latents > 0 and index >= config.cut
        self.top = index == len(config.decoder) - 1
        if not self.top:
            self.up = nn.ConvTranspose2d(config.decoder[index + 1], width, 2, 2)
            self.carry: nn.Module = nn.Identity()
        if self.latents:
            self.embed = nn.Conv2d(self.latents, width, 1)
            # Otherwise the finest level learns first and takes all the work, and the others collapse.
            self.embed.weight.data *= 1 if index else 0.1
        if self.latents and not self.top:
            self.prior = _Gaussian(width, self.latents, 3)
            for parameter in self.prior.out.parameters():
                nn.init.zeros_(parameter)
        if self.informed:
            self.read = nn.Conv2d(config.encoder[index], width, 1)
            self.posterior = _Gaussian(width, self.latents, 1)
            assert self.posterior.out.bias is not None
            self.posterior.out.bias.data[self.latents :] = -1
        kernels = FULL if not config.light_decoder else LIGHT if index else POINTWISE
        self.blocks = blocks(config.decoder_blocks, width, kernels, config.dropout)
        self.cells_seen = cells_seen(self.blocks) + (self.latents > 0 and not (self.informed or self.top))

    def context(self, features: Tensor) -> Tensor:
        found: Tensor = self.posterior(self.read(features)) if self.top else self.read(features)
        return found

    def forward(
        self, above: Tensor | None, context: Tensor | None, normal: Tensor, divergences: list[Tensor] | None
    ) -> Tensor:
        """The new state. `divergences` gains the KL divergence of each image's posterior from its prior."""
        state = normal.new_zeros(()) if above is None else self.up(above)
        divergence = normal.new_zeros(normal.shape[0])
        if self.latents:
            if context is None:
                mean, log_sd = self._prior(state)
            else:
                mean, log_sd = _moments(context if self.top else self.posterior(state + context))
                if divergences is not None:
                    divergence = _divergence(mean, log_sd, *self._prior(state))
            drawn = self.embed(mean + log_sd.exp() * normal)
            state = drawn if self.top else self.carry(state) + drawn
        if divergences is not None:
            divergences.append(divergence)
        found: Tensor = self.blocks(state)
        return found

    def _prior(self, state: Tensor) -> tuple[Tensor, Tensor]:
        return (state, state) if self.top else _moments(self.prior(state))


def _divergence(mean: Tensor, log_sd: Tensor, prior_mean: Tensor, prior_log_sd: Tensor) -> Tensor:
    shift, log_ratio = (mean - prior_mean) * (-prior_log_sd).exp(), log_sd - prior_log_sd
    return (0.5 * (shift.square() + (2 * log_ratio).exp() - 1) - log_ratio).sum((1, 2, 3))


class Decoder(nn.Module):
    signal_sd: Tensor

    def __init__(self, config: LadderConfig) -> None:
        super().__init__()
        self.latents = config.latents
        self.finest = 0 if config.decoder[0] else 1
        levels = {index: Level(config, index) for index in range(self.finest, len(config.decoder))}
        self.levels = nn.ModuleDict({str(index): level for index, level in levels.items()})
        self.halo = 2 << self.finest
        for index, level in levels.items():
            self.halo = round_up(self.halo, 2 << index) + (2 << index) * level.cells_seen
        self.informed = [index for index, count in enumerate(config.latents) if count and index >= config.cut]
        self.out = Head(config.decoder[self.finest], side=2 << self.finest)
        self.register_buffer("signal_sd", torch.ones(()))

    def contexts(self, features: Sequence[Tensor]) -> dict[int, Tensor]:
        return {
            index: level.context(features[index])
            for index, level in enumerate(self.levels.values(), self.finest)
            if isinstance(level, Level) and level.informed
        }

    def descend(
        self, contexts: dict[int, Tensor], normals: Sequence[Tensor], divergences: list[Tensor] | None = None
    ) -> Tensor:
        """The finest level's state."""
        state = None
        for index in reversed(range(self.finest, len(self.latents))):
            state = self.levels[str(index)](state, contexts.get(index), normals[index], divergences)
        assert isinstance(state, Tensor)
        return state

    def forward(
        self, contexts: dict[int, Tensor], normals: Sequence[Tensor], divergences: list[Tensor] | None = None
    ) -> Tensor:
        """A sample of the signal for each set of draws. `divergences` gains each level's, top first."""
        planes: Tensor = self.out(self.descend(contexts, normals, divergences))
        return self.signal_sd * planes
