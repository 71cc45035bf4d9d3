"""Stacks, datasets, sinograms and metadata, from the command line to the result."""

import json

import numpy as np
import pytest
import tifffile
import zarr
from ome_zarr_models import open_ome_zarr
from test_images import ramp, whole
from test_images_stacks import write_slices

from structnoise_infer import Settings, denoise, denoise_batch, denoise_file
from structnoise_infer.adaptive.calibration import Calibration
from structnoise_infer.errors import InputError, OutputError
from structnoise_infer.images import find_inputs, open_images
from structnoise_infer.images.metadata import Channel
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.watch import Watcher
from structnoise_infer.synthetic import scmos_noise, tissue

FAST = Settings(fast=True)
QUICK = ("--fast", "--allow-mismatch")


@pytest.fixture
def options(model):
    return {"model": model, "settings": FAST, "allow_mismatch": True}


@pytest.fixture
def scan(rng):
    return np.float32(tissue(rng, (20, 24)) + scmos_noise(rng, (12, 20, 24)))


def mean_of(path):
    with open_images(path) as images:
        return images[0], whole(images[0])


def test_a_folder_of_slices(cli, tmp_path, scan, options):
    paths = write_slices(tmp_path / "run.day1", scan)
    expected = denoise(scan, **options).mean
    assert "12 files read as ZYX (12, 20, 24)" in cli("denoise", paths[0].parent, "--stack", *QUICK).err
    np.testing.assert_allclose(mean_of(tmp_path / "run.day1.ome.zarr")[1], expected, atol=1e-3)
    assert "up to date" in cli("denoise", paths[0].parent, "--stack", *QUICK).err
    tifffile.imwrite(paths[7], scan[0])
    assert "differs in input" in cli("denoise", paths[0].parent, "--stack", *QUICK).err


def test_slices_that_a_shell_sorted_reach_the_workers_in_natural_order(cli, tmp_path, scan, options):
    paths = sorted(write_slices(tmp_path, scan))
    assert cli("denoise", *paths, "--stack", "--axes", "TYX", "--workers", 2, *QUICK).code == 0
    image, pixels = mean_of(tmp_path / "z.ome.zarr")
    assert image.axes == "TYX"
    np.testing.assert_allclose(pixels, denoise(scan, **options).mean, atol=1e-3)


@pytest.mark.parametrize(
    ("globs", "names"),
    [
        (["*_c1.tif", "*_c2.tif"], ["t_c1", "t_c2"]),
        (["t0?_c1.tif", "t1?_c1.tif"], ["t00_c1_stack", "t10_c1_stack"]),
    ],
)
def test_each_glob_is_a_stack_with_a_name_of_its_own(tmp_path, globs, names):
    for time, channel in np.ndindex(12, 2):
        tifffile.imwrite(tmp_path / f"t{time:02}_c{channel + 1}.tif", ramp(6, 7))
    assert [one.path.name for one in find_inputs([tmp_path / one for one in globs], stack=True)] == names


def test_dicom_series_need_no_option(tmp_path, scan, options):
    pytest.importorskip("pydicom")
    from test_images_dicom import write_series

    counts = np.uint16(scan[:4] + 100)
    write_series(tmp_path / "ct", counts[::-1], [6, 4, 2, 0])
    (tmp_path / "ct/DICOMDIR").write_bytes(bytes(128) + b"DICM")
    (outcome,) = denoise_batch(tmp_path / "ct", **options)
    assert outcome.output == tmp_path / "ct.ome.zarr"
    image, pixels = mean_of(outcome.output)
    assert (image.scales, image.translation) == ({"Z": 2, "Y": 0.5, "X": 0.25}, {"Y": -4, "X": -3})
    np.testing.assert_allclose(pixels, denoise(counts, axes="ZYX", **options).mean, atol=1e-3)

    write_series(tmp_path / "ct", counts[:2], [0, 2], series="1.2.4")
    tifffile.imwrite(tmp_path / "ct/photo.tif", scan[0])
    assert sorted(len(request.slices) for request in find_inputs([tmp_path / "ct"])) == [0, 2, 4]


