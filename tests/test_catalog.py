import shutil
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from variants import write_variant

from structnoise_infer import catalog
from structnoise_infer.catalog import load_model, read_model
from structnoise_infer.engine.example import make_example, replay_example
from structnoise_infer.errors import ModelError
from structnoise_infer.frozen.bundle import DECODER, DETECTOR, ENCODER, EXAMPLE, NOISE, pack_arrays
from structnoise_infer.shipping import install_model, pack_model, use_model


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch, own_home):
    monkeypatch.delenv("STRUCTNOISE_MODEL")
    monkeypatch.chdir(tmp_path)


def test_a_name_a_folder_and_a_zip_give_the_same_model(model, tmp_path):
    model.bundle.write(folder := tmp_path / "copy")
    zipped_folder = shutil.make_archive("by hand µ", "zip", tmp_path, "copy")
    for given_as in ("scmos", folder, "copy", pack_model("scmos"), "scmos.zip", zipped_folder):
        assert read_model(given_as).fingerprint == model.bundle.fingerprint
    assert load_model(model) is model


def test_the_environment_wins_over_models_use_which_wins_over_the_built_in(model, tmp_path, monkeypatch):
    install_model(write_variant(model, tmp_path / "used", notes="used"), device="cpu")
    write_variant(model, tmp_path / "set", notes="set")
    assert read_model().manifest.general
    use_model(catalog.installed_folder() / "used")
    assert read_model().manifest.notes == "used"
    monkeypatch.setenv("STRUCTNOISE_MODEL", "set")
    assert read_model().manifest.notes == "set"
    assert read_model("scmos").fingerprint == model.bundle.fingerprint
    monkeypatch.setenv("STRUCTNOISE_MODEL", "typo")
    with pytest.raises(ModelError, match="STRUCTNOISE_MODEL names typo"):
        read_model()


@pytest.mark.parametrize("name", ["scmoss", "", "../scmos", "a\0b", "x" * 5000], ids=range(5))
def test_an_unknown_name_lists_the_valid_ones(name):
    with pytest.raises(ModelError, match=r"one of: .*scmos"):
        read_model(name)


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch])
def test_what_merely_shares_a_name_does_not_shadow_the_model(model, make):
    make(Path("scmos"))
    assert read_model("scmos").fingerprint == model.bundle.fingerprint


def test_a_local_model_wins_when_named_but_never_becomes_the_default(model, tmp_path):
    write_variant(model, tmp_path / "general", notes="local")
    assert read_model("general").manifest.notes == "local"
    assert read_model().manifest.general


def test_a_default_path_holds_in_any_folder_and_its_loss_is_an_error(model, tmp_path, monkeypatch):
    folder = write_variant(model, tmp_path / "scmos", notes="local")
    use_model("scmos")
    monkeypatch.chdir(tmp_path.parent)
    assert read_model().manifest.notes == "local"
    shutil.rmtree(folder)
    with pytest.raises(ModelError, match="is gone"):
        read_model()


@given(st.text("aZ0._- /\\:\nµ", max_size=6))
def test_a_safe_name_is_one_plain_part_of_a_path(name):
    if catalog.is_safe_name(name):
        assert PureWindowsPath("models", name).parts == ("models", name)
        assert name == name.strip(". \n")


def test_the_example_is_within_the_trained_range_and_off_the_stride(model):
    image, norm = make_example(model)["image"], model.manifest.normalisation
    values = image * norm.scale + norm.level
    assert norm.low - 1e-4 <= values.min() < values.max() <= norm.high + 1e-4
    assert all(side % model.manifest.geometry.stride for side in image.shape)
    assert replay_example(model) < 1e-3


def test_a_fixed_pattern_plays_no_part_in_the_example(model, tmp_path):
    detector = model.bundle.arrays(DETECTOR) | {"pattern": np.full((8, 8), 50, np.float32)}
    folder = write_variant(model, tmp_path / "patterned", {DETECTOR: pack_arrays(detector)})
    assert replay_example(load_model(folder, device="cpu")) < 1e-3


def test_replay_reports_the_largest_difference(model, tmp_path):
    example = make_example(model)
    example["mean"][3, 4] += 0.004
    folder = write_variant(model, tmp_path / "near", {EXAMPLE: pack_arrays(example)})
    assert replay_example(load_model(folder, device="cpu")) == pytest.approx(0.004, abs=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e3])
def test_replay_refuses_a_wrong_value(model, tmp_path, value):
    example = make_example(model)
    example["noise_nll"][0, 0] = value
    folder = write_variant(model, tmp_path / "wrong", {EXAMPLE: pack_arrays(example)})
    with pytest.raises(ModelError, match="noise_nll is off"):
        replay_example(load_model(folder, device="cpu"))


@pytest.mark.parametrize("graph", [ENCODER, DECODER, NOISE])
def test_replay_notices_other_weights_in_each_graph(model, tmp_path, graph):
    import onnx
    from onnx import numpy_helper

    network = onnx.load_from_string(model.bundle.file(graph))
    for tensor in network.graph.initializer:
        if len(tensor.dims) == 4 and tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.1, tensor.name))
    folder = write_variant(model, tmp_path / "other", {graph: network.SerializeToString()})
    with pytest.raises(ModelError, match="is off by"):
        replay_example(load_model(folder, device="cpu"))
