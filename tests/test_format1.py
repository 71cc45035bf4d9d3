"""Models and results that version 0.1.0 wrote, with the means that it gave. The networks are tiny."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from variants import write_variant

from structnoise_infer import ModelError, denoise, denoise_file, load_model, open_result
from structnoise_infer.frozen.manifest import Inputs
from structnoise_infer.shipping import verify_model

FIRST_GENERAL = Path(__file__).parents[1] / "structnoise_train" / "first_general"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    with tarfile.open(Path(__file__).parent / "fixtures" / "format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def means(old):
    with np.load(old / "means.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("kind", ["detector", "banded", "wiener", "pairs", "kspace"])
def test_a_model_of_each_kind_gives_the_mean_that_it_gave(old, means, kind):
    path = FIRST_GENERAL if kind == "wiener" else old / kind
    model, scan = load_model(path, device="cpu"), means["undersampled" if kind == "kspace" else "scan"]
    assert (model.manifest.format_version, model.manifest.kind) == (1, kind)
    found = denoise(scan, model=model, allow_mismatch=True).mean
    assert_allclose(found, means[kind], atol=1e-3 * scan.std())
    assert verify_model(path, device="cpu").difference < 1e-3


@pytest.mark.parametrize("name", ["v04.ome.zarr", "v05.ome.zarr", "result.ome.tif"])
def test_a_result_opens_and_is_up_to_date(old, means, name):
    with open_result(old / name) as result:
        assert_array_equal(result.mean[...], means["detector"])
        assert (result.variance[...] > 0).all()
    how = {"format": "tiff"} if name.endswith("tif") else {"zarr_version": f"0.{name[2]}"}
    (outcome,) = denoise_file(
        old / "scan.tif", old / name, model=old / "detector", allow_mismatch=True, **how
    )
    assert outcome.status == "skipped"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"kind": "pairs"}, "not those of the kind pairs"),
        ({"kspace_decay": 7.0}, "not those of the kind detector"),
        ({"inputs": Inputs(channels=3)}, "Upgrade structnoise"),
        ({"inputs": Inputs(precision="float16")}, "Upgrade structnoise"),
    ],
)
def test_format_2_must_be_of_its_kind_and_take_inputs_that_can_be_given(model, tmp_path, fields, words):
    with pytest.raises(ModelError, match=words):
        load_model(write_variant(model, tmp_path / "model", format_version=2, **fields))
