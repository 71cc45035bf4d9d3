"""Watching a folder, on a clock that the tests move."""

import json
import os
import shutil
import threading
from types import SimpleNamespace

import pytest
import tifffile
from numpy.testing import assert_array_equal
from scans import FAST, names, read, save, scan

from structnoise_infer import watch
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.watch import Watcher


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def start(folder, model):
    """Starts a watcher with 10 s to settle, as a function of (seconds to wait) -> statuses."""

    def start():
        now = [0.0]
        job = Job(model=model, settings=FAST, allow_mismatch=True, replace_grown=True)
        watcher = Watcher(folder, None, job, 10, clock=lambda: now[0])

        def after(seconds):
            now[0] += seconds
            return [outcome.status for outcome in watcher.poll()]

        return after

    return start


def append(path, seed):
    tifffile.imwrite(path, scan((16, 16), seed), append=True)


def test_it_waits_for_a_growing_tiff_and_survives_a_restart(folder, start):
    after = start()
    for seed in range(5):
        append(folder / "movie.tif", seed)
        assert after(8) == []
    assert after(9) == [] and names(folder) == ["movie.tif"]
    assert after(1) == ["written"] and read(folder / "movie.ome.zarr").shape == (5, 16, 16)
    assert after(100) == after(100) == []
    after = start()
    assert after(0) + after(10) == ["skipped"]


def test_a_stack_that_grows_after_a_pause_is_redone_but_another_scan_replaces_nothing(folder, start):
    after = start()
    for planes in (1, 2, 3):
        append(folder / "movie.tif", planes)
        assert after(0) + after(10) == ["written"]
    save(folder / "movie.tif", scan((5, 16, 16), seed=9))
    assert after(0) + after(10) == ["failed"]
    assert read(folder / "movie.ome.zarr").shape == (3, 16, 16)


@pytest.mark.parametrize("planes", [2, 3])
def test_another_scan_with_the_same_start_replaces_nothing(folder, start, planes):
    after, values = start(), scan((3, 8, 300))
    values[..., :256] = 0
    save(folder / "scan.tif", values[:2])
    assert after(0) + after(10) == ["written"]
    first = read(folder / "scan.ome.zarr")
    values[1, -1, -1] += 1
    save(folder / "scan.tif", values[:planes])
    os.utime(folder / "scan.tif", (1e9, 1e9))
    assert after(0) + after(10) == ["failed"]
    assert_array_equal(read(folder / "scan.ome.zarr"), first)


def test_each_other_file_is_reported_once_and_one_that_becomes_an_image_is_denoised(folder, model):
    now = [0.0]
    job = Job(model=model, settings=FAST, allow_mismatch=True, preview=True)

    def after(seconds):
        now[0] += seconds
        outcomes = [(outcome.input.name, outcome.status) for outcome in watcher.poll()]
        return outcomes + [(one.path.name, "left out") for one in watcher.newly_left_out()]

    watcher = Watcher(folder, None, job, 10, clock=lambda: now[0])
    (folder / "tip.gwy").write_bytes(b"GWYP")
    (folder / "slide.svs").touch()
    assert after(0) == []
    save(folder / "slide.svs", scan((16, 16)))
    assert after(5) + after(10) == [("slide.svs", "written"), ("tip.gwy", "left out")]
    assert after(10) + after(10) + after(10) == [] and len(names(folder)) == 4
    watcher = Watcher(folder, None, job, 10, clock=lambda: now[0])
    assert after(0) + after(10) + after(10) == [("slide.svs", "skipped"), ("tip.gwy", "left out")]


def test_a_stalled_copy_is_reported_once_and_denoised_when_whole(folder, start):
    after = start()
    whole = save(folder / "scan.tif", scan((5, 16, 16))).read_bytes()
    (folder / "scan.tif").write_bytes(whole[:2000])
    assert after(0) + after(10) + after(1000) + after(1000) == ["failed"]
    (folder / "scan.tif").write_bytes(whole)
    assert after(0) + after(10) == ["written"]


def test_every_file_of_a_set_must_settle(folder, start):
    pages = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z in range(2)
    )
    for z in range(2):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            'Type="float" SizeX="16" SizeY="16" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{pages}</Pixels></Image></OME>'
        )
        tifffile.imwrite(folder / f"z{z}.ome.tif", scan((16, 16), z), description=xml, metadata=None)
    after = start()
    for second in range(4):
        os.utime(folder / "z1.ome.tif", (1e9 + 10 * second,) * 2)
        assert after(10) == []
    assert after(10) == ["written"] and read(folder / "z0.ome.zarr").shape == (2, 16, 16)


def test_it_outlasts_a_lost_share_and_a_full_disk(folder, start, monkeypatch):
    after = start()
    save(folder / "scan.tif", scan((16, 16)))
    away = folder.rename(folder.with_name("away"))
    assert after(0) + after(10) == ["failed"]
    away.rename(folder)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        assert after(0) + after(10) + after(10) == ["failed"]
    assert after(60) == ["written"]


def test_watch_returns_when_it_is_stopped(folder, tmp_path, model):
    save(folder / "scan.tif", scan((16, 16)))
    stop = threading.Event()
    options = {"model": model, "settings": FAST, "allow_mismatch": True, "settle": 0, "interval": 0.01}
    watch(folder, tmp_path / "out", on_outcome=lambda outcome: stop.set(), stop=stop, **options)
    assert names(tmp_path / "out") == ["scan.ome.zarr"]


def test_the_command_prints_json_lines_until_ctrl_c(folder, cli, monkeypatch):
    save(folder / "scan.tif", scan((16, 16)))
    (folder / "tip.gwy").write_bytes(b"GWYP")
    poll = Watcher.poll

    def until_done(self):
        if (folder / "scan.ome.zarr").exists():
            raise KeyboardInterrupt
        return poll(self)

    monkeypatch.setattr(Watcher, "poll", until_done)
    done = cli("watch", folder, "--fast", "--allow-mismatch", "--settle", 0, "--interval", 0.01, "--json")
    assert [json.loads(line)["status"] for line in done.out.splitlines()] == ["written", "left out"]
    assert "tip.gwy: left out, since it is not an image" in done.err
    assert cli("watch", folder / "missing").code == 1
    assert cli("watch", folder, "--out", folder / "one.zarr").code == 2
