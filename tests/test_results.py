"""What a result holds, read back through zarr, tifffile and ome-zarr-models."""

import hashlib
import json
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scans import FAST, attributes, names, read, save, scan

import structnoise_infer
from structnoise_infer import Settings, denoise, denoise_file
from structnoise_infer.images import open_images
from structnoise_infer.results import layout
from structnoise_infer.results.store import halve

HYPERSTACK = {
    "PhysicalSizeX": 0.108,
    "PhysicalSizeY": 0.108,
    "PhysicalSizeZ": 0.5,
    "TimeIncrement": 2.5,
    "Channel": {"Name": ["DAPI", "<GFP> & µ", "RFP"]},
}


@pytest.fixture
def options(model):
    return {"model": model, "settings": FAST, "allow_mismatch": True}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 32)


def validate(store, version):
    from ome_zarr_models import v04, v05

    kind = {"0.4": v04, "0.5": v05}[version].Image
    return kind.from_zarr(zarr.open_group(store, mode="r"))


def binned(values):
    height, width = values.shape[-2:]
    edges = [(0, 0)] * (values.ndim - 2) + [(0, height % 2), (0, width % 2)]
    even = np.pad(values.astype(np.float64), edges, constant_values=np.nan)
    with warnings.catch_warnings(action="ignore"):
        return np.nanmean(even.reshape(*values.shape[:-2], -1, 2, (width + 1) // 2, 2), axis=(-3, -1))


@pytest.mark.parametrize("shape", [(840, 643), (7, 9), (1, 4097), (1, 32, 32), (3, 10, 11), (5, 128, 128)])
def test_a_file_gives_what_its_array_gives(tmp_path, options, shape):
    values, axes = scan(shape), "ZYX"[-len(shape) :]
    denoise_file(save(tmp_path / "scan.tif", values, axes), **options)
    store, expected = tmp_path / "scan.ome.zarr", denoise(values, **options)
    assert read(store).shape == shape and read(store).dtype == np.float32
    assert_array_equal(read(store), expected.mean)
    assert_array_equal(read(store, "variance/0"), expected.variance)
    assert [axis["name"] for axis in attributes(store)["multiscales"][0]["axes"]] == list(axes.lower())
    assert names(tmp_path) == ["scan.ome.zarr", "scan.tif"]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_hyperstack_keeps_its_axes_scales_and_names(tmp_path, options, version):
    values = scan((2, 5, 3, 32, 48))
    source = save(tmp_path / "scan.ome.tif", values, "TZCYX", **HYPERSTACK)
    store = denoise_file(source, zarr_version=version, **options)[0].output
    for group in (store, store / "variance"):
        validate(group, version)
        ome = attributes(group).get("ome") or attributes(group)
        (multiscale,) = ome["multiscales"]
        assert [(axis["name"], axis.get("unit")) for axis in multiscale["axes"]] == [
            ("t", "second"),
            ("c", None),
            *((name, "micrometer") for name in "zyx"),
        ]
        assert multiscale["datasets"][0]["coordinateTransformations"][0]["scale"] == [
            2.5,
            1,
            0.5,
            0.108,
            0.108,
        ]
        assert [channel["label"] for channel in ome["omero"]["channels"]] == HYPERSTACK["Channel"]["Name"]
        assert ome["omero"]["channels"][1]["window"]["end"] == read(group)[:, 1].max()
    assert_array_equal(read(store), denoise(values, axes="TZCYX", **options).mean.swapaxes(1, 2))


def test_the_record_says_how_the_result_was_made(tmp_path, model):
    values = scan((2, 64, 64))
    values[0, 5, 5], values[1, 9, 9], values[1, 30, 30] = np.nan, np.inf, 1e6
    source = save(tmp_path / "scan.tif", values)
    denoise_file(source, model=model, settings=Settings(samples=3, seed=7), allow_mismatch=True)
    record = attributes(tmp_path / "scan.ome.zarr")["structnoise"]
    assert record["input"]["sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    assert [record[key] for key in ("format_version", "samples", "seed", "device")] == [1, 3, 7, "cpu"]
    assert record["versions"]["structnoise"] == structnoise_infer.__version__
    (channel,) = record["channels"]
    assert channel["model_sha256"] == model.bundle.fingerprint
    assert channel["offset_removed"] == model.manifest.normalisation.offset
    assert (channel["missing_pixels"], channel["outlying_pixels"]) == (2, 1)
    assert_array_equal(np.isnan(read(tmp_path / "scan.ome.zarr")), ~np.isfinite(values))


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_pyramid_averages_the_pixels_that_are_there(tmp_path, options, small_chunks, version):
    options["settings"] = Settings(fast=True, tile=64)
    values = scan((2, 131, 75))
    values[0, 9:20, 30:41] = np.nan
    store = denoise_file(save(tmp_path / "scan.tif", values), zarr_version=version, **options)[0].output
    for group in (store, store / "variance"):
        validate(group, version)
        levels = [read(group, str(level)) for level in range(4)]
        assert levels[-1].shape == (2, 17, 10) and not (group / "4").exists()
        for level in range(1, 4):
            expected = binned(levels[level - 1])
            # A mean of four pixels varies less than they do, but their errors are correlated.
            ratio = 1 if group == store else np.nanmean(levels[level] / expected)
            assert group == store or 0.25 < ratio < 0.9
            assert_allclose(levels[level], ratio * expected, atol=1e-5)
        assert np.isnan(levels[1]).sum() == 25
    ome = attributes(store).get("ome") or attributes(store)
    scale, shift = ome["multiscales"][0]["datasets"][2]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([1, 4, 4], [0, 1.5, 1.5])
    assert_array_equal(read(store), denoise(values, **options).mean)


@given(st.integers(1, 9), st.integers(1, 9), st.floats(0, 1))
def test_halving_is_a_mean_that_ignores_nan(height, width, share):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((2, height, width), np.float32)
    values[rng.random(values.shape) < share] = np.nan
    assert_allclose(halve(values), binned(values), atol=1e-6)


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 300)),
    st.tuples(st.integers(1, 2500), st.integers(1, 2500)),
    st.integers(32, 3000),
    st.sampled_from([0, 1, 100]),
)
def test_blocks_cover_an_image_once_and_share_no_chunk(leading, plane, tile, saved):
    plan = layout.Layout("TCZYX", (*leading, *plane), saved)
    chunk, covered, corners = (*plan.depths, *plan.chunk(0)), 0, []
    for block in plan.blocks(tile):
        rows, columns = block.box
        corners.append((*block.planes[0], rows.start, columns.start))
        covered += len(block.planes) * (rows.stop - rows.start) * (columns.stop - columns.start)
    assert covered == np.prod(plan.shape) and len(set(corners)) == len(corners)
    assert not (np.array(corners) % chunk).any()
    assert chunk[1] == 1 and np.prod(chunk) <= 2**20


