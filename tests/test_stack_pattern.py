"""A fixed pattern is found from a stack whose specimen moves, and nothing else is taken for one."""

import numpy as np
import pytest
from scans import FAST

from structnoise_infer import Settings, denoise, load_model
from structnoise_infer.adaptive import adapting
from structnoise_infer.synthetic import tissue

PICTURE = tissue(np.random.default_rng(3), (160, 160))
MOVING = np.array([PICTURE[2 * n : 2 * n + 80, 3 * n : 3 * n + 96] for n in range(12)])


@pytest.fixture(scope="module")
def general():
    return load_model("general", device="cpu")


def squared_error(result, truth=MOVING):
    return np.square(result.mean - truth)


def test_the_pattern_goes_and_the_error_bars_hold(general, rng):
    scan = MOVING + 0.4 * rng.normal(size=MOVING.shape[1:]) + 0.1 * rng.normal(size=MOVING.shape)
    found, alone = (denoise(scan, model=general, settings=Settings(fast=True, context=n)) for n in (None, 0))
    assert found.verdict.figures["pattern_sd"] == pytest.approx(0.4, rel=0.1)
    assert "pattern_sd" not in alone.verdict.figures
    assert squared_error(found).mean() < 0.8 * squared_error(alone).mean()
    # The pattern's own error is added in full, so the bars are wide.
    assert 0.84 < np.mean(squared_error(found) < 1.645**2 * found.variance) < 0.998


def test_an_origin_with_no_darks_changes_nothing(general, rng):
    scan = MOVING + 0.4 * rng.normal(size=MOVING.shape[1:]) + 0.1 * rng.normal(size=MOVING.shape)
    placed = denoise(scan, model=general, settings=Settings(fast=True, origin=(3, 3)))
    assert np.array_equal(placed.mean, denoise(scan, model=general, settings=FAST).mean)


def test_what_stands_still_beside_a_moving_specimen_stays(general, rng):
    rows, columns = np.indices(MOVING.shape[1:])
    still = np.exp(-((columns - 30) ** 2) / 3) * (rows > 20) + 2 * np.exp(
        -((rows - 40) ** 2 + (columns - 60) ** 2) / 4
    )
    scan = MOVING + still + 0.2 * rng.normal(size=still.shape) + 0.1 * rng.normal(size=MOVING.shape)
    found = denoise(scan, model=general, settings=FAST)
    assert "pattern_sd" in found.verdict.figures
    assert np.sum((found.mean - MOVING).mean(0) * still) / np.sum(still**2) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("truth", "pattern_sd"), [(MOVING, 0), (MOVING[:1], 0.3)])
def test_it_takes_both_a_pattern_and_motion(general, rng, truth, pattern_sd):
    scan = truth + pattern_sd * rng.normal(size=truth.shape[1:]) + 0.2 * rng.normal(size=MOVING.shape)
    assert "pattern_sd" not in denoise(scan, model=general, settings=FAST).verdict.figures


def test_a_large_mean_is_denoised_in_tiles(general, rng, monkeypatch):
    truth = np.tile(MOVING[:8, :32], (1, 1, 4))
    scan = truth + 0.4 * rng.normal(size=truth.shape[1:]) + 0.1 * rng.normal(size=truth.shape)
    whole = denoise(scan, model=general, settings=FAST)
    monkeypatch.setattr(adapting, "FRAME_TILE", 320)
    assert 0 < np.abs(denoise(scan, model=general, settings=FAST).mean - whole.mean).mean() < 0.003
