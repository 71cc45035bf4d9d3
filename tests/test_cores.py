"""One model, called from several threads."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from structnoise_infer import Settings, load_model
from structnoise_infer.engine import model as model_module
from structnoise_infer.engine import sampling
from structnoise_infer.engine.planes import denoise_plane
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.images import from_array

STACK = np.random.default_rng(0).normal(size=(4, 70, 90)).astype(np.float32)
SETTINGS = Settings(samples=7, save_samples=5)


@pytest.fixture
def three(monkeypatch):
    """A model with three workers, which shares out even these small planes."""
    monkeypatch.setattr(sampling, "_LEAST_SHARE", 1)
    monkeypatch.setattr(sampling, "_LEAST_SAMPLES", 1)
    monkeypatch.setattr(sampling, "_CPU_PIECE", 80)
    monkeypatch.setattr(model_module, "_SMALL_WINDOW", 1)
    return load_model("scmos", device="cpu", threads=3)


def result(model, index, settings=SETTINGS, **named):
    image, at = (from_array(STACK[0]), ()) if index is None else (from_array(STACK, axes="ZYX"), (index,))
    (piece,) = denoise_plane(model, image, at, settings, **named)
    return np.stack([piece.estimate.mean, piece.estimate.variance, *piece.estimate.samples])


def test_neither_threads_nor_company_change_a_bit(three):
    planes = [None, 0, 1, 2, 3, None]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda index: result(three, index), planes))
    single = load_model("scmos", device="cpu", threads=1)
    for index, found in zip(planes, together, strict=True):
        assert np.array_equal(found, result(three, index))
        assert np.array_equal(found, result(single, index))


def test_all_callers_together_use_the_workers_and_no_more(three, monkeypatch):
    running, seen, run = [], [], Graph._run
    all_busy = threading.Event()

    def counting(self, *rest):
        threads = next(key[2] for key, graph in list(three._graphs.items()) if graph is self)
        running.append(threads)
        seen.append(sum(running))
        if "decoder" in self.name:
            if len(running) == 3:
                all_busy.set()
            assert all_busy.wait(30)
        run(self, *rest)
        running.remove(threads)

    monkeypatch.setattr(Graph, "_run", counting)
    result(three, None)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda index: result(three, index), [None, 0, 1, 2, 3, None]))
    assert max(seen) == 3


@pytest.mark.parametrize("by_signal", [False, True])
def test_sampling_ends_promptly_and_frees_its_cores(three, by_signal):
    polls = itertools.count()

    def poll():
        if next(polls) == 20:
            if not by_signal:
                raise KeyboardInterrupt
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        result(three, 0, Settings(samples=20_000), poll=poll)
    assert next(polls) < 2_000
    assert np.isfinite(result(three, None)).all()
