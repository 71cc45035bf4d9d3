"""The models commands, as a user runs them."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from variants import assert_refused, write_variant

from structnoise_infer import catalog
from structnoise_infer.frozen import bundle
from structnoise_infer.frozen.bundle import DECODER, ENCODER, EXAMPLE, MANIFEST, pack_arrays

CPU = ("--device", "cpu")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch, own_home):
    monkeypatch.delenv("STRUCTNOISE_MODEL")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def camera(model, tmp_path):
    return write_variant(model, tmp_path / "camera", notes="Room 2, 100 MHz")


def installed():
    return sorted(path.name for path in catalog.installed_folder().glob("*"))


def test_pack_install_use_list_show_verify(cli, camera):
    fingerprint = catalog.read_model(camera).fingerprint
    assert json.loads(cli("models", "pack", camera, "--json").out) == {"path": "camera.zip"}
    shutil.rmtree(camera)
    assert json.loads(cli("models", "install", "camera.zip", "--json").out)["fingerprint"] == fingerprint
    assert cli("models", "use", "camera").code == 0

    listed = {entry["name"]: entry for entry in json.loads(cli("models", "list", "--json").out)}
    assert [name for name, entry in listed.items() if entry["default"]] == ["camera"]
    assert (listed["camera"]["built_in"], listed["scmos"]["built_in"]) == (False, True)
    assert f"* camera installed {fingerprint[:12]} Room 2" in " ".join(cli("models", "list").out.split())
    assert "Room 2, 100 MHz" in cli("models", "show").out
    assert json.loads(cli("models", "show", "--json").out)["manifest"]["notes"] == "Room 2, 100 MHz"
    verified = json.loads(cli("models", "verify", *CPU, "--json").out)
    assert (verified["name"], verified["device"]) == ("camera", "cpu")
    assert verified["difference"] < 1e-3


def test_pack_is_repeatable_and_replaces_nothing_unasked(cli, camera):
    Path("camera.zip").write_bytes(b"precious")
    assert_refused(cli("models", "pack", camera, "--overwrite"), "never replaced")
    assert Path("camera.zip").read_bytes() == b"precious"
    Path("camera.zip").unlink()
    assert cli("models", "pack", camera).code == 0
    assert_refused(cli("models", "pack", camera), "--overwrite")
    assert cli("models", "pack", camera, "--overwrite").code == 0
    assert cli("models", "pack", "camera.zip", "--out", "new/again.zip").code == 0
    assert Path("new/again.zip").read_bytes() == Path("camera.zip").read_bytes()
    assert_refused(cli("models", "pack", "camera.zip", "--overwrite"), "the model itself")
    Path("folder.zip").mkdir()
    for out in ("folder.zip", camera / MANIFEST):
        assert_refused(cli("models", "pack", camera, "--out", out, "--overwrite"), ".zip", code=2)
    assert_refused(cli("models", "pack", camera, "--out", "camera.zip/inside.zip"), "cannot be written")


def test_install_neither_replaces_nor_hides_a_model(cli, model, camera, tmp_path):
    other = write_variant(model, tmp_path / "other", notes="other")
    for _ in range(2):
        assert cli("models", "install", camera, *CPU).code == 0
    assert_refused(cli("models", "install", other, "--name", "camera", *CPU), "--overwrite")
    for name in ("scmos", "SCMOS", "Camera"):
        assert_refused(cli("models", "install", other, "--name", name, "--overwrite"), "would hide")
    target = catalog.installed_folder() / "camera"
    assert catalog.read_model(target).manifest.notes == "Room 2, 100 MHz"
    assert cli("models", "install", other, "--name", "camera", "--overwrite", *CPU).code == 0
    assert catalog.read_model(target).manifest.notes == "other"
    assert installed() == ["camera"]


@pytest.mark.parametrize("name", ["../up", "a/b", "a\\b", "..", "", "NUL", "com1.x", "a.", "a.partial-1"])
def test_install_takes_only_safe_names(cli, camera, name):
    assert_refused(cli("models", "install", camera, "--name", name), "cannot name a model", code=2)
    assert installed() == []


def test_a_full_disk_leaves_the_installed_model_as_it_was(cli, model, camera, tmp_path, monkeypatch):
    cli("models", "install", camera, *CPU)
    other = write_variant(model, tmp_path / "other", notes="other")

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert_refused(cli("models", "install", other, "--name", "camera", "--overwrite", *CPU), "No space")
    assert installed() == ["camera"]
    assert catalog.read_model(catalog.installed_folder() / "camera").manifest.notes == "Room 2, 100 MHz"


def edit_manifest(folder, **fields):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_bytes()) | fields))


DAMAGE = {
    "encoder.onnx is damaged or was altered": lambda f: (f / ENCODER).write_bytes(b"\0"),
    "decoder.onnx is missing": lambda f: (f / DECODER).unlink(),
    "manifest.json is missing": lambda f: (f / MANIFEST).unlink(),
    "manifest.json is damaged (": lambda f: (f / MANIFEST).write_bytes(b'{"format_ver'),
    "manifest.json is damaged or was altered": lambda f: edit_manifest(f, notes="edited"),
    "Upgrade structnoise": lambda f: edit_manifest(f, format_version=99, geometry="new"),
    "matching regex": lambda f: edit_manifest(f, files={"../outside": "0"}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_altered_or_newer_model_is_refused(cli, camera, message):
    DAMAGE[message](camera)
    for command in ("install", "verify", "show", "use", "pack"):
        assert_refused(cli("models", command, camera), str(camera), message)
    assert installed() == []
    assert not catalog.default_file().exists()
    assert not Path("camera.zip").exists()


def test_a_damaged_zip_is_refused(cli, camera):
    cli("models", "pack", camera)
    whole = Path("camera.zip").read_bytes()
    middle = len(whole) // 2
    for content in (b"", whole[:middle], whole[:middle] + bytes(64) + whole[middle + 64 :]):
        Path("camera.zip").write_bytes(content)
        assert_refused(cli("models", "install", "camera.zip"), "camera.zip", "sound zip")


@pytest.mark.parametrize("entry", ["../left.txt", "a/../../left.txt", "..\\left.txt", "/left.txt", "C:left"])
def test_a_zip_with_a_path_that_leaves_it_is_refused(cli, camera, entry):
    cli("models", "pack", camera)
    with zipfile.ZipFile("camera.zip", "a") as archive:
        archive.writestr(zipfile.ZipInfo(entry), "text")
    assert_refused(cli("models", "install", "camera.zip"), "points outside")
    assert installed() == []


def test_a_zip_past_the_size_limit_is_refused(cli, camera, monkeypatch):
    cli("models", "pack", camera)
    monkeypatch.setattr(bundle, "MAX_BYTES", 1000)
    assert_refused(cli("models", "install", "camera.zip"), "unpacks to over")


@pytest.mark.parametrize("location", ["weights.bin", "../weights.bin", "{folder}/weights.bin"])
def test_a_graph_that_refers_to_outside_data_is_refused(cli, model, tmp_path, monkeypatch, location):
    import onnx

    # The file holds the right weights, so the example would replay if it were read.
    network = onnx.load_from_string(model.bundle.file(ENCODER))
    tensor = max(network.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for folder in (tmp_path, tmp_path / "here"):
        (folder / "weights.bin").write_bytes(tensor.raw_data)
    tensor.external_data.add(key="location", value=location.format(folder=tmp_path))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.ClearField("raw_data")
    folder = write_variant(model, tmp_path / "outside", {ENCODER: network.SerializeToString()})
    assert_refused(cli("models", "install", folder), "encoder.onnx cannot be run")
    assert installed() == []


def test_install_replays_the_example(cli, model, tmp_path):
    example = model.bundle.arrays(EXAMPLE)
    for name, (content, message) in {
        "wrong": (pack_arrays(example | {"mean": example["mean"] + 0.05}), "mean is off by 0.05"),
        "foreign": (pack_arrays({"image": np.zeros(3)}), "not an example of this model"),
        "absent": (None, "lacks example.npz"),
    }.items():
        folder = write_variant(model, tmp_path / name, {EXAMPLE: content})
        assert_refused(cli("models", "install", folder, *CPU), message)
    assert installed() == []


def test_list_survives_a_damaged_model_and_a_lost_default(cli, camera):
    cli("models", "install", camera, *CPU)
    cli("models", "use", camera)
    shutil.rmtree(camera)
    (catalog.installed_folder() / "camera" / ENCODER).unlink()
    finished = cli("models", "list")
    assert finished.code == 0
    assert "encoder.onnx is missing" in finished.out
    assert "*" not in finished.out
    assert_refused(cli("models", "show"), "is gone", "models use")


def test_notes_stay_text(cli, model, tmp_path):
    folder = write_variant(model, tmp_path / "noted", notes="[bold]5 µs[/x] \x1b]0;title\x07")
    shown = cli("models", "show", folder).out
    assert "[bold]5 µs[/x]" in shown
    assert "\x1b" not in shown


def test_use_says_when_the_environment_wins(cli, camera, monkeypatch):
    monkeypatch.setenv("STRUCTNOISE_MODEL", "scmos")
    assert "STRUCTNOISE_MODEL is set" in cli("models", "use", camera).err
