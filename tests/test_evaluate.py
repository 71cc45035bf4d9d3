from dataclasses import asdict

import numpy as np
import pytest
import tifffile
import zarr

from structnoise_infer.errors import InputError
from structnoise_train.evaluate import evaluate, score


@pytest.fixture
def honest():
    """A true posterior mean, its variance and the truth."""
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(3, 100, 100)) + 1000 + np.arange(3)[:, None, None]
    variance = rng.choice([0.01, 0.09], mean.shape)
    return [a.astype(np.float32) for a in (mean, variance, rng.normal(mean, np.sqrt(variance)))]


def test_an_honest_posterior_scores_as_one(honest):
    scores = score(*honest)
    assert scores.slope == pytest.approx(1, abs=0.005)
    assert scores.bias == pytest.approx(0, abs=0.005)
    assert scores.variance_ratio == pytest.approx(1, abs=0.03)
    assert scores.coverage90 == pytest.approx(0.9, abs=0.01)
    assert scores.sharpness == pytest.approx(np.log(0.05 / 0.03) / 2, abs=0.02)


def test_known_errors():
    truth = np.stack([np.indices((8, 8)).sum(axis=0) % 2 * span for span in (10.0, 100.0)])
    shifted = score(truth + 1, None, truth)
    assert shifted.psnr == pytest.approx(30)
    assert shifted.bias == pytest.approx(1 / truth.std())
    assert shifted.variance_ratio is shifted.coverage90 is shifted.sharpness is None
    assert score(truth / 2, None, truth).slope == pytest.approx(2)


def test_ssim_of_one_window_follows_the_formula():
    x, y = np.random.default_rng(0).random((2, 7, 7))
    y = (x + y) / 2
    c1, c2 = (0.01 * np.ptp(y)) ** 2, (0.03 * np.ptp(y)) ** 2
    cov = np.cov(x.ravel(), y.ravel())
    luminance = (2 * x.mean() * y.mean() + c1) / (x.mean() ** 2 + y.mean() ** 2 + c1)
    assert score(x, None, y).ssim == pytest.approx(luminance * (2 * cov[0, 1] + c2) / (cov.trace() + c2))


def test_missing_pixels_are_left_out(honest):
    cropped = asdict(score(*(array[:, 3:] for array in honest)))
    for row, array in enumerate(honest):
        array[:, row] = np.nan
    assert asdict(score(*honest)) == pytest.approx(cropped | {"left_out": 900})


def test_degenerate_planes():
    flat, ramp = np.ones((8, 8)), np.arange(64.0).reshape(8, 8)
    assert score(ramp, None, flat).psnr is None
    assert score(ramp, flat, ramp).psnr == np.inf
    with pytest.raises(InputError, match="finite"):
        score(flat * np.nan, None, ramp)
    with pytest.raises(InputError, match="shapes"):
        score(flat[:1], None, ramp)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_scores_as_its_arrays(tmp_path, honest, zarr_format):
    mean, variance, truth = honest
    result, truth_file = tmp_path / "a.ome.zarr", tmp_path / "truth.tif"
    tifffile.imwrite(truth_file, truth, photometric="minisblack")
    with pytest.raises(InputError, match="no whole result"):
        evaluate(result, truth_file)
    store = zarr.open_group(result, mode="w", zarr_format=zarr_format)
    store.create_array("0", data=mean[:, None])
    assert evaluate(result, truth_file) == score(mean, None, truth)
    store.create_group("variance").create_array("0", data=variance[:, None])
    assert evaluate(result, truth_file) == score(*honest)
    for number in range(10):
        drawn = mean + np.sqrt(variance) * np.random.default_rng(number + 9).normal(size=mean.shape)
        store.create_array(f"samples/{number}/0", data=drawn[:, None])
    regions = evaluate(result, truth_file).regions
    assert [(one.rows, one.coverage90) for one in regions[:2]] == [
        (n, pytest.approx(0.9, abs=0.03)) for n in (1, 3)
    ]
    tifffile.imwrite(truth_file, truth[0])
    with pytest.raises(InputError, match="shape"):
        evaluate(result, truth_file)
