"""Calibrate the variance, and the blend of the ladder with the one-pass estimate, with no ground truth.

The error is measured on made-up pairs from the noisy images. An estimate lacks the texture that the
denoiser could not recover, so as a truth it is too easy. That texture shows in the residual (input minus
estimate), and random texture is added to the truth until made-up residuals have the power of real ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from structnoise_infer.arrays import Float32
from structnoise_infer.engine.moments import GROUP
from structnoise_infer.frozen.manifest import Blend
from structnoise_train.data.spectra import apply_filter, periodogram, rings
from structnoise_train.data.standardised import Data, Frames, Split
from structnoise_train.export.blend import best_share, blend_of
from structnoise_train.networks.crps import fit_field
from structnoise_train.networks.encoder import Encoded
from structnoise_train.networks.ladder import Ladder
from structnoise_train.options import Recipe
from structnoise_train.unsupervised.made_up_pairs import add_noise

_PIXELS, _SAMPLED_PIXELS, _DRAWS = 2**19, 2**17, 24
_WINDOW, _ROUNDS = 32, 5
_SHOWN, _SHOWN_PLANES = 3, 64
# Of white noise that was measured in the images themselves, this share is assumed to be the specimen's grain.
_GRAIN = 0.02


@dataclass(frozen=True)
class _Scene:
    estimate: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Trial:
    """What the network made of a made-up batch. `error` and `variance` list the pixels that are `present`."""

    encoded: Encoded
    present: Tensor
    error: Tensor
    variance: Tensor
    noisy: Tensor
    truth: Tensor


@torch.no_grad()
def calibrate(ladder: Ladder, data: Data, images: Split, recipe: Recipe) -> tuple[Blend, Float32, Float32]:
    """Set the ladder's variance gain and floor. Return the blend, and a few made-up pairs."""
    rng = np.random.default_rng(recipe.seed)
    torch.manual_seed(recipe.seed)
    ladder.encoder.variance_gain.fill_(1)
    ladder.encoder.variance_floor.fill_(0)
    darks = data.darks.all
    # The held-out images are few, and the network has fitted some of the others' noise.
    side = min(256, darks.side, images.held.side, images.all.side)
    batches = [part.patches(rng, _PIXELS // 2, side) for part in (images.held, images.all)]
    scenes, residuals = _scenes(ladder, [batch for pair in zip(*batches, strict=True) for batch in pair])
    window = min(_WINDOW, side)
    real = periodogram(residuals, window)

    least = _GRAIN * _unverified(data, recipe, scenes, rng)
    texture = torch.full((window,), least, device=real.device)
    for _ in range(_ROUNDS):
        response = texture[rings(side, window, real.device)].sqrt()
        trials, left = zip(
            *(_trial(ladder, data, scene, response, darks, rng) for scene in scenes), strict=True
        )
        made_up = periodogram(torch.cat(left), window)
        texture = (texture + _excess_by_ring(real, made_up)).clamp(min=least)
        # No residual shows the slowest signal, but an estimate lacks as much of it as its error holds.
        slowest = periodogram(torch.cat([_as_planes(trial) for trial in trials]), window)[0, 0]
        texture[0] = texture[0].maximum(slowest)

    squared = torch.cat([trial.error for trial in trials]).square()
    variance = torch.cat([trial.variance for trial in trials])
    # The head has learned on truths with no texture, so it is too sure of itself in the calmest places.
    even = best_share(variance, variance.mean(), squared, range(7))
    gain, floor = float(squared.mean() / variance.mean()) * (1 - even), float(squared.mean()) * even
    ladder.encoder.variance_gain.fill_(gain)
    ladder.encoder.variance_floor.fill_(floor)
    blend = Blend(1, 1, 1, plain=True)
    if recipe.config.refine:
        blend = fit_blend(ladder, [replace(one, variance=gain * one.variance + floor) for one in trials])
    shown = [torch.cat([one.noisy.where(one.present, torch.nan), one.truth], 1) for one in trials[-_SHOWN:]]
    noisy, truth = torch.cat(shown)[:_SHOWN_PLANES].transpose(0, 1).cpu().numpy()
    return blend, noisy, truth


def _scenes(ladder: Ladder, batches: list[tuple[Tensor, Tensor]]) -> tuple[list[_Scene], Tensor]:
    """The scenes and the real residuals.

    Along the noise, an estimate holds only what the network can guess, so each scene is turned across it.
    """
    estimates = [_Scene(ladder.encode(image, mask).estimate, mask) for image, mask in batches]
    residuals = [(image - one.estimate) * mask for one, (image, mask) in zip(estimates, batches, strict=True)]
    return [_Scene(one.estimate.mT, one.mask.mT) for one in estimates], torch.cat(residuals)


def _unverified(data: Data, recipe: Recipe, scenes: Sequence[_Scene], rng: np.random.Generator) -> float:
    """The variance of the white noise that nothing but the noisy images vouches for."""
    detector, darks = data.detector, data.darks.all
    fitted = recipe.gain is None and not recipe.flats and detector.source not in ("repeats", "photons")
    variance = fitted * float(data.shot(torch.cat([one.estimate for one in scenes])).mean())
    if detector.source in ("rows", "columns", "residual"):
        side = min(_WINDOW, darks.side)
        variance += float(periodogram(darks.crops(rng, 256, side)[0], side).median())
    return variance


def _trial(
    ladder: Ladder, data: Data, scene: _Scene, response: Tensor, darks: Frames, rng: np.random.Generator
) -> tuple[Trial, Tensor]:
    """A trial, and its residual."""
    truth = scene.estimate + apply_filter(torch.randn_like(scene.estimate), response)
    noisy, recorded = add_noise(data, truth, darks, rng)
    mask = scene.mask * recorded
    encoded, present = ladder.encode(noisy, mask), mask > 0
    variance = ladder.variance(encoded.features, truth.shape)
    residual = (noisy - encoded.estimate) * mask
    return Trial(
        encoded, present, (truth - encoded.estimate)[present], variance[present], noisy, truth
    ), residual


def _as_planes(trial: Trial) -> Tensor:
    return torch.zeros_like(trial.encoded.estimate).masked_scatter(trial.present, trial.error)


def _excess_by_ring(real: Tensor, made_up: Tensor) -> Tensor:
    """How much more power the real residual has in each ring of frequencies.

    A ring is judged by its quiet directions, where the noise does not drown the difference.
    """
    window = len(real)
    ring, weights = rings(window, window, real.device).flatten(), (real + made_up).flatten() ** -2
    excess = ring.bincount(weights * (real - made_up).flatten(), window)
    return excess / ring.bincount(weights, window).clamp(min=1e-30)


def fit_blend(ladder: Ladder, trials: Sequence[Trial]) -> Blend:
    """The first few trials give the blend's weights, and all give its field."""
    columns, planes = [], []
    for number, trial in enumerate(trials):
        weighed = not number or (number + 1) * trial.present.numel() <= _SAMPLED_PIXELS
        draws = torch.stack([ladder.deviation(trial.encoded) for _ in range(_DRAWS if weighed else GROUP)])
        shift, spread = draws.mean(0), draws.var(0)
        if weighed:
            columns.append(
                torch.stack([trial.error, trial.variance, shift[trial.present], spread[trial.present]])
            )
        variance = torch.ones_like(shift).masked_scatter(trial.present, trial.variance)
        pair = (draws[:2] - shift) * (variance / (spread * (1 - 1 / len(draws)) + 1e-12)).sqrt()
        planes.append(torch.cat([_as_planes(trial), variance, trial.present, *pair], 1))
    return blend_of(torch.cat(columns, 1), fit_field(*torch.cat(planes).split_with_sizes([1, 1, 1, 2], 1)))
