"""Runs that began with the general model of format 1, which corrects a Wiener estimate. They only export."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.adaptive.wiener import read_spectra
from structnoise_infer.arrays import Array
from structnoise_infer.catalog import load_model
from structnoise_infer.engine.bands import BANDS, FIGURES, FILTERED, HALO, Filters
from structnoise_infer.stats.periodograms import GRID, Periodograms
from structnoise_train.config import LadderConfig
from structnoise_train.data.standardised import Data, Frames, Split
from structnoise_train.networks.decoder import Decoder
from structnoise_train.networks.encoder import Encoded, UNetEncoder
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.unet import Block, activate
from structnoise_train.options import Recipe

FIRST_GENERAL = Path(__file__).parent / "first_general"
_LADDER = LadderConfig(encoder=(48, 64, 64, 64), light=0)
_WINDOWS = 64
_KNEE, _BRIGHTEST, _DIGEST = 8.0, 8.0, 32
_RUN, _GATE = 12, 0.25


class _Columns(nn.Module):
    """A look far up and down each column at its full sharpness, which tells a stripe from the specimen."""

    REACH = 96

    def __init__(self, width: int) -> None:
        super().__init__()
        self.far, self.near = Block(width, ((5, 3), (5, 3))), Block(width)

    def forward(self, state: Tensor) -> Tensor:
        runs = F.avg_pool2d(state, (4, 1))
        far = F.interpolate(self.far.update(F.avg_pool2d(runs, (2, 1))), scale_factor=(2, 1))
        return state + F.interpolate(far + self.near.update(runs + far), scale_factor=(4, 1))


class AdaptiveEncoder(UNetEncoder):
    """`bands` and `figures` (N, FIGURES, 1, 1) come from `Filters`, whose unit is `noise_sd`.

    Noise with a direction must run down the columns.
    """

    def __init__(self, config: LadderConfig) -> None:
        super().__init__(config, BANDS + 4, 1 + BANDS, HALO + 2 + 2 * _Columns.REACH)
        # One more map, and the bands with their transforms.
        self.pixel_bytes += config.encoder[0] + 32
        self.digest = nn.Conv2d(FIGURES, _DIGEST, 1)
        self.steering = nn.ModuleList(nn.Conv2d(_DIGEST, 3 * width, 1) for width in config.encoder)
        self.first_look, self.second_look = (_Columns(config.encoder[0]) for _ in range(2))
        for parameter in self.out.parameters():
            parameter.data *= 0.05

    def forward(self, image: Tensor, mask: Tensor, bands: Tensor, figures: Tensor) -> Encoded:
        wiener = image - bands[:, 1:FILTERED].sum(1, keepdim=True)
        local = F.avg_pool2d(wiener, 5, 1, 2) / F.avg_pool2d(mask, 5, 1, 2).clamp(min=0.01)
        sizes = (1 + (2 * figures[:, : FILTERED + 2]).exp()).sqrt()
        brightness = (wiener / (sizes[:, -1:] * self.noise_sd)).clamp(-_BRIGHTEST, _BRIGHTEST)
        scaled = bands[:, :FILTERED] / sizes[:, :FILTERED]
        views = torch.cat([scaled, wiener - local, bands[:, FILTERED:]], 1) / self.noise_sd
        runs = _one_sided(image, mask) / (sizes[:, 2:3] * self.noise_sd)
        # Under faint noise an edge may stand a thousand units high.
        views = _KNEE * (torch.cat([views, brightness, runs], 1) / _KNEE).asinh() * mask
        digest = activate(self.digest(figures))
        found, features = self.run(views, [layer(digest).chunk(3, 1) for layer in self.steering])
        # A gate for each band lets the network put back a bright line by a decision, and not draw it anew.
        correction = self.noise_sd * found[:, :1] + (_GATE * found[:, 1:] * bands).sum(1, keepdim=True)
        return Encoded(self.kept(wiener + correction, image, mask), features)

    def fall(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        state = _steered(self.falling[level], state + steering[0], steering[1])
        return state if level else self.first_look(state)

    def rise(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        return _steered(self.rising[level], state if level else self.second_look(state), steering[2])


def _one_sided(image: Tensor, mask: Tensor) -> Tensor:
    """Each pixel less the mean above it, and less that below. One of them is clean at a stripe's end."""
    padded = F.pad(torch.cat([image, mask], 1), (0, 0, _RUN - 1, _RUN - 1))
    sums, counts = F.avg_pool2d(padded, (_RUN, 1), 1).chunk(2, 1)
    means = sums / counts.clamp(min=0.01)
    return image - torch.cat([means[:, :, : 1 - _RUN], means[:, :, _RUN - 1 :]], 1)


def _steered(blocks: nn.Module, state: Tensor, gains: Tensor) -> Tensor:
    for block in blocks.children():
        assert isinstance(block, Block)
        state = state + block.second(activate(block.first(state)) * (1 + gains))
    return state


class AdaptiveLadder(Ladder):
    """Features of a `turned` ladder are transposed; planes never are."""

    draws = "deviations"
    kind = "banded"

    def __init__(self, data: Data, images: Split) -> None:
        super().__init__(AdaptiveEncoder(_LADDER), Decoder(_LADDER))
        reader = load_model(FIRST_GENERAL, device="cpu")
        self.filters = Filters(*read_spectra(reader, _power(images.train), _power(data.darks.all)))
        self.turned = self.filters.turned is not None

    def further_inputs(self, image: Tensor) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(1)
        shapes = (1, BANDS, *image.shape[2:]), (1, FIGURES, 1, 1)
        return tuple(torch.randn(shape, generator=generator) for shape in shapes)

    def detector_arrays(self) -> dict[str, Array]:
        return {"spectra": np.array([self.filters.noise, self.filters.signal])}

    def encode(self, image: Tensor, mask: Tensor) -> Encoded:
        filters, image, mask = self.filters.turned or self.filters, self._turn(image), self._turn(mask)
        split = filters.split(image.masked_fill(mask == 0, torch.nan)[:, 0].cpu().numpy())
        bands, figures = (torch.from_numpy(one).to(image) for one in (split, filters.figures))
        encoded = self._encode([image * mask, mask, bands * mask], figures[None, :, None, None])
        return Encoded(self._turn(encoded.estimate), encoded.features)

    def variance(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        return self._turn(super().variance(features, (size[-1], size[-2]) if self.turned else size))

    def sample(
        self, features: Sequence[Tensor], size: Sequence[int], divergences: list[Tensor] | None = None
    ) -> Tensor:
        return self._turn(
            super().sample(features, (size[-1], size[-2]) if self.turned else size, divergences)
        )

    def _turn(self, planes: Tensor) -> Tensor:
        return planes.mT if self.turned else planes


def began_in_format_1(recipe: Recipe) -> bool:
    return recipe.start is not None and recipe.config.ladder == _LADDER


def _power(frames: Frames) -> Periodograms:
    return Periodograms.of(frames.windows(_WINDOWS, GRID))
