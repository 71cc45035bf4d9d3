"""Made-up training pairs: the denoiser's own results, turned, under the real noise of the darks.

Noise that runs along one direction hides the signal's share of that direction in every noisy image.
Turning a result moves well-measured signal into it, so these pairs teach what no likelihood can.
"""

import numpy as np
import torch
from torch import Tensor

from structnoise_train.data import ALL_TURNS, Data, Frames
from structnoise_train.ladder import Ladder

_FLAT_SHARE, _SPOT_SHARE, _SPOTS = 0.02, 0.04, 4
_CONTRAST_SD = 0.15


def plausible_signals(ladder: Ladder, images: Frames, rng: np.random.Generator, pixels: int) -> Frames:
    """Signals that could lie behind about `pixels` of the noisy images."""
    planes = [
        plane
        for image, mask in images.patches(rng, pixels, 256)
        for plane in ladder.plausible(image, mask).masked_fill(mask == 0, torch.nan)[:, 0].cpu().numpy()
    ]
    return Frames(planes, ALL_TURNS, images.device)


def add_noise(data: Data, signal: Tensor, darks: Frames, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The signal as the detector would record it, and the mask of the darks that were used."""
    noise, mask = darks.crops(rng, len(signal), signal.shape[-1])
    return signal + noise + data.shot_noise(signal), mask


def vary(data: Data, signal: Tensor, rng: np.random.Generator) -> Tensor:
    """Change the contrast, and now and then give an empty field or bright spots.

    The training images may have neither, but the denoiser must leave the one flat and keep the other.
    """
    norm, side = data.norm, signal.shape[-1]
    contrast = rng.lognormal(0, _CONTRAST_SD, (len(signal), 1, 1, 1))
    signal = signal * torch.from_numpy(contrast).to(signal)
    axis = torch.arange(side, device=signal.device)
    for crop, kind in zip(signal, rng.random(len(signal)), strict=True):
        if kind < _FLAT_SHARE:
            crop.fill_(float(crop.flatten()[rng.integers(side**2)]))
        elif kind < _FLAT_SHARE + _SPOT_SHARE:
            for y, x, width, height in rng.random((_SPOTS, 4)):
                distance = (axis[:, None] - y * side).square() + (axis - x * side).square()
                crop += height * norm.limits[1] * torch.exp(-distance / (2 * (0.4 + 1.8 * width) ** 2))
    return signal
