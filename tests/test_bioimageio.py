import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from variants import assert_refused, write_variant

from structnoise_infer.catalog import load_model
from structnoise_infer.engine.denoising import Window, denoise_windows
from structnoise_infer.engine.example import synthetic_image
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.frozen.bundle import DETECTOR, pack_arrays
from structnoise_infer.settings import Settings
from structnoise_train.bioimageio import pack_bioimageio

# In a process of its own, since bioimageio.core seeds global generators and logs to the terminal.
THEIR_TEST = """
import sys

def offline(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("the test must run offline")

sys.addaudithook(offline)
from bioimageio.core import test_model

summary = test_model(sys.argv[1], devices=["CPUExecutionProvider"])
assert summary.status == "passed", summary.format()
assert any(detail.name.startswith("Reproduce test outputs") for detail in summary.details)
"""


@pytest.fixture(scope="module")
def camera(model, tmp_path_factory):
    """A model in a camera's counts, so that a mistake in units shows, and its package."""
    norm, folder = model.manifest.normalisation, tmp_path_factory.mktemp("bioimageio")
    counts = replace(
        norm,
        offset=100.0,
        gain=2.0,
        scale=20 * norm.scale,
        **{name: 20 * getattr(norm, name) + 300 for name in ("level", "low", "high")},
    )
    path = write_variant(model, folder / "camera µ", normalisation=counts, notes="<b>{notes}</b>")
    return load_model(path, device="cpu"), pack_bioimageio(path, folder / "package.zip")


def run_package(package, noisy):
    with zipfile.ZipFile(package) as archive:
        graph = Graph(archive.read("weights.onnx"), "package", "cpu", 1)
    return [
        graph.fetch(value)[0, 0] for value in graph.run({"noisy": noisy[None, None]}, graph.outputs).values()
    ]


def scan(model, shape):
    norm = model.manifest.normalisation
    return synthetic_image(norm, shape) * np.float32(norm.scale) + np.float32(norm.offset + norm.level)


def test_bioimageio_core_passes_the_package(camera, tmp_path):
    environment = os.environ | {"BIOIMAGEIO_CACHE_PATH": str(tmp_path)}
    command = [sys.executable, "-c", THEIR_TEST, camera[1]]
    finished = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize("shape", [(64, 64), (45, 70)])
def test_the_package_gives_the_fast_result_in_the_detectors_units(camera, shape):
    model, package = camera
    noisy = scan(model, shape)
    (piece,) = denoise_windows(model, [Window.of(noisy)], Settings(fast=True))
    denoised, variance = run_package(package, noisy)
    np.testing.assert_allclose(denoised, piece.mean, atol=0.01)
    np.testing.assert_allclose(variance, piece.variance, rtol=1e-3)
    assert noisy.mean() - denoised.mean() == pytest.approx(100, abs=15)


def test_bad_pixels_pass_through_and_stay_alone(camera):
    model, package = camera
    noisy = scan(model, (64, 64))
    noisy[10, 10], noisy[40, 40] = np.nan, 65535
    denoised, variance = run_package(package, noisy)
    assert np.argwhere(np.isnan(denoised)).tolist() == [[10, 10]]
    assert np.argwhere(denoised > model.manifest.normalisation.high).tolist() == [[40, 40]]
    assert denoised[40, 40] == pytest.approx(65435)
    assert variance[40, 40] == pytest.approx(model.manifest.normalisation.scale**2 + 2 * 65435)


def test_the_graph_has_the_versions_that_fiji_loads(camera):
    with zipfile.ZipFile(camera[1]) as archive:
        graph = onnx.load_from_string(archive.read("weights.onnx"))
        assert b'"opset_version": 17' in archive.read("rdf.yaml")
    assert (graph.ir_version, [entry.version for entry in graph.opset_import]) == (8, [17])
    onnx.checker.check_model(graph, full_check=True)


def test_the_card_warns_and_keeps_notes_as_text(camera):
    with zipfile.ZipFile(camera[1]) as archive:
        card = archive.read("README.md").decode()
    assert "no fit check" in card
    assert "{notes}" in card
    assert "<b>" not in card


def test_the_command_warns_that_there_is_no_fit_check(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no fit check" in cli("models", "pack", "--bioimageio").err
    assert [path.name for path in tmp_path.iterdir()] == ["scmos.bioimageio.zip"]
    assert cli("models", "pack", "--bioimageio", "--overwrite").code == 0


def test_a_fixed_pattern_is_refused(cli, model, tmp_path):
    detector = model.bundle.arrays(DETECTOR) | {"pattern": np.ones((8, 8), np.float32)}
    folder = write_variant(model, tmp_path / "patterned", {DETECTOR: pack_arrays(detector)})
    assert_refused(
        cli("models", "pack", folder, "--bioimageio", "--out", tmp_path / "a.zip"), "fixed pattern"
    )
    assert not (tmp_path / "a.zip").exists()


def test_without_onnx_the_extra_is_named(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "structnoise_train.bioimageio")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert_refused(cli("models", "pack", "--bioimageio"), "`bioimageio` extra")
