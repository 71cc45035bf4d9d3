"""`train --from`: the general model's encoder and decoder, set up for one detector."""

from pathlib import Path

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from structnoise_infer.catalog import locate, read_model
from structnoise_infer.errors import UsageError
from structnoise_infer.stats.periodograms import GRID
from structnoise_infer.stats.survey import survey
from structnoise_train.config import LadderConfig
from structnoise_train.data.standardised import Data, Split
from structnoise_train.general.graphs import BlockFilters
from structnoise_train.general.network import HALO, LARGEST_BATCH, PIXEL_BYTES, STRIDE, General
from structnoise_train.general.training import load_weights
from structnoise_train.networks.decoder import Decoder
from structnoise_train.networks.encoder import BaseEncoder, Encoded
from structnoise_train.networks.ladder import Ladder
from structnoise_train.options import Recipe

_WINDOWS = 48
# Small steps keep what the model knows. Its filters need a crop of their own size.
_SCHEDULE = {"rate": 1e-4, "muon_factor": 11, "crop": GRID, "batch": 1, "cuda_batch": 4}


def starting_from(name: str | Path, recipe: Recipe) -> Recipe:
    if read_model(name).manifest.kind != "general":
        raise UsageError(f"{name}: --from needs a general model of format 2, such as `general`.")
    config = recipe.config
    if config.ladder != LadderConfig() or not config.refine:
        raise UsageError(
            "--from keeps the general model's sizes and method. Leave out --preset and --method."
        )
    config = replace(config, schedule=replace(config.schedule, **_SCHEDULE))
    return replace(recipe, start=str(locate(name).absolute()), config=config)


class GuidedEncoder(BaseEncoder):
    """It takes planes as a detector's encoder does. Its last feature map is the variance.

    The buffers are what the reader made of the detector, and the general model's level and unit.
    """

    largest_batch = LARGEST_BATCH
    kernels: Tensor
    digest: Tensor
    scalars: Tensor

    def __init__(self, general: General, recipe: Recipe, data: Data, images: Split) -> None:
        super().__init__()
        self.passes, self.stride, self.pixel_bytes = general.encoder, STRIDE, PIXEL_BYTES
        darks = data.darks.all.windows(_WINDOWS, GRID) if data.detector.source == "darks" else None
        found = survey(images.train.windows(_WINDOWS, GRID), darks, recipe.stripes)
        with torch.no_grad():
            reading = general.reader(torch.from_numpy(found.features)[None])
        self.turned, self.field = found.turned, nn.Parameter(reading.field.clone())
        self.register_buffer("kernels", reading.kernels)
        self.register_buffer("digest", reading.digest)
        self.register_buffer("scalars", torch.tensor([found.level, found.unit, found.brightness_gain]))

    def forward(self, image: Tensor, mask: Tensor) -> Encoded:
        level, unit, brightness_gain = self.scalars.view(3, 1, 1, 1, 1)
        planes = (self._turn(one).contiguous() for one in ((image - level) * mask / unit, mask))
        # The passes choose their own precision: their filters need float32.
        with torch.autocast(image.device.type, enabled=False):
            noise = self.passes(*planes, self.kernels, self.digest, brightness_gain)[1]
        estimate = image - unit * self._turn(noise.structured + noise.grain)
        maps = [*noise.features, unit**2 * noise.log_variance.exp()]
        return Encoded(self.kept(estimate, image, mask), [self._turn(one) for one in maps])

    def halo(self, margin: int) -> int:
        return HALO

    def raw_variance(self, features: list[Tensor]) -> Tensor:
        return features[-1]

    def for_export(self) -> None:
        self.passes.filters = BlockFilters

    def _turn(self, planes: Tensor) -> Tensor:
        return planes.mT if self.turned else planes


class GuidedLadder(Ladder):
    """Its decoder draws the estimate's error, in units of its sd."""

    draws = "scaled"
    encoder: GuidedEncoder

    def __init__(self, recipe: Recipe, data: Data, images: Split, pretrained: bool) -> None:
        general = General()
        if pretrained:
            load_weights(general, read_model(Path(str(recipe.start))))
        super().__init__(GuidedEncoder(general, recipe, data, images), general.decoder)
        if self.encoder.turned:
            _transpose(self.decoder)


@torch.no_grad()
def _transpose(decoder: Decoder) -> None:
    """Make a decoder do to maps what it did to their transposes."""
    for weight in decoder.parameters():
        if weight.dim() == 4:
            weight.copy_(weight.mT.clone())
    for weight in decoder.out.parameters():
        weight.copy_(weight[torch.arange(len(weight)).view(decoder.out.side, -1).T.flatten()])
