"""Calibrate the variance, and the blend of the ladder with the one-pass estimate, with no ground truth.

The error is measured on made-up pairs from the held-out images. Their truth lacks the texture that the
denoiser could not recover, so that error is too small. The missing part shows in the residual (input
minus estimate), which has more power on real images than on made-up ones.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from structnoise_infer.manifest import Blend
from structnoise_train.data import Data, Frames, Split
from structnoise_train.ladder import Ladder
from structnoise_train.pairs import add_noise, plausible_signals

_PIXELS, _SAMPLED_PIXELS, _DRAWS = 2**19, 2**17, 24
_WINDOW = 32
_MAX_MISSING = 4.0


@torch.no_grad()
def calibrate(ladder: Ladder, data: Data, images: Split, refine: bool, seed: int) -> tuple[Blend, float]:
    """Set the ladder's variance gain. Return the blend, and the share of the error that was missing."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    ladder.encoder.variance_gain.fill_(1)
    darks = Frames(data.darks.planes, data.darks.train.turns, images.held.device)
    side = min(256, darks.side)
    real = [
        (image - ladder.encode(image, mask).estimate) * mask
        for image, mask in images.held.patches(rng, _PIXELS, side)
    ]

    made_up, errors, variances, sampled = [], [], [], []
    for truth, mask in plausible_signals(ladder, images.held, rng, _PIXELS).patches(rng, _PIXELS, side):
        noisy, recorded = add_noise(data, truth, darks, rng)
        mask = mask * recorded
        encoded, present = ladder.encode(noisy, mask), mask > 0
        made_up.append((noisy - encoded.estimate) * mask)
        errors.append((truth - encoded.estimate)[present])
        variances.append(ladder.variance(encoded.features, truth.shape)[present])
        if len(sampled) * truth.numel() < _SAMPLED_PIXELS:
            draws = torch.stack([ladder.sample(encoded.features, truth.shape)[0] for _ in range(_DRAWS)])
            shift, spread = (draws.mean(0) - encoded.estimate)[present], draws.var(0)[present]
            sampled.append(torch.stack([errors[-1], variances[-1], shift, spread]))

    measured = float(torch.cat(errors).square().mean())
    missing = float(np.clip(_excess_power(real, made_up), 0, _MAX_MISSING * measured))
    gain = (measured + missing) / float(torch.cat(variances).mean())
    ladder.encoder.variance_gain.fill_(gain)

    error, variance, shift, spread = torch.cat(sampled, 1)
    mean_weight = float(((error * shift).mean() / shift.square().mean()).clamp(0, 1)) if refine else 1.0
    squared = (error - mean_weight * shift).square()
    matched = spread * variance.mean() / spread.mean()
    weights = np.linspace(0.1, 0.9, 9).tolist()
    variance_weight = min(weights, key=lambda weight: _misfit(squared, torch.lerp(variance, matched, weight)))
    blend = Blend(mean_weight, variance_weight, gain * float(variance.mean() / spread.mean()))
    return blend, missing / (measured + missing)


def _misfit(squared: Tensor, variance: Tensor) -> float:
    """The Gaussian NLL of the errors under the best multiple of a variance map."""
    return float(variance.log().mean() + (squared / variance).mean().log())


def _excess_power(real: Sequence[Tensor], made_up: Sequence[Tensor]) -> float:
    """How much more variance the real residuals have, if the texture has no preferred direction.

    Each ring of frequencies is judged by its quiet directions, where the noise does not drown the difference.
    """
    first, second = _spectrum(real), _spectrum(made_up)
    frequencies = np.fft.fftfreq(len(first)) * len(first)
    rings = np.hypot(*np.meshgrid(frequencies, frequencies)).round().astype(int).ravel()
    weights = (first + second).ravel() ** -2.0
    excess = np.bincount(rings, weights * (first - second).ravel()) / np.bincount(rings, weights)
    return float(excess[rings].mean())


def _spectrum(residuals: Sequence[Tensor]) -> np.typing.NDArray[np.float64]:
    """The mean periodogram of tapered windows, scaled so that its mean is the variance."""
    planes = torch.cat(list(residuals))[:, 0]
    side = min(_WINDOW, planes.shape[-1])
    taper = torch.hann_window(side, device=planes.device)
    taper = taper[:, None] * taper
    windows = planes.unfold(1, side, side // 2).unfold(2, side, side // 2).reshape(-1, side, side)
    power = torch.fft.fft2(windows * taper).abs().square().mean(0) / taper.square().sum()
    return np.asarray(power.cpu(), np.float64)
