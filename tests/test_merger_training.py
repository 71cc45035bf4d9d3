"""The merger's made-up movies, its training and its export."""

import numpy as np
import pytest

from structnoise_infer import OutputError
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.neighbours.merger import FILE, merge
from structnoise_infer.neighbours.noise import Noise
from structnoise_infer.synthetic import tissue
from structnoise_infer.tiling import whole
from structnoise_train.neighbours.training import train_merger


def assert_leaves_a_lone_plane(content, rng):
    own = np.array([rng.normal(size=(20, 30)), np.ones((20, 30)), rng.normal(size=(20, 30))], np.float32)
    found = merge(
        Graph(content, "merger", "cpu", 1), own, [(None, None)], whole(own.shape), Noise.of(own[2:])
    )
    assert np.array_equal(found[:2], own[:2]) and np.allclose(found[2:].sum(0), 1)


def test_the_built_in_merger_leaves_a_plane_without_neighbours_as_it_is(rng):
    assert_leaves_a_lone_plane(FILE.read_bytes(), rng)


def test_training_writes_a_merger_and_replaces_no_file(tmp_path, rng):
    np.savez(pictures := tmp_path / "pictures.npz", one=tissue(rng, (64, 64)))
    train_merger(pictures, out := tmp_path / "merger.onnx", clips=3, steps=2, drawn=1, device="cpu")
    assert_leaves_a_lone_plane(out.read_bytes(), rng)
    with pytest.raises(OutputError):
        train_merger(pictures, out)
