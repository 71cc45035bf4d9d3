"""Context in files, tiles, regions, resumed runs and measurements."""

import pickle
import weakref
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scans import attributes, read, save, scan

from structnoise_infer import OutputError, Settings, denoise, denoise_file, measure
from structnoise_infer.jobs import plan
from structnoise_infer.jobs.merging import DenoiseAlone
from structnoise_infer.jobs.pool import LocalPool
from structnoise_infer.results import layout

SETTINGS = Settings(fast=True, context=2)


@pytest.fixture
def options(model):
    return {"model": model, "settings": SETTINGS, "allow_mismatch": True}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 32)
    monkeypatch.setattr(plan, "_MAX_HELD_PIXELS", 32**2)


@pytest.fixture
def first_stage(monkeypatch):
    """How often each plane and box is denoised alone, and how many of them are held at each such time."""
    counts, held, alive, run = Counter(), [], weakref.WeakSet(), DenoiseAlone.run

    def counting(self, *rest):
        counts.update(
            (plane, str(self.task.tile.window), str(self.task.tile.core)) for plane in self.task.planes
        )
        alive.update(found := run(self, *rest))
        held.append(len(alive))
        return found

    monkeypatch.setattr(DenoiseAlone, "run", counting)
    return counts, held


def test_neither_tiles_nor_a_region_change_the_result(options):
    noisy, settings = scan((5, 40, 250)), Settings(samples=2, save_samples=2, context=1)
    whole = denoise(noisy, **options | {"settings": settings})
    tiled = denoise(noisy, **options | {"settings": replace(settings, tile=90)})
    part = denoise(noisy, region=(region := np.s_[2:4, 5:30, 117:139]), **options | {"settings": settings})
    assert whole.context_axes == ("Z",)
    for found, where in ((tiled, ()), (part, region)):
        assert_allclose(found.mean, whole.mean[where], atol=0.003)
        assert_allclose(found.variance, whole.variance[where], rtol=0.02)
        assert_allclose(found.samples, whole.samples[:, *where], atol=0.01)


def test_each_plane_is_denoised_once_and_few_are_held(tmp_path, options, first_stage, monkeypatch):
    monkeypatch.setattr(layout, "_MAX_DEPTH", 1)
    noisy = np.stack([scan((30, 32, 32), seed) for seed in range(3)], 1)
    (outcome,) = denoise_file(save(tmp_path / "a.tif", noisy, "TZYX"), **options)
    (channel,), (counts, held) = outcome.record.channels, first_stage
    assert (channel.context, channel.context_axis) == (2, "T")
    assert len(counts) == 90 and set(counts.values()) == {1}
    assert max(held) <= 5 + 2 * options["model"].workers + 2
    assert_allclose(read(outcome.output), denoise(noisy, axes="TZYX", **options).mean, atol=1e-5)


def test_a_stopped_run_resumes_and_its_tasks_can_travel(tmp_path, options, small_blocks, monkeypatch):
    source = save(tmp_path / "a.tif", scan((6, 32, 64)), "TYX")
    (expected,) = denoise_file(source, tmp_path / "expected", **options)

    def stop(label, done):
        if done > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        denoise_file(source, progress=stop, **options)
    sent, submit = [], LocalPool._submit

    def as_to_a_cluster(self, task, *rest):
        sent.append(type(task).__name__)
        return submit(self, pickle.loads(pickle.dumps(task)), *rest)

    monkeypatch.setattr(LocalPool, "_submit", as_to_a_cluster)
    (outcome,) = denoise_file(source, **options)
    assert sent.count("Merge") == 12 - 4
    for array in ("0", "1", "variance/0", "variance/1"):
        assert_array_equal(read(outcome.output, array), read(expected.output, array))
    assert attributes(outcome.output) == attributes(expected.output)


@pytest.mark.parametrize("moving", [False, True])
def test_measure_gives_what_the_saved_samples_do(options, first_stage, moving):
    noisy, labels = (
        np.stack([scan((3, 64, 48)), [scan((64, 48), n) for n in range(3)]], 1),
        np.zeros((3, 2, 64, 48), "B"),
    )
    for t in range(3):
        labels[t, :, 4:12, 3 + 5 * t * moving : 20] = 1
    options |= {"axes": "TCYX", "settings": Settings(samples=5, context=1)}
    rows = measure(noisy, labels[:, 0] if moving else labels[0, 0], **options)
    assert set(first_stage[0].values()) == {1}
    found = denoise(noisy, **options | {"settings": Settings(samples=5, save_samples=5, context=1)})
    assert found.context_axes == ("T", None) and [(row.t, row.c) for row in rows] == list(np.ndindex(3, 2))
    for row in rows:
        inside = labels[row.t, row.c] == 1
        assert row.mean == pytest.approx(found.mean[row.t, row.c][inside].mean(), abs=1e-3)
        assert row.sd == pytest.approx(found.samples[:, row.t, row.c, inside].mean(1).std(ddof=1), rel=0.02)


def test_the_command_says_what_it_used_and_knows_its_own_result(tmp_path, cli):
    command = "denoise", save(tmp_path / "a.tif", scan((3, 64, 64)), "TYX"), "--fast"
    assert "planes used on each side along T: 2" in cli(*command, "--context", 4).err
    assert "up to date" in cli(*command, "--context", 4).err
    assert "differs in context" in cli(*command, "--context", 0).err


def test_a_result_without_context_is_up_to_date_when_none_is_asked_for(tmp_path, options):
    source = save(tmp_path / "a.tif", scan((3, 32, 32)))
    for context, status in ((None, "written"), (0, "skipped")):
        (outcome,) = denoise_file(source, **options | {"settings": Settings(fast=True, context=context)})
        assert outcome.status == status
    with pytest.raises(OutputError, match="differs in context"):
        denoise_file(source, **options)
