"""Kills, full disks, second workers, and inputs that change."""

import errno
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from scans import attributes, names, read, save, scan

from structnoise_infer import InputError, OutputError, Settings, denoise_file, publishing
from structnoise_infer.jobs import tasks
from structnoise_infer.results import layout, store

# Six planes of two blocks each, and a pyramid.
SHAPE = (6, 32, 64)
KILLED = """
import os, sys
from structnoise_infer import Settings, denoise_file
from structnoise_infer.results import draft, layout

layout.CHUNK_SIDE = 32
add, added = draft.Draft.add, []

def add_then_die(self, entry):
    if len(added) == 5:
        os._exit(9)
    added.append(add(self, entry))

draft.Draft.add = add_then_die
denoise_file(sys.argv[1], device="cpu", settings=Settings(tile=32, samples=2), allow_mismatch=True)
"""


@pytest.fixture
def options(model, monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 32)
    return {"model": model, "settings": Settings(tile=32, samples=2), "allow_mismatch": True}


@pytest.fixture
def source(tmp_path):
    values = scan(SHAPE)
    values[0, 3, 3] = float("nan")
    return save(tmp_path / "in" / "scan.tif", values)


@pytest.fixture
def computed(monkeypatch):
    """The planes of the blocks that are computed."""
    planes, real = [], tasks.Denoise.run

    def counting(task, *rest):
        planes.extend(task.planes)
        return real(task, *rest)

    monkeypatch.setattr(tasks.Denoise, "run", counting)
    return planes


def assert_like_one_run(source, options):
    result = source.with_name("scan.ome.zarr")
    assert names(source.parent) == ["scan.ome.zarr", "scan.tif"]
    expected = denoise_file(source, source.parent.parent / "expected", **options)[0].output
    for array in ("0", "1", "variance/0", "variance/1"):
        assert_array_equal(read(result, array), read(expected, array))
    assert attributes(result) == attributes(expected)


def interrupt(source, options):
    """Press Ctrl-C when half is done."""

    def progress(label, done):
        if done >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        denoise_file(source, progress=progress, **options)


def test_a_killed_run_resumes_inside_a_plane(source, options, computed):
    assert subprocess.run([sys.executable, "-c", KILLED, source]).returncode == 9
    assert all(".partial" in name for name in names(source.parent) if name != "scan.tif")
    denoise_file(source, **options)
    assert len(computed) == 12 - 5
    assert_like_one_run(source, options)


def test_damaged_work_is_done_again(source, options, computed):
    interrupt(source, options)
    source.with_name("scan.ome.zarr.partial").joinpath("variance/0/2/0/0").write_bytes(b"")
    with source.with_name("scan.ome.zarr.partial-log").open("ab") as log:
        log.write(b'\n{"checks')
    interrupt(source, options)
    computed.clear()
    denoise_file(source, **options)
    assert min(computed) == (3,) and len(computed) == 6
    assert_like_one_run(source, options)


@pytest.mark.parametrize("change", ["seed", "input"])
def test_work_for_another_result_is_not_reused(source, options, change):
    interrupt(source, options)
    if change == "seed":
        options["settings"] = Settings(tile=32, samples=2, seed=1)
    else:
        save(source, scan(SHAPE, seed=1))
    denoise_file(source, **options)
    assert_like_one_run(source, options)


def test_a_disk_that_fills_up_leaves_no_result_and_loses_no_work(source, options, computed, monkeypatch):
    write = store._write_file

    def until_full(path, content):
        write(path, content[:10] if path.match("0/4/0/0") else content)
        if path.match("0/4/0/0"):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(store, "_write_file", until_full)
        with pytest.raises(OutputError, match="No space left"):
            denoise_file(source, **options)
    assert not source.with_name("scan.ome.zarr").exists()
    computed.clear()
    denoise_file(source, **options)
    assert len(computed) == 4
    assert_like_one_run(source, options)


def test_free_space_is_checked_first(source, options, computed, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000))
    with pytest.raises(OutputError, match="MB free"):
        denoise_file(source, **options)
    assert not computed and names(source.parent) == ["scan.tif"]


def test_an_input_that_changes_gives_no_result(source, options):
    def append(label, done):
        if done == 0.5:
            with source.open("ab") as file:
                file.write(b"more")

    with pytest.raises(InputError, match="changed while it was read"):
        denoise_file(source, progress=append, **options)
    assert names(source.parent) == ["scan.tif"]


@pytest.mark.parametrize("refusals", [2, 100])
def test_a_blocked_rename_is_retried_and_loses_no_work(source, options, computed, monkeypatch, refusals):
    rename, left = Path.replace, iter(range(refusals))

    def held_open(self, target):
        if next(left, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return rename(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", held_open)
        patch.setattr(publishing, "_RENAME_WAITS", (0,) * 6)
        if refusals > 6:
            with pytest.raises(OutputError, match="Access is denied"):
                denoise_file(source, **options)
            patch.undo()
        denoise_file(source, **options)
    assert len(computed) == 12
    assert_like_one_run(source, options)


def test_a_second_worker_waits_and_then_skips(source, options, computed):
    waiting, outcomes = threading.Event(), []

    def second():
        def progress(label, done):
            if "waiting" in label:
                waiting.set()

        outcomes.extend(denoise_file(source, progress=progress, **options))

    worker = threading.Thread(target=second)

    def start_second(label, done):
        if done == 0.5:
            worker.start()
            assert waiting.wait(60)

    (first,) = denoise_file(source, progress=start_second, **options)
    worker.join()
    assert (first.status, outcomes[0].status, len(computed)) == ("written", "skipped", 12)
    assert_like_one_run(source, options)
