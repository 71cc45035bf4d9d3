"""Made-up movies as the general model denoises them plane by plane. They are made once, and kept."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from structnoise_infer.arrays import Float32
from structnoise_infer.neighbours.noise import Noise
from structnoise_infer.publishing import publishing
from structnoise_infer.stats.survey import survey
from structnoise_train.general.network import General
from structnoise_train.general.sources import Pictures
from structnoise_train.neighbours.movies import draw_movie
from structnoise_train.networks.ladder import precision

SHAPE = (12, 96, 96)


def write_clips(
    path: Path, count: int, network: General, pictures: Pictures, seed: int, tick: Callable[[int], None]
) -> None:
    """(count, 4, *SHAPE): the estimate, its variance (0 where masked), the whitened residual, the truth."""
    network.requires_grad_(False)
    with publishing(path) as partial:
        clips = np.lib.format.open_memmap(partial, "w+", np.float32, (count, 4, *SHAPE))
        for number in range(count):
            clips[number] = denoised(
                draw_movie(np.random.default_rng([seed, number]), SHAPE, pictures.draw), network
            )
            tick(number + 1)
        del clips


def denoised(movie: Float32, network: General) -> Float32:
    """One clip, from the noisy planes and their truth."""
    found, device = survey(movie[0, ::2], None, "auto"), next(network.parameters()).device
    noisy, truth = ((movie.mT if found.turned else movie) - found.level) / np.float32(found.unit)
    present = np.isfinite(noisy)
    image, mask, features = (
        torch.tensor(one, dtype=torch.float32, device=device)
        for one in (np.nan_to_num(noisy)[:, None], present[:, None], found.features[None])
    )
    with precision(features):
        reading = network.reader(features)
    gain = torch.full((1, 1, 1, 1), found.brightness_gain, device=device)
    noise = network.encoder(image, mask, reading.kernels, reading.digest, gain)[1]
    removed, variance = (
        one[:, 0].cpu().numpy() for one in (noise.structured + noise.grain, noise.log_variance.exp())
    )
    # The merger serves every model, so it must not learn how far off this one's variance is.
    variance *= np.minimum((noisy - removed - truth) ** 2 / variance, 50)[present].mean()
    residual = np.where(present, removed, np.float32("nan"))
    parts = noisy - removed, variance, Noise.of(residual[::2]).whitened(residual), truth
    return np.where(present, parts, np.float32(0))
