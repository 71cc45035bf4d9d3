"""General models of format 1, which correct a Wiener estimate."""

import numpy as np
import pytest
from scans import FAST

from structnoise_infer import Settings, UsageError, denoise, load_model
from structnoise_infer.engine.bands import FILTERED, Filters
from structnoise_infer.stats.periodograms import Periodograms
from structnoise_infer.synthetic import tissue
from structnoise_train.format1 import FIRST_GENERAL

CLEAN = tissue(np.random.default_rng(5), (256, 256))
_RNG = np.random.default_rng(0)
NOISE = (_RNG.normal(size=(256, 1)) + 0.2 * _RNG.normal(size=CLEAN.shape)).astype(np.float32)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_it_denoises_and_takes_no_direction():
    model = load_model(FIRST_GENERAL, device="cpu")
    assert model.manifest.format_version == 1
    assert rms(denoise(CLEAN + NOISE, model=model, settings=FAST).mean - CLEAN) < 0.4 * rms(NOISE)
    with pytest.raises(UsageError, match="--stripes"):
        denoise(CLEAN + NOISE, model=model, settings=Settings(stripes="rows"))


def test_turned_filters_split_the_transposed_plane_alike():
    scan = (CLEAN + NOISE)[:100, :140]
    filters = Filters(*(Periodograms.of([one]).mean + 1e-6 for one in (NOISE, CLEAN)))
    assert filters.turned.turned is None
    inner = (slice(FILTERED), slice(8, -8), slice(8, -8))
    assert np.allclose(filters.turned.split(scan.T).mT[inner], filters.split(scan)[inner], atol=0.05)


def test_the_last_band_lacks_stripes_that_last_and_holds_a_line_along_them():
    rng, line = np.random.default_rng(0), np.zeros(CLEAN.shape, np.float32)
    line[100:160, 50] = 1
    stripes, white = rng.normal(size=256) + 0 * line, 0.01 * rng.normal(size=CLEAN.shape)
    filters = Filters(*(Periodograms.of([one]).mean + 1e-6 for one in (stripes + white, 1e-3 * CLEAN)))
    assert rms(filters.split(stripes)[-1]) < 0.01
    assert filters.split(stripes + line)[-1, 110:150, 50].mean() > 0.7
