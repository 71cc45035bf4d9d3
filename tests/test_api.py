"""What a program needs beyond one call: regions, progress, cancelling, opening results, freeing models."""

import gc
import subprocess
import sys
import threading
import weakref

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scans import FAST, names, read, save, scan

from structnoise_infer import (
    CancelledError,
    InputError,
    Settings,
    UsageError,
    denoise,
    denoise_batch,
    denoise_file,
    load_model,
    measure,
    open_result,
)
from structnoise_infer.results import layout

FREED = """
import numpy as np, psutil
from structnoise_infer import Settings, denoise, load_model

def resident():
    return psutil.Process().memory_info().rss >> 20

with load_model("scmos", device="cpu") as model:
    denoise(np.zeros((900, 900), "f"), model=model, settings=Settings(fast=True), allow_mismatch=True)
    before = resident()
print(before - resident())
"""


@pytest.fixture
def options(model):
    return {"model": model, "settings": FAST, "allow_mismatch": True}


@pytest.mark.parametrize("region", [np.s_[1], np.s_[1:, 5:30, -20:, 1], np.s_[0, 7, :, 1:], np.s_[:, :, 3:4]])
def test_a_region_is_that_part_of_the_whole_result(options, region):
    values = np.moveaxis(scan((2, 2, 40, 50)), 1, -1)
    options |= {"axes": "TYXC", "settings": Settings(samples=2, save_samples=1)}
    whole, part = denoise(values, **options), denoise(values, region=region, **options)
    for name in ("mean", "variance"):
        assert_allclose(getattr(part, name), getattr(whole, name)[region], atol=1e-5, strict=True)
    assert_allclose(part.samples[0], whole.samples[0][region], atol=1e-4, strict=True)


def test_a_region_of_a_lazy_array_reads_little_of_it(options):
    chunk, loaded = scan((256, 256)), set()

    def load(block_id):
        loaded.add(block_id)
        return chunk

    lazy = da.map_blocks(load, chunks=((256,) * 20,) * 2, meta=np.empty((0, 0), np.float32))
    found = denoise(lazy, region=np.s_[2560:2600, 2560:2600], **options)
    assert len(loaded) < 60
    assert_allclose(found.mean, denoise(np.tile(chunk, (2, 2)), **options).mean[256:296, 256:296], atol=1e-4)


@pytest.mark.parametrize("region", [np.s_[::2], np.s_[5:5], np.s_[99], np.s_[0, 0, 0], np.s_[..., 0], 0.5])
def test_a_region_that_is_no_box_is_refused(options, region):
    with pytest.raises(UsageError, match="the region"):
        denoise(scan((16, 16)), region=region, **options)


def test_an_option_for_files_is_not_ignored_for_an_array(options):
    with pytest.raises(TypeError, match="format"):
        denoise(scan((16, 16)), format="tiff", **options)


def test_the_progress_of_an_array_rises_to_the_end(options):
    shares = []
    denoise(scan((4, 16, 16)), progress=lambda label, done: shares.append(done), **options)
    assert shares == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize("call", ["array", "batch", "measure"])
def test_cancelling_ends_work_that_would_take_minutes(tmp_path, options, monkeypatch, call):
    values, cancel, encode = scan((256, 256)), threading.Event(), type(options["model"]).encode

    def cancelling(model, windows, outputs, *rest, **named):
        # Only sampling asks for the contexts.
        if len(outputs) > 2:
            cancel.set()
        return encode(model, windows, outputs, *rest, **named)

    monkeypatch.setattr(type(options["model"]), "encode", cancelling)
    options |= {"settings": Settings(samples=1000 if call == "measure" else 100_000), "cancel": cancel}
    save(tmp_path / "scan.tif", values)
    with pytest.raises(CancelledError):
        if call == "measure":
            measure(values, values > 0, **options)
        else:
            denoise(values, **options) if call == "array" else denoise_batch(tmp_path, **options)
    assert names(tmp_path) == ["scan.tif"]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("structnoise")]


@pytest.mark.parametrize("how", [{}, {"zarr_version": "0.5"}, {"format": "tiff"}])
def test_a_result_opens_with_its_levels_scales_and_colours(tmp_path, options, monkeypatch, how):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 32)
    stated = {
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.25,
        "Channel": {"Name": ["a", "b"], "Color": [-16776961] * 2},
    }
    source = save(tmp_path / "scan.ome.tif", values := scan((2, 40, 64)), "CYX", **stated)
    options["settings"] = Settings(samples=2, save_samples=1)
    (outcome,), expected = denoise_file(source, **options, **how), denoise(values, axes="CYX", **options)
    with open_result(outcome.output) as result:
        assert (result.axes, result.record) == ("CYX", outcome.record)
        assert (result.scales, result.units["X"]) == ({"C": 1, "Y": 0.25, "X": 0.5}, "micrometer")
        assert [channel[:2] for channel in result.channels] == [("a", "FF0000"), ("b", "FF0000")]
        assert [level.shape for level in result.variance_levels] == [(2, 40, 64), (2, 20, 32)]
        assert_array_equal(result.mean[1, 3:9], expected.mean[1, 3:9])
        assert_array_equal(result.variance[...], expected.variance)
        assert np.allclose(result.samples[0][...], expected.samples[0], rtol=0, atol=1e-5)


def test_what_is_no_whole_result_does_not_open(tmp_path, options):
    source = save(tmp_path / "scan.tif", scan((16, 16)))
    result = denoise_file(source, **options)[0].output
    (result / "variance/0/0/0").unlink()
    for path, words in ((source, "not a result"), (tmp_path / "none", "no such"), (result, "is damaged")):
        with pytest.raises(InputError, match=words):
            open_result(path)


def test_opening_a_result_does_not_load_onnxruntime():
    code = "import sys; from structnoise_infer import open_result; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("name", ["scmos", "general"])
def test_each_level_of_the_variance_is_that_of_the_samples_at_that_level(tmp_path, monkeypatch, name):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 16)
    source = save(tmp_path / "scan.tif", values := scan((96, 128)))
    result = denoise_file(source, model=name, settings=FAST)[0].output
    samples = denoise(values, model=name, settings=Settings(samples=30, save_samples=30)).samples
    for level in (1, 2, 3):
        binned = samples.reshape(30, 96 >> level, 2**level, -1, 2**level).mean((2, 4))
        assert read(result, f"variance/{level}").mean() == pytest.approx(
            binned.var(0, ddof=1).mean(), rel=0.2
        )


@pytest.mark.parametrize("name", ["scmos", "general"])
def test_nothing_keeps_a_dropped_model(name):
    model = load_model(name, device="cpu")
    denoise(scan((32, 32)), model=model, settings=Settings(samples=2), allow_mismatch=True)
    graph = weakref.ref(model.encoder)
    gc.disable()
    try:
        del model
        assert graph() is None
    finally:
        gc.enable()


def test_a_closed_model_frees_its_memory_and_runs_no_more():
    assert int(subprocess.run([sys.executable, "-c", FREED], capture_output=True, check=True).stdout) > 50
    with load_model("scmos", device="cpu") as model:
        pass
    with pytest.raises(UsageError, match="was closed"):
        denoise(scan(), model=model)
