"""--dtype input: the mean in the input's own type."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from scans import FAST, attributes, read, save, scan
from variants import write_variant

from structnoise_infer import OutputError, Settings, UsageError, denoise, denoise_file, load_model
from structnoise_infer.images.arranging import arrange
from structnoise_infer.images.stored import Stored
from structnoise_infer.results import layout
from structnoise_infer.results.rounding import mean_type, rounded

OWN = Settings(fast=True, dtype="input")


@pytest.fixture(scope="module")
def camera(model, tmp_path_factory):
    """A model in counts, with an offset of 100. What lies under that does not fit an unsigned type."""
    norm = model.manifest.normalisation
    scaled = {name: 10 * getattr(norm, name) for name in ("scale", "level", "low", "high")}
    counts = replace(norm, offset=100.0, **scaled)
    return write_variant(model, tmp_path_factory.mktemp("dtype") / "camera", normalisation=counts)


@pytest.fixture(scope="module")
def options(camera):
    return {"model": load_model(camera, device="cpu"), "allow_mismatch": True}


def counts(dtype, shape=(2, 45, 71)):
    return (100 + 10 * scan(shape)).round().clip(0, 254).astype(dtype)


@given(
    st.floats(width=32, allow_nan=False, allow_infinity=False),
    st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]),
)
def test_a_value_goes_to_the_nearest_that_fits_and_never_wraps(value, name):
    info = np.iinfo(name)
    (found, gap), clipped = rounded(np.array([value, np.nan], np.float32), info.dtype)
    slack = 2048 * (info.bits == 64 and round(value) > info.max)
    assert 0 <= min(max(round(value), info.min), info.max) - int(found) <= slack
    assert (gap, clipped) == (0, not info.min <= round(value) <= info.max)


@pytest.mark.parametrize(
    ("dtype", "version"), [("u1", "0.4"), ("u2", "0.5"), (">i2", "0.4"), ("f8", "0.5"), ("f2", "0.4")]
)
def test_store_array_and_pyramid_hold_the_rounded_mean(tmp_path, options, monkeypatch, dtype, version):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 32)
    values, native = counts(dtype), np.dtype(dtype).newbyteorder("=")
    exact, own = (denoise(values, settings=settings, **options) for settings in (FAST, OWN))
    expected = exact.mean if native.kind == "f" else exact.mean.round()
    below = (expected < 0) & (native.kind == "u")
    assert own.mean.dtype == native and own.clipped_pixels == below.sum() and (expected < 0).any()
    assert_array_equal(own.mean, np.where(below, 0, expected).astype(native))

    (outcome,) = denoise_file(save(tmp_path / "a.tif", values), settings=OWN, zarr_version=version, **options)
    assert_array_equal(read(outcome.output), own.mean, strict=True)
    assert_array_equal(read(outcome.output, "variance/0"), exact.variance, strict=True)
    assert (outcome.record.dtype, outcome.record.channels[0].clipped_pixels) == (native.name, below.sum())
    edged = np.pad(own.mean.astype(float), ((0, 0), (0, 1), (0, 1)), "edge")
    assert_allclose(read(outcome.output, "1"), edged.reshape(2, 23, 2, 36, 2).mean((2, 4)), atol=0.5)


def test_the_command_writes_a_tiff_and_warns_of_clipping(tmp_path, cli, camera, options):
    source = save(tmp_path / "a.tif", values := counts("u2"))
    own = denoise(values, settings=OWN, **options)
    command = "denoise", source, "--model", camera, "--fast", "--allow-mismatch", "--format", "tiff"
    for verb in ("wrote", "skipped"):
        done = cli(*command, "--dtype", "input")
        assert verb in done.err and f"clipped to fit uint16: {own.clipped_pixels:,}" in done.err
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        assert_array_equal(tiff.series[0].asarray(), own.mean, strict=True)
        assert_array_equal(tiff.series[1].asarray(), own.variance, strict=True)
    assert "differs in dtype" in cli(*command).err


def test_a_type_that_a_tiff_cannot_hold_is_refused(tmp_path, options):
    source = save(tmp_path / "a.tif", counts("i8", (8, 8)))
    with pytest.raises(OutputError, match="int64"):
        denoise_file(source, settings=OWN, format="tiff", **options)
    store = denoise_file(source, settings=OWN, **options)[0].output
    assert read(store).dtype == attributes(store)["structnoise"]["dtype"] == "int64"
    with pytest.raises(UsageError, match="float32, input"):
        Settings(dtype="uint16")


def test_hounsfield_units_are_not_forced_into_the_stored_type():
    (image,) = arrange(None, [Stored(np.zeros((4, 4), "u2"), "YX", intercept=-1024)], None)
    assert mean_type(image, OWN) == "float32"