def test_watch_takes_subfolders_as_stacks_and_follows_their_growth(tmp_path, scan, options):
    watcher = Watcher(tmp_path, None, Job(replace_grown=True, stack=True, **options), 0)
    for count in (3, 5):
        write_slices(tmp_path / "run", scan[:count])
        (outcome,) = [*watcher.poll(), *watcher.poll()]
        assert (outcome.status, mean_of(tmp_path / "run.ome.zarr")[0].shape[0]) == ("written", count)


def test_another_dataset_is_another_result(cli, tmp_path, scan):
    np.savez(tmp_path / "a.npz", first=scan[0], second=scan[1])
    assert cli("denoise", tmp_path, "--dataset", "first", *QUICK).code == 0
    assert "differs in dataset" in cli("denoise", tmp_path, "--dataset", "second", *QUICK).err


def test_partial_is_recorded_and_said(cli, tmp_path, scan):
    tifffile.imwrite(tmp_path / "a.tif", scan[:5], description='{"shape": [20, 20, 24]}', metadata=None)
    refused = cli("denoise", tmp_path, *QUICK)
    assert (refused.code, "--partial takes the first 5 planes" in refused.err) == (1, True)
    finished = cli("denoise", tmp_path, "--partial", "--json", *QUICK)
    source = json.loads(finished.out)["results"][0]["record"]["input"]
    assert (source["shape"], source["declared_planes"]) == ([5, 20, 24], 20)
    assert "warning: the input declares 20 planes" in finished.err


@pytest.mark.parametrize(("format", "cache"), [("zarr", 100), ("tiff", 2**20)])
def test_denoised_sinograms_overlay_the_projections(tmp_path, rng, options, monkeypatch, format, cache):
    monkeypatch.setattr("structnoise_infer.results.layout.CHUNK_SIDE", 16)
    monkeypatch.setattr("structnoise_infer.images.blocks.MAX_CACHE_BYTES", cache)
    projections = np.float32(tissue(rng, (18, 24)) + scmos_noise(rng, (2, 20, 18, 24)))
    metadata = {"axes": "TZYX", "PhysicalSizeY": 2, "PhysicalSizeX": 3}
    tifffile.imwrite(tmp_path / "a.tif", projections, ome=True, metadata=metadata)
    options |= {"axes": "TYZX"}
    (outcome,) = denoise_file(tmp_path / "a.tif", format=format, preview=True, **options)
    image, pixels = mean_of(outcome.output)
    assert (image.axes, image.scales) == ("TZYX", {"Y": 2, "X": 3})
    sinograms = denoise(projections.swapaxes(1, 2), **options | {"axes": "TZYX"})
    np.testing.assert_allclose(pixels, sinograms.mean.swapaxes(1, 2), atol=1e-3)
    if format == "zarr":
        variance = mean_of(outcome.output / "variance")[1]
        np.testing.assert_allclose(variance, sinograms.variance.swapaxes(1, 2), rtol=1e-3)
        halved = zarr.open_array(outcome.output / "1")[:]
        np.testing.assert_allclose(halved, pixels.reshape(2, 20, 9, 2, 12, 2).mean((3, 5)), atol=1e-3)
    assert denoise_file(tmp_path / "a.tif", format=format, **options)[0].status == "skipped"
    assert not list(tmp_path.glob("*.partial*"))


def test_a_result_from_before_sinograms_were_turned_back_is_not_up_to_date(tmp_path, scan, options):
    tifffile.imwrite(tmp_path / "a.tif", scan[:, :12])
    (outcome,) = denoise_file(tmp_path / "a.tif", axes="YZX", **options)
    attributes = json.loads((outcome.output / ".zattrs").read_text())
    del attributes["structnoise"]["input"]["as_recorded"]
    (outcome.output / ".zattrs").write_text(json.dumps(attributes))
    with pytest.raises(OutputError, match="differs in axes"):
        denoise_file(tmp_path / "a.tif", axes="YZX", **options)


