"""Losses that need no truth. Up to a constant, their mean is the estimate's error."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.arrays import Float32
from structnoise_train.data.standardised import Data
from structnoise_train.networks.noise.base import NoiseModel, masked_mean

type Probed = tuple[Tensor, Callable[[Tensor], Tensor]]
"""What the network is to be given in place of the images, and the loss of its estimate for that."""

_PROBE, _CHANCE_SIGMAS = 0.45, 2
_KEPT_PHOTONS, _HIDDEN_SHARE = 0.8, 0.15
# Gaussian noise leaves 0.3% of the pixels within this many sd of the lowest thousandth.
_FLOOR_WIDTH, _FLOOR_SHARE = 0.3, 0.05


def risk_for(data: Data, noise: NoiseModel, shot: Tensor) -> Callable[[Tensor, Tensor], Probed]:
    """A function of images and their mask. `shot` is the mean variance of the shot noise.

    SURE needs noise in which a Gaussian probe can hide. A network would exploit one that shows.
    """
    if data.detector.source == "photons":
        return partial(thinning, data, shot)
    if data.images and _has_hard_floor(data.images.train.windows(64, 64), float(noise.floor)):
        return partial(blind_spot, noise.typical_sd(shot))
    return partial(sure, data, noise)


def sure(data: Data, noise: NoiseModel, image: Tensor, mask: Tensor) -> Probed:
    """Stein's risk: the residual's NLL plus the estimate's divergence, which a white probe measures.

    A posterior mean has no negative divergence. Under a wrong noise model, a network can make it fall faster
    than the NLL grows, without end. So each crop's counts only down to what chance explains.
    """
    shot = data.shot(F.avg_pool2d(image, 7, 1, 3, False, False) if data.norm.gain else image)
    sd, normal = _PROBE * noise.typical_sd(shot), torch.randn_like(image)
    probe = normal / sd * mask
    chance = (probe.square() * (1 + shot)).sum((1, 2, 3)).sqrt()

    def score(estimate: Tensor) -> Tensor:
        divergence = (probe * (estimate - image)).sum((1, 2, 3)).maximum(-_CHANCE_SIGMAS * chance)
        nll = noise.nll(image - estimate, mask, data.shot(estimate.detach()))
        return nll + divergence.sum() / mask.sum().clamp(min=1)

    return image + sd * normal, score


def thinning(data: Data, shot: Tensor, image: Tensor, mask: Tensor) -> Probed:
    """For a photon counter. Photons that are split at random give two independent recordings."""
    photon, dark = data.norm.gain / data.norm.scale, -data.norm.level / data.norm.scale
    counts = ((image - dark) / photon).round().clamp(min=0)
    kept = torch.binomial(counts, torch.full_like(counts, _KEPT_PHOTONS))
    target = dark + photon * (counts - kept) * _KEPT_PHOTONS / (1 - _KEPT_PHOTONS)
    return dark + photon * kept, lambda estimate: masked_mean((estimate - target).square(), mask) / (2 * shot)


def blind_spot(sd: Tensor, image: Tensor, mask: Tensor) -> Probed:
    """Noise2Void: some pixels are replaced by others nearby, and predicted. Any white noise will do."""
    hidden = torch.rand_like(image) < _HIDDEN_SHARE
    above, below = (F.pad(image, padding, "reflect") for padding in ((2, -2, 1, -1), (-2, 2, -1, 1)))
    probed = image.where(~hidden, above.where(torch.rand_like(image) < 0.5, below))
    return probed, lambda estimate: masked_mean((estimate - image).square(), mask * hidden) / (2 * sd**2)


def _has_hard_floor(windows: Float32, sd: float) -> bool:
    """Whether pixels pile up at the lowest value, as from a photomultiplier in dim light."""
    values = windows[:, :-1, :-1]
    # Padding does not count.
    steps = np.abs(values - windows[:, 1:, :-1]) + np.abs(values - windows[:, :-1, 1:])
    values = values[steps > 0]
    return bool(
        values.size and np.mean(values < np.quantile(values, 0.001) + _FLOOR_WIDTH * sd) > _FLOOR_SHARE
    )
