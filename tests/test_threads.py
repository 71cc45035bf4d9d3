"""Several blocks and several files at once, in one process."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tifffile
from numpy.testing import assert_array_equal
from scans import FAST, attributes, names, read, save, scan

from structnoise_infer import Settings, denoise, denoise_batch, denoise_file, load_model
from structnoise_infer.checks import check_scan
from structnoise_infer.engine.model import Model
from structnoise_infer.images import from_array, list_folder
from structnoise_infer.jobs import recording, series, tasks, worker
from structnoise_infer.jobs.threads import Budget
from structnoise_infer.results import layout, store

PATIENCE = 60


@pytest.fixture(scope="module")
def wide():
    return load_model("scmos", device="cpu", threads=3)


@pytest.fixture
def options(wide):
    return {"model": wide, "settings": FAST, "allow_mismatch": True}


def before_each_tile(monkeypatch, hook):
    real = tasks.denoise_plane

    def hooked(model, image, index, *rest, **options):
        hook(image, index)
        return real(model, image, index, *rest, **options)

    monkeypatch.setattr(tasks, "denoise_plane", hooked)


@pytest.mark.parametrize("kind", ["array", "one block", "blocks", "files"])
def test_every_core_has_a_tile(tmp_path, options, monkeypatch, kind):
    together = threading.Barrier(3, timeout=PATIENCE)
    before_each_tile(monkeypatch, lambda image, index: together.wait())
    values = scan((3, 16, 160))
    if kind == "blocks":
        monkeypatch.setattr(layout, "_MAX_DEPTH", 1)
    for number, part in enumerate(values if kind == "files" else [values]):
        save(tmp_path / f"{number}.tif", part)
    if kind == "array":
        denoise(values, **options)
    else:
        assert {outcome.status for outcome in denoise_batch(tmp_path, **options)} == {"written"}


def test_tiles_past_the_memory_budget_take_turns(options, monkeypatch):
    monkeypatch.setattr(worker, "NETWORK_BYTES", 1)
    pair = threading.Barrier(2, timeout=0.2)

    def alone(image, index):
        with pytest.raises(threading.BrokenBarrierError):
            pair.wait()

    before_each_tile(monkeypatch, alone)
    denoise(scan((3, 16, 160)), **options)


def test_tiles_that_take_turns_stay_on_one_thread(options, monkeypatch):
    monkeypatch.setattr(worker, "NETWORK_BYTES", 1)
    threads = []
    before_each_tile(monkeypatch, lambda image, index: threads.append(threading.get_ident()))
    denoise(scan((6, 16, 160)), **options)
    assert threads == threads[:1] * 6


@pytest.mark.parametrize("budget", [1, 2**30])
def test_cores_share_a_tile_if_memory_does_not_hold_one_for_each(options, monkeypatch, budget):
    encode, shared = Model.encode, set()

    def noting(model, window, outputs, **more):
        shared.update([more["alone"]] if window.shape[1] == 160 else [])
        return encode(model, window, outputs, **more)

    monkeypatch.setattr(Model, "encode", noting)
    monkeypatch.setattr(tasks, "NETWORK_BYTES", budget)
    denoise(scan((3, 16, 160)), **options)
    assert shared == {budget == 1}


def test_a_budget_is_never_overdrawn():
    budget, held, peaks = Budget(10), [], []

    def borrow(size):
        with budget.holding(size):
            held.append(size)
            threading.Event().wait(0.001)
            peaks.append(sum(held))
            held.remove(size)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(borrow, [1, 4, 7, 10, 3] * 10))
    assert max(peaks) == 10


def test_outcomes_keep_the_order_of_the_inputs(tmp_path, options, monkeypatch):
    paths = [save(tmp_path / f"{number}.tif", scan((16, 16), number)) for number in range(3)]

    def first_is_slowest(image, index):
        for _ in range(100 * PATIENCE):
            if image.path != paths[0] or (tmp_path / "2.ome.zarr").exists():
                return
            threading.Event().wait(0.01)
        pytest.fail("the last file waited for the first")

    before_each_tile(monkeypatch, first_is_slowest)
    assert [outcome.input for outcome in denoise_batch(tmp_path, **options)] == paths


def test_a_pyramid_waits_for_a_slow_block(tmp_path, options, monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 32)
    options["settings"] = Settings(fast=True, tile=32)
    source = save(tmp_path / "scan.tif", scan((32, 160)))
    expected = denoise_file(source, tmp_path / "a.zarr", **options)[0].output
    write, last_written = store._write_file, threading.Event()

    def first_comes_last(path, content):
        assert not path.match("*.partial/0/0/0") or last_written.wait(PATIENCE)
        write(path, content)
        if path.match("variance/0/0/4"):
            last_written.set()

    monkeypatch.setattr(store, "_write_file", first_comes_last)
    assert_array_equal(read(denoise_file(source, **options)[0].output, "3"), read(expected, "3"))


def test_blocks_do_not_wait_for_a_long_hash(tmp_path, options, monkeypatch):
    monkeypatch.setattr(series, "_QUICK_HASH_PIXELS", 0)
    real, started = recording.fingerprint, threading.Event()
    monkeypatch.setattr(recording, "fingerprint", lambda *given: started.wait(PATIENCE) and real(*given))
    before_each_tile(monkeypatch, lambda image, index: started.set())
    (outcome,) = denoise_file(save(tmp_path / "scan.tif", scan((16, 160))), **options)
    assert len(attributes(outcome.output)["structnoise"]["input"]["sha256"]) == 64


def test_ctrl_c_stops_the_tiles_that_are_still_running(tmp_path, options, monkeypatch):
    for name in "ab":
        save(tmp_path / f"{name}.tif", scan((256, 256)))
    # This would take many minutes.
    options["settings"] = Settings(samples=100_000)
    before_each_tile(monkeypatch, lambda image, index: image.path.stem == "b" and _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        denoise_batch(tmp_path, **options)
    assert names(tmp_path) == ["a.tif", "b.tif"]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("structnoise-image")]


def test_the_check_of_a_small_scan_reuses_its_estimate(wide, monkeypatch):
    values, encode, runs = scan((2, 128, 128)), Model.encode, []
    expected = check_scan(wide, from_array(values))
    monkeypatch.setattr(Model, "encode", lambda *given, **more: runs.append(1) or encode(*given, **more))
    verdict = denoise(values, model=wide, settings=FAST).verdict
    assert len(runs) == 2 and verdict.figures == pytest.approx(expected.figures, abs=1e-4)


def test_a_plain_tiff_is_opened_once_to_list_it_and_once_to_read_it(tmp_path, options, monkeypatch):
    source, real, opened, known = save(tmp_path / "a.tif", scan((8, 8))), tifffile.TiffFile.__init__, [], {}
    monkeypatch.setattr(tifffile.TiffFile, "__init__", lambda *a, **k: opened.append(1) or real(*a, **k))
    denoise_batch(tmp_path, **options)
    assert len(opened) == 2
    assert list_folder(tmp_path, known) == list_folder(tmp_path, known) == [source] and len(opened) == 3
    tifffile.imwrite(source, scan((9, 9)), software="structnoise")
    assert list_folder(tmp_path, known) == []
