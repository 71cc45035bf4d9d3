"""demo and doctor."""

import json
import os
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from variants import assert_refused

from structnoise_infer import doctor, shipping
from structnoise_infer.errors import DeviceError, ModelError
from structnoise_infer.synthetic import tissue


def test_the_demo_denoises_and_can_be_run_twice(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STRUCTNOISE_MODEL", "another-detector")
    first = cli("demo", "--device", "cpu")
    assert (first.code, first.out) == (0, "")
    found = json.loads(cli("demo", "--device", "cpu", "--json").out)
    gain = found["psnr_after"] - found["psnr_before"]
    assert gain > 10
    assert f"a gain of {gain:.1f} dB" in first.err
    names = sorted(path.name for path in (tmp_path / "structnoise-demo").iterdir())
    assert names == ["demo-scan.ome.zarr", "demo-scan.tif", "demo.png"]

    noisy, mean = tifffile.imread(found["scan"]), zarr.open_group(found["result"], mode="r")["0"][:]
    clean = tissue(np.random.default_rng(0), noisy.shape)
    ratio = np.mean((noisy - clean) ** 2) / np.mean((mean - clean) ** 2)
    assert 10 * np.log10(ratio) == pytest.approx(gain, abs=0.01)
    before, after, _ = np.array_split(imagecodecs.imread(found["picture"]).astype(float), 3, axis=1)
    assert np.abs(np.diff(after, axis=1)).mean() < np.abs(np.diff(before, axis=1)).mean() / 2


def test_the_demo_refuses_a_folder_that_cannot_be_made(cli, tmp_path):
    (tmp_path / "file").write_text("kept")
    assert_refused(cli("demo", "--out", tmp_path / "file", "--device", "cpu"), "cannot be written")
    assert (tmp_path / "file").read_text() == "kept"


def test_doctor_runs_the_example_and_names_the_fix_for_cuda(cli):
    finished = cli("doctor", "--json")
    found = json.loads(finished.out)
    assert (finished.code, found["problems"]) == (0, [])
    assert found["versions"]["numpy"] == np.__version__
    cpu, cuda, webgpu = found["devices"]
    assert (cpu["device"], cpu["works"], webgpu["device"]) == ("cpu", True, "webgpu")
    assert cpu["difference"] < 1e-3
    assert cuda["works"] or "`gpu` extra" in cuda["reason"]


@pytest.mark.parametrize(("error", "code"), [(DeviceError("absent"), 0), (ModelError("wrong values"), 1)])
def test_only_a_gpu_that_gives_wrong_values_is_a_problem(cli, monkeypatch, error, code):
    verify = shipping.verify_model

    def cpu_only(model, device):
        if device != "cpu":
            raise error
        return verify(model, device=device)

    monkeypatch.setattr(shipping, "verify_model", cpu_only)
    finished = cli("doctor")
    assert finished.code == code
    assert f"cuda {error}" in " ".join(finished.out.split())


def test_doctor_finds_two_runtimes_and_a_lost_default(cli, monkeypatch):
    monkeypatch.setattr(doctor.metadata, "version", lambda name: "1.0")
    monkeypatch.setenv("STRUCTNOISE_MODEL", "typo")
    finished = cli("doctor")
    assert finished.code == 1
    assert "pip uninstall onnxruntime onnxruntime-gpu" in finished.err
    assert "STRUCTNOISE_MODEL names typo" in finished.err


def test_doctor_survives_the_empty_package_that_a_removed_runtime_leaves(tmp_path):
    (tmp_path / "onnxruntime.py").touch()
    command = [sys.executable, "-c", "from structnoise_infer.cli import main; main()", "doctor", "--json"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 1
    assert "pip uninstall" in json.loads(finished.stdout)["problems"][0]
