import numpy as np
import pytest

from structnoise_infer.synthetic import scmos_noise, tissue


@pytest.mark.parametrize("shape", [(128, 128), (7, 9), (1, 300), (90, 201)])
def test_tissue_is_standardised(shape):
    picture = tissue(np.random.default_rng(0), shape)
    assert (picture.shape, picture.dtype) == (shape, np.float32)
    assert picture.mean() == pytest.approx(0, abs=1e-5)
    assert picture.std() == pytest.approx(1, abs=1e-5)


def test_tissue_is_thin_bright_walls_without_noise():
    picture = tissue(np.random.default_rng(1), (128, 128))
    assert np.mean(picture**3) > 1
    assert np.mean(picture[1:] * picture[:-1]) > 0.85
    assert np.mean(picture[10:] * picture[:-10]) < 0.5


def test_tissue_follows_the_seed():
    first, again, other = (tissue(np.random.default_rng(seed), (32, 32)) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_scmos_offsets_last_64_rows():
    noise = scmos_noise(np.random.default_rng(0), (2, 3, 100, 400))
    assert (noise.shape, noise.dtype) == ((2, 3, 100, 400), np.float32)
    upper, lower = noise[..., :64, :], noise[..., 64:, :]
    for run in (upper, lower):
        assert np.sqrt(run.var(axis=-2, ddof=1).mean()) == pytest.approx(0.3, rel=0.01)
        assert run.mean(axis=-2).std() == pytest.approx(1, rel=0.05)
    assert abs(np.mean(upper.mean(axis=-2) * lower.mean(axis=-2))) < 0.07
