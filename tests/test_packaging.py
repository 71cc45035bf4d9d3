"""What a command imports, seen from a fresh process."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile

from structnoise_infer import catalog
from structnoise_infer.shipping import verify_model
from structnoise_infer.synthetic import scmos_noise, tissue

LIST_IMPORTS = """
import atexit, sys
from structnoise_infer.cli import main

atexit.register(lambda: print("\\n", *{name.partition(".")[0] for name in sys.modules}))
main()
"""


def imported_by(*arguments):
    finished = subprocess.run(
        [sys.executable, "-c", LIST_IMPORTS, *arguments], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return set(finished.stdout.splitlines()[-1].split())


def test_denoising_imports_nothing_of_training(tmp_path):
    rng = np.random.default_rng(0)
    tifffile.imwrite(tmp_path / "scan.tif", tissue(rng, (128, 128)) + scmos_noise(rng, (128, 128)))
    modules = imported_by("denoise", tmp_path / "scan.tif", "--samples", "2", "--model", "general")
    assert (tmp_path / "scan.ome.zarr").is_dir()
    assert "onnxruntime" in modules
    assert not modules & {"torch", "onnx", "scipy", "napari", "qtpy"}


@pytest.mark.parametrize("command", [(), ("denoise",), ("models", "pack")])
def test_help_imports_nothing_heavy(command):
    modules = imported_by(*command, "--help")
    assert "typer" in modules
    assert not modules & {"numpy", "zarr", "onnxruntime", "torch"}


def test_every_built_in_model_replays():
    folders = [path for path in catalog.built_in_folder().iterdir() if path.is_dir()]
    assert catalog.BUILT_IN_DEFAULT in [folder.name for folder in folders]
    for folder in folders:
        assert verify_model(folder, device="cpu").difference < 1e-3