def test_chunks_are_shuffled_as_their_metadata_says(tmp_path, options):
    store = denoise_file(save(tmp_path / "scan.tif", scan((128, 128))), **options)[0].output
    chunk = (store / "variance/0/0/0").read_bytes()
    assert chunk[3] == 4 and len(chunk) < 0.95 * 4 * 128**2


def test_tiny_planes_share_chunks_and_a_lost_chunk_reads_as_nan(tmp_path, options, small_chunks):
    values = scan((7, 2, 16, 16))
    store = denoise_file(save(tmp_path / "scan.tif", values, "TCYX"), **options)[0].output
    assert zarr.open_array(store / "0", mode="r").chunks == (4, 1, 16, 16)
    assert_array_equal(read(store), denoise(values, axes="TCYX", **options).mean)
    (store / "0/1/0/0/0").unlink()
    assert np.isnan(read(store)[4:, 0]).all() and np.isfinite(read(store)[:4]).all()


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_saved_samples_are_images(tmp_path, options, version):
    options["settings"] = Settings(samples=4, save_samples=2, tile=32)
    values = scan((2, 40, 48))
    store = denoise_file(save(tmp_path / "scan.tif", values), zarr_version=version, **options)[0].output
    samples = denoise(values, **options).samples
    assert not np.array_equal(*samples)
    for number in range(2):
        validate(store / f"samples/{number}", version)
        assert_array_equal(read(store, f"samples/{number}/0"), samples[number])


