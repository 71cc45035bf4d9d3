"""The normal draws that the decoder's graph makes from its keys."""

import numpy as np
import pytest
import torch

from structnoise_infer.engine.latents import latent_keys
from structnoise_infer.settings import MAX_SAMPLES
from structnoise_infer.tiling import whole
from structnoise_train.export.ladder_graphs import Draws


def draws(samples, plane=0):
    keys = latent_keys(0, plane, samples, 3, whole((128, 128)))
    return Draws((2, 1))(*map(torch.from_numpy, keys))[0].numpy()


@pytest.mark.parametrize("first", [0, MAX_SAMPLES - 64])
def test_draws_are_normal_and_white_along_every_axis(first):
    found = draws(range(first, first + 64))
    assert [(found**power).mean() for power in (1, 2, 4)] == pytest.approx([0, 1, 3], abs=0.04)
    for axis in range(4):
        assert abs((found * np.roll(found, 1, axis)).mean()) < 0.01
    assert 64 * found.mean(0).var() == pytest.approx(1, abs=0.06)


def test_no_sample_repeats_another():
    found = np.concatenate([draws(range(0, MAX_SAMPLES, 2**13), plane) for plane in (0, 1)])
    assert np.abs(np.corrcoef(found.reshape(len(found), -1)) - np.eye(len(found))).max() < 0.06
