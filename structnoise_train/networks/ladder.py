"""The ladder VAE (HDN) as training uses it: any image size, and mixed precision where it is faster."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.arrays import Array
from structnoise_infer.frozen.manifest import Kind
from structnoise_train.config import LadderConfig
from structnoise_train.networks.decoder import Decoder
from structnoise_train.networks.encoder import BaseEncoder, Encoded, Encoder
from structnoise_train.networks.noise.base import masked_mean
from structnoise_train.networks.noise.whitening import Whitener

Drawn = Literal["signal", "deviations", "scaled"]
"""What a decoder draws: the signal, its deviations from the estimate, or those over the estimate's sd."""


class Ladder(nn.Module):
    draws: Drawn = "signal"
    kind: Kind = "detector"

    def __init__(self, encoder: BaseEncoder, decoder: Decoder) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    @staticmethod
    def of(config: LadderConfig) -> Ladder:
        return Ladder(Encoder(config), Decoder(config))

    def prepare(self, whitener: Whitener, images: Tensor, mask: Tensor, noise_sd: float) -> None:
        """Scale an untrained ladder to these images."""
        if isinstance(self.encoder, Encoder):
            self.encoder.prepare(whitener, images, mask, noise_sd)
            self.decoder.signal_sd.copy_(masked_mean(images.square(), mask).sqrt())

    def further_inputs(self, image: Tensor) -> tuple[Tensor, ...]:
        """Examples of what the encoder's graph takes beside the image and its mask."""
        return ()

    def detector_arrays(self) -> dict[str, Array]:
        """What inference needs to make those."""
        return {}

    def encode(self, image: Tensor, mask: Tensor) -> Encoded:
        return self._encode([image * mask, mask])

    def deviation(self, encoded: Encoded) -> Tensor:
        """How one sample of each image differs from its estimate."""
        drawn = self.sample(encoded.features, size := encoded.estimate.shape)
        if self.draws == "scaled":
            return drawn * self.variance(encoded.features, size).sqrt()
        return drawn - encoded.estimate if self.draws == "signal" else drawn

    def variance(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        with precision(features[0]):
            return self.encoder.variance(features)[..., : size[-2], : size[-1]]

    def sample(
        self, features: Sequence[Tensor], size: Sequence[int], divergences: list[Tensor] | None = None
    ) -> Tensor:
        """One posterior sample of each image. `divergences` gains each level's KL divergences, top first."""
        normals = draw_normals(features, self.decoder.latents)
        with precision(features[0]):
            signal: Tensor = self.decoder(self.decoder.contexts(features), normals, divergences)
        return signal[..., : size[-2], : size[-1]]

    def _encode(self, planes: Sequence[Tensor], *others: Tensor) -> Encoded:
        height, width = planes[0].shape[-2:]
        padding = (0, -width % self.encoder.stride, 0, -height % self.encoder.stride)
        with precision(planes[0]):
            encoded: Encoded = self.encoder(*(F.pad(plane, padding) for plane in planes), *others)
        return Encoded(encoded.estimate[..., :height, :width], encoded.features)


def draw_normals(features: Sequence[Tensor], latents: Sequence[int]) -> list[Tensor]:
    """The decoder's draws for each level, channels last."""
    return [
        torch.randn(len(level), *level.shape[2:], count, device=level.device).permute(0, 3, 1, 2)
        for level, count in zip(features, latents, strict=False)
    ]


def precision(like: Tensor) -> torch.autocast:
    """bfloat16 for training steps, unless it is emulated. All else sees the float32 that is exported."""
    if like.is_cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(like.device.type, torch.bfloat16, enabled=native and torch.is_grad_enabled())
