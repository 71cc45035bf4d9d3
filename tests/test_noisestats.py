import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structnoise_infer.stats.covariance import Covariance


@given(st.integers(1, 12), st.integers(2, 12), st.integers(-4, 4), st.integers(-4, 4), st.integers(0, 99))
def test_correlation_is_the_mean_product_of_present_pairs(height, width, down, right, seed):
    rng = np.random.default_rng(seed)
    planes = [rng.normal(5, 2, (height, width)), rng.normal(5, 2, (3, 4))]
    planes[0][rng.random((height, width)) < 0.2] = np.nan
    values = np.concatenate([plane.ravel() for plane in planes])
    products = [
        (plane[y, x] - np.nanmean(values)) * (plane[y + down, x + right] - np.nanmean(values))
        for plane in planes
        for y, x in np.ndindex(plane.shape)
        if 0 <= y + down < plane.shape[0] and 0 <= x + right < plane.shape[1]
    ]
    products = [product for product in products if np.isfinite(product)]
    expected = np.mean(products) / np.nanvar(values) if products else np.nan
    found = Covariance.of(planes, reach=6).correlation(4)[4 + down, 4 + right]
    assert found == pytest.approx(expected, nan_ok=True, abs=1e-9)


def test_a_wave_peaks_at_its_frequency_and_power_sums_to_the_variance():
    y, x = np.indices((64, 96))
    covariance = Covariance.of([3 * np.sin(2 * np.pi * (y / 8 + x / 4))])
    spectrum = covariance.spectrum()
    peak = np.unravel_index(spectrum.argmax(), spectrum.shape)
    assert np.abs(covariance.frequencies[list(peak)]).tolist() == [1 / 8, 1 / 4]
    assert spectrum.mean() == pytest.approx(4.5)


def test_spectra_of_other_sizes_agree_when_blurred_alike():
    rng = np.random.default_rng(0)

    def stripes(count, side):
        return Covariance.of(rng.normal(size=(count, 1, side)) + rng.normal(size=(count, side, side)), 63)

    small, large = stripes(200, 16), stripes(50, 64)
    assert small.spectrum(large)[64].mean() == pytest.approx(large.spectrum(small)[64].mean(), rel=0.1)
    assert small.spectrum()[64].mean() < 0.5 * large.spectrum()[64].mean()
