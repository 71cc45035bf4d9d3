"""Shapes and values that trip denoisers up, with the built-in model."""

import numpy as np
import pytest

from structnoise_infer import MismatchError, Settings, denoise
from structnoise_infer.synthetic import scmos_noise, tissue


def run(model, image, samples=0):
    settings = Settings(samples=samples) if samples else Settings(fast=True)
    return denoise(image, model=model, settings=settings, allow_mismatch=True)


@pytest.fixture(scope="module")
def noisy():
    rng = np.random.default_rng(0)
    return tissue(rng, (128, 128)) + scmos_noise(rng, (128, 128))


@pytest.mark.parametrize("shape", [(840, 643), (7, 9), (1, 4097), (1, 1)])
def test_any_shape_comes_back_and_the_input_is_untouched(model, shape):
    image = scmos_noise(np.random.default_rng(0), shape)
    before = image.copy()
    result = run(model, image, samples=2)
    assert result.mean.shape == result.variance.shape == shape
    assert np.isfinite(result.mean).all()
    assert (result.variance > 0).all()
    assert np.array_equal(image, before)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 65535, -3e38])
@pytest.mark.parametrize("where", [(60, 70), (0, 0), (slice(20, 22), slice(30, 32))])
def test_a_bad_pixel_does_not_spoil_its_neighbours(model, noisy, value, where):
    image = noisy.copy()
    image[where] = value
    clean, found = run(model, noisy), run(model, image)
    bad = image != noisy
    if np.isfinite(value):
        assert found.mean[bad] == pytest.approx(value, rel=1e-5)
        assert (found.outlying_pixels, found.missing_pixels) == (bad.sum(), 0)
    else:
        assert np.isnan(found.mean[bad]).all()
        assert np.isnan(found.variance[bad]).all()
        assert (found.outlying_pixels, found.missing_pixels) == (0, bad.sum())
    moved = np.abs(found.mean - clean.mean)[~bad] / np.sqrt(clean.variance)[~bad]
    assert moved.max() < 1.5
    assert (moved > 0.25).sum() < 15 * bad.sum()


def test_a_large_gap_leaves_the_rest_right(model, noisy):
    image = noisy.copy()
    image[40:90, 30:100] = np.nan
    clean, found = run(model, noisy), run(model, image, samples=2)
    assert np.array_equal(np.isnan(found.mean), np.isnan(image))
    assert np.nanmean((found.mean - clean.mean) ** 2) < clean.variance.mean()


@pytest.mark.parametrize("image", [np.zeros((64, 64)), np.full((64, 64), 3.0), np.pad([[1000.0]], 32)])
def test_noise_free_input_is_refused_or_else_bounded(model, image):
    with pytest.raises(MismatchError):
        denoise(image, model=model, settings=Settings(fast=True))
    assert np.abs(run(model, image, samples=2).mean - image).max() < 1


@pytest.mark.parametrize("samples", [0, 20])
def test_pure_noise_comes_back_flat_with_no_checkerboard(model, samples):
    noise = scmos_noise(np.random.default_rng(1), (256, 256))
    mean = run(model, noise - noise.mean() - 0.5, samples).mean
    assert mean.mean() == pytest.approx(-0.5, abs=0.1)
    assert mean.std() < 0.15
    # Each of the 4×4 phases of the grid has the same level.
    assert np.ptp(mean.reshape(64, 4, 64, 4).mean((0, 2))) < 0.02


@pytest.mark.parametrize("peak", [6, 12, 40, 500])
def test_bright_puncta_keep_their_intensity(model, noisy, peak):
    y, x = np.mgrid[:128, :128]
    spot = peak * np.exp(-((y - 50.3) ** 2 + (x - 77.6) ** 2) / (2 * 1.5**2))
    added = run(model, noisy + spot).mean - run(model, noisy).mean
    assert added[44:57, 71:85].sum() == pytest.approx(spot.sum(), rel=0.06)
    assert added.max() == pytest.approx(spot.max(), rel=0.12)
