"""Several blocks and several files at once, in one process."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scans import FAST, attributes, names, save, scan

from structnoise_infer import Settings, denoise, denoise_batch, denoise_file, load_model
from structnoise_infer.engine import sampling
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.images import list_folder
from structnoise_infer.jobs import pool, recording, series, tasks
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.pool import Budget
from structnoise_infer.results import layout

PATIENCE = 60


@pytest.fixture(scope="module")
def wide():
    return load_model("scmos", device="cpu", threads=3)


@pytest.fixture
def options(wide):
    return {"model": wide, "settings": FAST, "allow_mismatch": True}


def before_each_tile(monkeypatch, hook):
    real = tasks.Denoise.run

    def hooked(task, models, image, resources):
        hook(image, task.planes)
        return real(task, models, image, resources)

    monkeypatch.setattr(tasks.Denoise, "run", hooked)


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
    monkeypatch.setattr(pool, "BUDGET_BYTES", 1)
    pair = threading.Barrier(2, timeout=0.2)

    def alone(image, index):
        with pytest.raises(threading.BrokenBarrierError):
            pair.wait()

    before_each_tile(monkeypatch, alone)
    denoise(scan((3, 16, 160)), **options)


@pytest.fixture
def sharing(monkeypatch):
    """Even small planes are shared out among the cores."""
    for name, value in (("_LEAST_SHARE", 1), ("_LEAST_SAMPLES", 1), ("_CPU_PIECE", 80)):
        monkeypatch.setattr(sampling, name, value)
    monkeypatch.setattr(tasks, "_WIDE_WINDOW", 1)


@pytest.mark.parametrize("shape", [(70, 90), (4, 70, 90)])
def test_neither_threads_nor_other_callers_change_a_bit(wide, sharing, shape):
    def result(model):
        found = denoise(scan(shape), model=model, settings=Settings(samples=7, save_samples=2))
        return np.stack([found.mean, found.variance, *found.samples])

    with ThreadPoolExecutor(3) as callers:
        first, *others = callers.map(result, [load_model("scmos", device="cpu", threads=1), wide, wide])
    assert_array_equal(others, [first, first])


def test_the_samples_of_one_plane_take_every_core_and_no_more(wide, sharing, monkeypatch):
    running, seen, run, all_busy = [], [], Graph._run, threading.Event()

    def counting(self, *rest):
        running.append(1)
        seen.append(len(running))
        if "decoder" in self.name:
            if len(running) == 3:
                all_busy.set()
            assert all_busy.wait(PATIENCE)
        run(self, *rest)
        running.pop()

    monkeypatch.setattr(Graph, "_run", counting)
    denoise(scan((70, 90)), model=wide, settings=Settings(samples=7))
    assert max(seen) == 3


@pytest.mark.parametrize("budget", [1, 2**30])
def test_cores_share_a_tile_if_memory_does_not_hold_one_for_each(options, monkeypatch, budget):
    encode, shared = Model.encode, set()

    def noting(model, windows, outputs, threads, **named):
        shared.update([threads] if windows[0].shape[1] == 160 else [])
        return encode(model, windows, outputs, threads, **named)

    monkeypatch.setattr(Model, "encode", noting)
    monkeypatch.setattr(tasks, "_WIDE_WINDOW", 1)
    monkeypatch.setattr(pool, "BUDGET_BYTES", budget)
    denoise(scan((3, 16, 160)), **options)
    assert shared == {3 if budget == 1 else 1}


def test_a_budget_is_never_overdrawn():
    budget, held, peaks = Budget(10), [], []

    def borrow(size):
        budget.take(size, Monitor())
        held.append(size)
        threading.Event().wait(0.001)
        peaks.append(sum(held))
        held.remove(size)
        budget.give_back(size)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(borrow, [1, 4, 7, 10, 3] * 10))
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
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("structnoise")]


@pytest.mark.parametrize("name", ["scmos", "general"])
def test_a_small_plane_is_encoded_once_for_its_check_and_its_result(monkeypatch, name):
    model, values, run, runs = load_model(name, device="cpu"), scan((64, 96)), Graph.run, []
    monkeypatch.setattr(
        Graph, "run", lambda self, *rest: runs.append("encoder" in self.name) or run(self, *rest)
    )
    cached = denoise(values, model=model, settings=FAST)
    assert sum(runs) == 1
    encode = Model.encode
    monkeypatch.setattr(Model, "encode", lambda *given, cache: encode(*given))
    assert_array_equal(denoise(values, model=model, settings=FAST).variance, cached.variance)
    assert sum(runs) == 3


def test_a_cached_window_does_not_serve_a_file_with_another_guide():
    model, windows = load_model("general", device="cpu"), [scan((32, 32))]
    first = model.encoder.fetch(model.encode(windows, ["variance"], cache=True)["variance"])
    model.guide = model.guide | {"variance_gain": 2 * model.guide["variance_gain"]}
    assert (model.encoder.fetch(model.encode(windows, ["variance"])["variance"]) > first).all()


def test_a_plain_tiff_is_opened_once_to_list_it_and_once_to_read_it(tmp_path, options, monkeypatch):
    source, real, opened, known = save(tmp_path / "a.tif", scan((8, 8))), tifffile.TiffFile.__init__, [], {}
    monkeypatch.setattr(tifffile.TiffFile, "__init__", lambda *a, **k: opened.append(1) or real(*a, **k))
    denoise_batch(tmp_path, **options)
    assert len(opened) == 2
    assert list_folder(tmp_path, known) == list_folder(tmp_path, known) == [source] and len(opened) == 3
    tifffile.imwrite(source, scan((9, 9)), software="structnoise")
    assert list_folder(tmp_path, known) == []
