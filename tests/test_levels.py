"""A result keeps the scan's level, also one that training never saw."""

import numpy as np
import pytest
import torch
from scans import FAST, scan

from structnoise_infer import denoise
from structnoise_infer.synthetic import scmos_noise
from structnoise_train.networks.levels import LevelKeeper


def noise(seed, shape):
    return torch.from_numpy(scmos_noise(np.random.default_rng(seed), shape)).float()[:, None]


@pytest.mark.parametrize("side", [128, 512])
def test_a_lost_level_comes_back_and_noise_does_not(side):
    darks = noise(0, (32, 120, 120))
    keeper, image = LevelKeeper(16).fit(darks, torch.ones_like(darks)), noise(1, (8, side, side))
    mask = torch.ones_like(image)
    mask[..., :20] = 0
    image[..., :20] = 99
    assert keeper(0 * image, image, mask).square().mean().sqrt() < 0.05
    assert (keeper(0 * image, image + 1, mask) - 1).abs().max() < 0.25


@pytest.mark.parametrize("shift", [-0.5, -0.25, 0.25, 0.5])
def test_another_background_is_not_pulled_to_the_trained_one(model, shift):
    noisy = scan((4, 256, 256)) + shift
    result = denoise(noisy, model=model, settings=FAST, axes="TYX", allow_mismatch=True)
    assert result.mean.mean() + result.offsets[0] == pytest.approx(noisy.mean(), abs=0.07)
