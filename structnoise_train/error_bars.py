"""Calibrate the variance, and the blend of the ladder with the one-pass estimate, with no ground truth.

The error is measured on made-up pairs from the held-out images. An estimate lacks the texture that the
denoiser could not recover, so as a truth it is too easy. That texture shows in the residual (input minus
estimate), and random texture is added to the truth until made-up residuals have the power of real ones.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from structnoise_infer.manifest import Blend
from structnoise_train.data import Data, Frames, Split
from structnoise_train.encoder import Encoded
from structnoise_train.ladder import Ladder
from structnoise_train.pairs import add_noise
from structnoise_train.spectra import apply_filter, periodogram, rings

_PIXELS, _SAMPLED_PIXELS, _DRAWS = 2**19, 2**17, 24
_WINDOW, _ROUNDS = 32, 5


@dataclass(frozen=True)
class _Scene:
    """A batch of estimates, and where their texture is likely to be missing (`busy`, about 1 on average)."""

    estimate: Tensor
    busy: Tensor
    mask: Tensor


@dataclass(frozen=True)
class _Trial:
    """What the network made of a made-up batch. `error` and `variance` list the pixels that are `present`."""

    encoded: Encoded
    residual: Tensor
    present: Tensor
    error: Tensor
    variance: Tensor


@torch.no_grad()
def calibrate(ladder: Ladder, data: Data, images: Split, refine: bool, seed: int) -> Blend:
    """Set the ladder's variance gain, and return the blend."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    ladder.encoder.variance_gain.fill_(1)
    darks = data.darks.all
    scenes, residuals = _scenes(ladder, images.held.patches(rng, _PIXELS, min(256, darks.side)))
    side = residuals.shape[-1]
    window = min(_WINDOW, side)
    real = periodogram(residuals, window)

    texture = torch.zeros(window, device=real.device)
    for _ in range(_ROUNDS):
        response = texture[rings(side, window, real.device)].sqrt()
        trials = [_trial(ladder, data, scene, response, darks, rng) for scene in scenes]
        made_up = periodogram(torch.cat([trial.residual for trial in trials]), window)
        texture = (texture + _excess_by_ring(real, made_up)).clamp(min=0)

    error, variance = (
        torch.cat([trial.error for trial in trials]),
        torch.cat([trial.variance for trial in trials]),
    )
    gain = float(error.square().mean() / variance.mean())
    ladder.encoder.variance_gain.fill_(gain)
    return _blend(ladder, trials[: max(1, _SAMPLED_PIXELS // trials[0].present.numel())], gain, refine)


def _scenes(ladder: Ladder, batches: list[tuple[Tensor, Tensor]]) -> tuple[list[_Scene], Tensor]:
    """The scenes, each turned another way, and the real residuals."""
    encoded = [ladder.encode(image, mask) for image, mask in batches]
    variances = [ladder.variance(one.features, one.estimate.shape) for one in encoded]
    typical = torch.cat(variances).mean()
    scenes = [
        _Scene(*(planes.rot90(turns, (2, 3)) for planes in (one.estimate, (variance / typical).sqrt(), mask)))
        for turns, (one, variance, (_, mask)) in enumerate(zip(encoded, variances, batches, strict=True))
    ]
    residuals = [(image - one.estimate) * mask for one, (image, mask) in zip(encoded, batches, strict=True)]
    return scenes, torch.cat(residuals)


def _trial(
    ladder: Ladder, data: Data, scene: _Scene, response: Tensor, darks: Frames, rng: np.random.Generator
) -> _Trial:
    truth = scene.estimate + scene.busy * apply_filter(torch.randn_like(scene.estimate), response)
    noisy, recorded = add_noise(data, truth, darks, rng)
    mask = scene.mask * recorded
    encoded, present = ladder.encode(noisy, mask), mask > 0
    variance = ladder.variance(encoded.features, truth.shape)
    residual = (noisy - encoded.estimate) * mask
    return _Trial(encoded, residual, present, (truth - encoded.estimate)[present], variance[present])


def _excess_by_ring(real: Tensor, made_up: Tensor) -> Tensor:
    """How much more power the real residual has in each ring of frequencies.

    A ring is judged by its quiet directions, where the noise does not drown the difference.
    """
    window = len(real)
    ring, weights = rings(window, window, real.device).flatten(), (real + made_up).flatten() ** -2
    excess = ring.bincount(weights * (real - made_up).flatten(), window)
    return excess / ring.bincount(weights, window).clamp(min=1e-30)


def _blend(ladder: Ladder, trials: list[_Trial], gain: float, refine: bool) -> Blend:
    columns = []
    for trial in trials:
        estimate, present = trial.encoded.estimate, trial.present
        draws = torch.stack([ladder.sample(trial.encoded.features, estimate.shape)[0] for _ in range(_DRAWS)])
        moments = (draws.mean(0) - estimate)[present], draws.var(0)[present]
        columns.append(torch.stack([trial.error, gain * trial.variance, *moments]))
    error, variance, shift, spread = torch.cat(columns, 1)

    mean_weight = float(((error * shift).mean() / shift.square().mean()).clamp(0, 1)) if refine else 1.0
    squared, spread_gain = (error - mean_weight * shift).square(), float(variance.mean() / spread.mean())

    def misfit(weight: float) -> float:
        """The Gaussian NLL of the errors under the best multiple of the blended variance."""
        blended = torch.lerp(variance, spread_gain * spread, weight)
        return float(blended.log().mean() + (squared / blended).mean().log())

    return Blend(mean_weight, min((tenths / 10 for tenths in range(1, 10)), key=misfit), spread_gain)
