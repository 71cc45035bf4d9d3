"""Training the general model, and the made-up files that it learns from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scans import FAST, scan

from structnoise_infer import UsageError, denoise, load_model
from structnoise_infer.synthetic import tissue
from structnoise_train.general import task
from structnoise_train.general.network import General
from structnoise_train.general.scenes import draw_scene
from structnoise_train.general.training import SCHEDULE, load_weights, train_general

PICTURE = tissue(np.random.default_rng(0), (96, 96))
PICTURE = (PICTURE - PICTURE.min()) / np.ptp(PICTURE)


@given(st.integers(0, 2**32), st.sampled_from([(1, 64, 96), (3, 28, 28)]))
def test_a_scene_is_repeatable_and_has_a_finite_truth(seed, shape):
    first, second = (draw_scene(np.random.default_rng(seed), shape, lambda _: PICTURE) for _ in range(2))
    assert first.noisy.shape == first.truth.shape == shape
    assert np.isfinite([first.truth, first.structured]).all()
    assert np.array_equal(first.noisy, second.noisy, equal_nan=True)


def test_a_general_model_that_is_worse_than_the_built_in_one_is_not_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(task, "_VALIDATION_FILES", 4)
    np.savez(pictures := tmp_path / "pictures.npz", PICTURE)
    schedule = replace(SCHEDULE, batch=4, max_steps=1)
    found = train_general(
        pictures, out=tmp_path / "new", start=None, schedule=schedule, drawn=2, device="cpu"
    )
    assert "copy of the general model" in found.notes
    assert "squared error" in found.notes
    written, built_in = (
        denoise(scan((64, 64)), model=one, settings=FAST) for one in (tmp_path / "new", "general")
    )
    assert np.array_equal(written.mean, built_in.mean)


@pytest.mark.slow
def test_training_continues_from_the_built_in_weights_and_moves_every_part(tmp_path, monkeypatch):
    monkeypatch.setattr(task, "_VALIDATION_FILES", 4)
    np.savez(pictures := tmp_path / "pictures.npz", PICTURE)
    schedule = replace(SCHEDULE, batch=4, max_steps=3)
    train_general(pictures, out=tmp_path / "next", schedule=schedule, drawn=2, device="cpu")

    models, networks = [load_model(one, device="cpu") for one in ("general", tmp_path / "next")], []
    assert models[1].manifest.training.steps == models[0].manifest.training.steps + 3
    before, after = (denoise(scan((96, 96)), model=model, settings=FAST).mean for model in models)
    assert 0 < np.abs(after - before).mean() < 0.02
    for model in models:
        load_weights(network := General(), model.bundle)
        networks.append(network.state_dict())
    for part in (
        "reader.splitter",
        "reader.field",
        "reader.out",
        "encoder.first",
        "encoder.second",
        "encoder.variance_head",
        "decoder",
    ):
        assert any(
            (one != networks[1][name]).any() for name, one in networks[0].items() if name.startswith(part)
        )

    with pytest.raises(UsageError, match="--from needs a general model"):
        train_general(pictures, out=tmp_path / "other", start="scmos")
