"""A batch accounts for every file that it saw, and no option is dropped in silence."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import typer.core
from hypothesis import given
from hypothesis import strategies as st
from scans import FAST, attributes, read, save, scan

from structnoise_infer import InputError, Settings, UsageError, denoise, denoise_batch, denoise_file
from structnoise_infer.engine import runtime
from structnoise_infer.images.finding import list_inputs
from structnoise_infer.jobs import tasks

QUICK = ("--fast", "--device", "cpu", "--allow-mismatch")
IMAGES = ["a.tif", "knee.partial_resection.tif", "slide.qptiff"]
NAMES = [*IMAGES, ".b.tif", "c.tif.part", "d.ome.zarr.partial-log", "sub/e.tif", "f", "g.zarr/h"]


@pytest.fixture
def options(model):
    return {"model": model, "settings": FAST, "allow_mismatch": True}


def test_a_folder_is_denoised_or_named_as_left_out(tmp_path, cli, options):
    for name in IMAGES:
        save(tmp_path / name, scan((16, 16)))
    (tmp_path / "[b]tip.gwy").write_bytes(b"GWYP")
    done = cli("denoise", tmp_path, "--json", *QUICK)
    results, (left_out,) = json.loads(done.out).values()
    assert done.code == 0 and "3 written, 1 left out" in done.err
    assert [one["input"] for one in results] == [str(tmp_path / name) for name in IMAGES]
    assert (left_out["input"], left_out["status"]) == (str(tmp_path / "[b]tip.gwy"), "left out")
    assert f"[b]tip.gwy: left out, since it {left_out['reason']}" in done.err

    again = denoise_batch(tmp_path, **options)
    assert [outcome.status for outcome in again] == ["skipped"] * 3
    assert {one.path: one.reason for one in again.left_out} == {
        tmp_path / "[b]tip.gwy": "is not an image in a supported format",
        **{outcome.output: "is an earlier result" for outcome in again},
    }
    assert "3 skipped, 1 left out" in cli("denoise", tmp_path, *QUICK).err
    with pytest.raises(InputError, match=r"no images found; \[b\]tip\.gwy is not an image"):
        denoise_batch(tmp_path / "*.gwy", **options)


@given(st.dictionaries(st.sampled_from(NAMES), st.sampled_from([b"", b"II*\0", b"words"])))
def test_each_entry_is_listed_once(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("folder")
    for name, content in ({"z.tif": b""} | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    found = list_inputs([folder, folder / "*"])
    assert sorted(found.images + [one.path for one in found.left_out]) == sorted(folder.iterdir())
    assert (folder / "f" in found.images) == (files.get("f") == b"II*\0")


@pytest.mark.skipif(sys.platform == "win32", reason="no named pipes in folders")
def test_a_named_pipe_is_never_opened(tmp_path):
    save(tmp_path / "in/a.tif", scan((8, 8)))
    os.mkfifo(pipe := tmp_path / "in/pipe.tif")
    os.mkfifo(tmp_path / "in/a.ome.zarr")
    os.mkfifo(named := tmp_path / "named.tif")
    # In a process of its own, so that a hang ends.
    done = run("", "denoise", pipe.parent, named, "--json", *QUICK)
    found = json.loads(done.stdout)
    assert [one["status"] for one in found["results"]] == ["failed", "failed"]
    assert found["left_out"][1]["input"] == str(pipe) and "pipe" in found["left_out"][1]["reason"]


def run(first, *arguments):
    command = [sys.executable, "-c", f"{first}\nfrom structnoise_infer.cli import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_on_windows_a_glob_still_leaves_out_earlier_results(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    save(tmp_path / "a.tif", scan((8, 8)))
    for status in ("written", "skipped"):
        done = cli("denoise", tmp_path / "*.tif", "--format", "tiff", "--json", *QUICK)
        assert [one["status"] for one in json.loads(done.out)["results"]] == [status]


def test_a_loaded_model_is_not_run_on_another_device_than_the_one_named(tmp_path, model):
    values = scan((8, 8))
    for asked in ({"device": "cuda"}, {"threads": model.workers + 1}):
        with pytest.raises(UsageError, match="is loaded"):
            denoise(values, model=model, **asked)
    with pytest.raises(UsageError, match="is loaded on cpu"):
        denoise_file(save(tmp_path / "a.tif", values), model=model, device="cuda", workers=2)
    assert denoise(values, model=model, settings=FAST, device="cpu").device == "cpu"


def test_fast_with_samples_is_an_error():
    with pytest.raises(UsageError, match="either"):
        Settings(fast=True, samples=100)


@pytest.mark.parametrize(("channel", "offset"), [(0, 100), (1, 500)])
def test_unlabelled_darks_give_the_chosen_channel_its_own_offset(tmp_path, cli, rng, channel, offset):
    offsets = np.array([100, 500])[:, None, None]
    darks, frames = (offsets + level + 5 * rng.normal(size=(2, 96, 96)) for level in (0, 40))
    save(tmp_path / "darks.tif", darks.round().astype(np.uint16))
    source = save(tmp_path / "scan.tif", frames.round().astype(np.uint16))
    flags = "--axes", "CYX", "--channel", channel, "--calibration", tmp_path / "darks.tif"
    assert cli("denoise", source, "--model", "general", *flags, *QUICK).code == 0
    (found,) = attributes(tmp_path / "scan.ome.zarr")["structnoise"]["channels"]
    assert found["offset_removed"] == pytest.approx(offset, abs=0.5)
    assert read(tmp_path / "scan.ome.zarr").mean() == pytest.approx(40, abs=2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_an_address_space_of_1200_mb_is_enough(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (1200 * 2**20,) * 2)"
    done = run(limit, "denoise", save(tmp_path / "a.tif", scan((3, 64, 64))), "--threads", "1", *QUICK)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")])
def test_running_out_of_memory_gives_one_line(tmp_path, cli, monkeypatch, error):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr(tasks, "denoise_windows", fail)
    done = cli("denoise", save(tmp_path / "a.tif", scan((8, 8))), *QUICK)
    assert done.code == 1 and done.err.count("\n") == 1 and "out of memory" in done.err


@pytest.mark.parametrize(
    "message",
    [
        "CUBLAS failure 3: the resource allocation failed",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_the_cuda_libraries_words_for_out_of_memory_are_known(model, message):
    class Exhausted:
        def numpy(self):
            raise RuntimeError(message)

    with pytest.raises(runtime.DeviceMemoryError):
        model.encoder.fetch(Exhausted())