def test_a_tomography_file_gives_its_own_darks(cli, tmp_path, rng):
    pytest.importorskip("h5py")
    from test_images_hdf5 import write_exchange

    path, darks = tmp_path / "a.h5", np.float32(scmos_noise(rng, (16, 128, 128)))
    write_exchange(path, darks[:6] + 500, darks)
    assert abs(Calibration.read(path).readings[0][0].mean.frame.mean() - darks.mean()) < 1
    assert cli("check", path).code == 0
    assert cli("check", path, "--dataset", "exchange/data").code == 3


def test_training_reads_stacks_and_datasets(tmp_path):
    pytest.importorskip("torch")
    from structnoise_train.config import PRESETS
    from structnoise_train.options import Recipe
    from structnoise_train.unsupervised.inputs import Inputs

    projections = ramp(20, 18, 24)
    for n, plane in enumerate(projections):
        np.savez(tmp_path / f"p{n}.npz", counts=plane, other=plane + 1)
    options = {"noisy": (str(tmp_path),), "axes": "YZX", "dataset": "counts", "config": PRESETS["compact"]}
    np.testing.assert_array_equal(
        Inputs.read(Recipe(stack=True, **options)).images, projections.swapaxes(0, 1)
    )
    with pytest.raises(InputError, match="name 3 dimensions"):
        Inputs.read(Recipe(**options))


@pytest.mark.parametrize("output", [{}, {"zarr_version": "0.5"}, {"format": "tiff"}])
def test_colours_wavelengths_time_and_position_carry_over(tmp_path, scan, options, output):
    metadata = {"axes": "TCZYX", "TimeIncrement": 2, **{f"PhysicalSize{axis}": 0.5 for axis in "ZYX"}}
    metadata["Channel"] = [
        {"Name": "a", "Color": 65535},
        {"Name": "<b> & c", "Color": -16776961, "ExcitationWavelength": 561, "EmissionWavelength": 595},
    ]
    metadata["Plane"] = {f"Position{axis}": [at] * 12 for axis, at in zip("ZYX", (1, -2, 3), strict=True)}
    metadata["Plane"] |= {f"Position{axis}Unit": ["mm"] * 12 for axis in "ZYX"}
    tifffile.imwrite(tmp_path / "a.tif", scan.reshape(2, 2, 3, 20, 24), ome=True, metadata=metadata)
    (outcome,) = denoise_file(tmp_path / "a.tif", channels=[1], **options, **output)
    image = mean_of(outcome.output)[0]
    assert image.channel_details == (Channel("<b> & c", "FF0000", 561, 595),)
    assert image.scales == {"T": 2, "Z": 0.5, "Y": 0.5, "X": 0.5}
    assert image.translation == {"Z": 1000, "Y": -2000, "X": 3000}
    if outcome.output.is_dir():
        open_ome_zarr(zarr.open_group(outcome.output, mode="r"))


def test_a_mirrored_and_shifted_ome_zarr_is_overlaid_at_every_level(tmp_path, scan, options, monkeypatch):
    monkeypatch.setattr("structnoise_infer.results.layout.CHUNK_SIDE", 16)
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=scan[0])
    inner = [{"type": "scale", "scale": [-0.5, 1]}, {"type": "translation", "translation": [10, 3]}]
    outer = [{"type": "scale", "scale": [2, 1]}, {"type": "translation", "translation": [1, 0]}]
    axes, datasets = (
        [{"name": name, "type": "space"} for name in "yx"],
        [{"path": "0", "coordinateTransformations": inner}],
    )
    group.attrs["multiscales"] = [{"axes": axes, "datasets": datasets, "coordinateTransformations": outer}]
    (outcome,) = denoise_file(tmp_path / "a.zarr", **options)
    levels = zarr.open_group(outcome.output, mode="r").attrs["multiscales"][0]["datasets"]
    found = [[one[one["type"]] for one in level["coordinateTransformations"]] for level in levels]
    assert found == [[[-1, 1], [21, 3]], [[-2, 2], [20.5, 3.5]]]
