"""Files read as one stack, and planes that cut across the stored frames."""

import tracemalloc

import imagecodecs
import numpy as np
import psutil
import pytest
import tifffile
from test_images import ramp, whole

from structnoise_infer.errors import InputError
from structnoise_infer.images import Request, open_images
from structnoise_infer.images.access import Access


def write_slices(folder, array, suffix="tif", **options):
    folder.mkdir(exist_ok=True)
    paths = tuple(folder / f"z{n}.{suffix}" for n in range(len(array)))
    for path, plane in zip(paths, array, strict=True):
        (tifffile.imwrite if suffix == "tif" else imagecodecs.imwrite)(path, plane, **options)
    return paths


def stacked(paths, **options):
    with open_images(Request(paths[0].parent, slices=paths, **options)) as (image,):
        return image, whole(image)


@pytest.mark.parametrize(
    ("shape", "suffix", "axes"),
    [((5, 6, 7), "tif", "ZYX"), ((5, 6, 7, 3), "png", "CZYX"), ((2, 5, 6, 7), "tif", "TZYX")],
)
def test_files_make_one_more_axis(tmp_path, shape, suffix, axes):
    image, pixels = stacked(write_slices(tmp_path, ramp(*shape), suffix))
    assert (image.axes, len(image.files)) == (axes, shape[0])
    np.testing.assert_array_equal(image.restore_order(pixels), ramp(*shape))


def test_steps_of_a_stack(tmp_path):
    options = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
    paths = write_slices(tmp_path, ramp(5, 1, 6, 7), **options)
    image = stacked(paths, axes="TYX")[0]
    assert (image.shape, image.scales) == ((5, 6, 7), {"Y": 0.5, "X": 0.5})
    tifffile.imwrite(paths[3], ramp(1, 6, 7), **options | {"resolution": (10_000, 10_000)})
    assert stacked(paths)[0].scales == {}


def test_a_slice_that_does_not_belong_is_named(tmp_path):
    paths = write_slices(tmp_path, ramp(5, 6, 7))
    tifffile.imwrite(paths[2], ramp(6, 7, dtype="u1"))
    with pytest.raises(
        InputError, match=r"z2.tif is YX \(6, 7\) of uint8, and z0.tif is YX \(6, 7\) of uint16"
    ):
        stacked(paths, partial=True)


def test_an_unfinished_last_slice(tmp_path):
    paths = write_slices(tmp_path, ramp(5, 6, 7))
    paths[4].write_bytes(paths[4].read_bytes()[:-9])
    with pytest.raises(InputError, match=r"z4.tif is cut short.*--partial takes the first 4 planes"):
        stacked(paths)
    np.testing.assert_array_equal(stacked(paths, partial=True)[1], ramp(4, 6, 7))


def save_as(kind, folder, array):
    path = folder / f"a.{kind}"
    if kind == "slices":
        return {"path": folder, "slices": write_slices(folder, array, compression="zlib")}
    if kind.endswith("tif"):
        tifffile.imwrite(path, array, compression="zlib" if kind == "zlib.tif" else None, rowsperstrip=2000)
    elif kind == "h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.create_dataset("scan", data=array, chunks=(1, *array.shape[1:]), compression="lzf")
    elif kind == "nii.gz":
        pytest.importorskip("nibabel").Nifti1Image(array.T, np.eye(4)).to_filename(path)
    else:
        (np.savez if kind == "npz" else np.save)(path, np.asfortranarray(array) if "f." in kind else array)
    return {"path": path}


@pytest.mark.parametrize("kind", ["slices", "h5", "npy", "npz", "nii.gz"])
def test_memory_stays_flat(tmp_path, kind):
    array = np.zeros((24, 1024, 1024), np.uint16)
    request = Request(**save_as(kind, tmp_path, array))
    with open_images(request):
        pass  # Importing the reader is not counted.
    tracemalloc.start()
    with open_images(request) as (image,):
        for z, y in np.ndindex(24, 4):
            image.read((z,), slice(256 * y, 256 * y + 256))
        assert sum(str(tmp_path) in file.path for file in psutil.Process().open_files()) <= 2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 3


@pytest.mark.parametrize("kind", ["tif", "zlib.tif", "slices", "f.npy"])
def test_sinograms_of_a_stack_past_the_cache_read_it_once(tmp_path, monkeypatch, kind):
    array = np.random.default_rng(0).integers(0, 4096, (30, 40, 50), np.uint16)
    request = Request(**save_as(kind, tmp_path, array), axes="YZX")
    for module in ("access", "blocks"):
        monkeypatch.setattr(f"structnoise_infer.images.{module}.MAX_CACHE_BYTES", 10_000)
    counts, read_bytes = [], Access.read_bytes
    monkeypatch.setattr(Access, "read_bytes", lambda *call: counts.append(call[3]) or read_bytes(*call))
    with open_images(request) as (image,):
        np.testing.assert_array_equal(whole(image), array.swapaxes(0, 1))
        # Once from the file and, if it is compressed, once from the unpacked copy.
        assert sum(counts) <= 2.1 * array.nbytes
        np.testing.assert_array_equal(whole(image.as_recorded), array)