@pytest.mark.parametrize("shape", [(2, 3, 3, 75, 41), (7, 1, 3, 9, 20)])
def test_a_tiff_holds_what_the_store_holds(tmp_path, options, small_chunks, shape):
    source = save(tmp_path / "scan.ome.tif", scan(shape), "TZCYX", **HYPERSTACK)
    store = denoise_file(source, **options)[0].output
    (written,) = denoise_file(source, format="tiff", **options)
    assert names(tmp_path) == ["scan.denoised.ome.tif", "scan.ome.tif", "scan.ome.zarr"]
    with tifffile.TiffFile(written.output) as tiff:
        assert tiff.pages.first.software.startswith("structnoise")
        assert [series.name for series in tiff.series] == ["mean", "variance"]
        for series, group in zip(tiff.series, (store, store / "variance"), strict=True):
            assert len(series.levels) == len(attributes(group)["multiscales"][0]["datasets"])
            for number, level in enumerate(series.levels):
                assert_array_equal(level.asarray(), read(group, str(number)).squeeze())
    with open_images(source) as (before,), open_images(written.output) as (after, _):
        assert (after.channel_names, after.scales["X"], after.scales["T"]) == (
            before.channel_names,
            0.108,
            2.5,
        )
    (again,) = denoise_file(source, format="tiff", **options)
    assert (again.status, again.record) == ("skipped", written.record)


def test_planes_and_files_are_not_normalised_one_by_one(tmp_path, options):
    dark = scan((6, 64, 64))
    stepped = dark.copy()
    stepped[4:] += 2
    parts = {"dark": dark, "whole": stepped, "first": stepped[:3], "second": stepped[3:]}
    means = {
        name: read(denoise_file(save(tmp_path / f"{name}.tif", values, "TYX"), **options)[0].output)
        for name, values in parts.items()
    }
    assert_array_equal(means["whole"][:4], means["dark"][:4])
    assert_array_equal(np.concatenate([means["first"], means["second"]]), means["whole"])
    assert (means["whole"][4:] - means["dark"][4:]).mean() == pytest.approx(2, abs=0.5)


def test_an_array_comes_back_in_its_own_axis_order(options):
    values = scan((2, 40, 48))
    last = np.moveaxis(values, 0, -1).copy()
    options["settings"] = Settings(samples=2, save_samples=1)
    first, moved = denoise(values, axes="CYX", **options), denoise(last, axes="YXC", **options)
    assert_array_equal(moved.mean, np.moveaxis(first.mean, 0, -1))
    assert_array_equal(moved.variance, np.moveaxis(first.variance, 0, -1))
    assert_array_equal(moved.samples, np.moveaxis(first.samples, 1, -1))
    assert_array_equal(last, np.moveaxis(values, 0, -1))
    assert len(moved.verdicts) == 2
    options["settings"] = replace(options["settings"], seed=1)
    assert not np.array_equal(denoise(values, axes="CYX", **options).samples, first.samples)


def test_the_package_imports_without_numpy_and_has_every_public_name():
    code = "import json, sys, structnoise_infer.cli; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert "numpy" not in loaded
    assert all(callable(getattr(structnoise_infer, n)) for n in structnoise_infer.__all__ if n[0] != "_")
