"""HDF5: tomography layouts, Imaris and named datasets."""

import numpy as np
import pytest
from test_images import load, ramp, refusal, whole

from structnoise_infer.images import Request, open_images
from structnoise_infer.images.metadata import Channel

h5py = pytest.importorskip("h5py")
hdf5plugin = pytest.importorskip("hdf5plugin")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.h5"


def frames_of(path, frames):
    with open_images(Request(path, frames=frames)) as (image,):
        return whole(image)


def write_exchange(path, projections, darks):
    with h5py.File(path, "w") as file:
        file["exchange/data"], file["exchange/data_dark"] = projections, darks
        file["exchange/data"].attrs["axes"] = "theta:y:x"
        for axis, size in (("x", 0.65), ("y", 1.3)):
            name = f"measurement/instrument/detector/actual_pixel_size_{axis}"
            file.create_dataset(name, data=np.float32(size)).attrs["units"] = "um"


@pytest.mark.parametrize(
    "options", [{}, {"chunks": (2, 4, 5), "compression": "gzip"}, {"chunks": (1, 6, 7), **hdf5plugin.LZ4()}]
)
def test_the_only_image_is_found(path, options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("run/sensors", data=ramp(5, 6, 7, dtype=">i2"), **options)
        file["run/times"] = np.arange(5)
    image, pixels = load(path)
    assert (image.axes, image.dataset, image.scales) == ("ZYX", "run/sensors", {})
    np.testing.assert_array_equal(pixels, ramp(5, 6, 7))
    path.write_bytes(path.read_bytes()[:-10])
    assert "cut short" in refusal(path)


def test_one_of_several_must_be_named(path):
    with h5py.File(path, "w") as file:
        file["a"], file["b/c"] = ramp(6, 7), ramp(8, 9)
    assert refusal(path) == "holds 2 arrays; name one with --dataset: a (6, 7), b/c (8, 9)"
    assert "has no array 'b'" in refusal(path, dataset="b")
    np.testing.assert_array_equal(load(path, dataset="/b/c")[1], ramp(8, 9))


def test_data_exchange(path):
    write_exchange(path, ramp(9, 6, 7), ramp(2, 6, 7) + 1)
    image, pixels = load(path)
    assert (image.axes, image.scales, image.units["X"]) == ("ZYX", {"Y": 1.3, "X": 0.65}, "micrometer")
    np.testing.assert_array_equal(pixels, ramp(9, 6, 7))
    np.testing.assert_array_equal(frames_of(path, "darks"), ramp(2, 6, 7) + 1)
    image, pixels = load(path, axes="YZX")
    assert image.scales == {"Z": 1.3, "X": 0.65}
    np.testing.assert_array_equal(pixels, ramp(9, 6, 7).swapaxes(0, 1))


def test_nxtomo_with_its_pixels_in_another_file(path, tmp_path):
    array, keys = ramp(9, 6, 7), np.array([2, 2, 1, 0, 0, 1, 0, 3, 0])
    with h5py.File(tmp_path / "camera.h5", "w") as file:
        file["data"] = array
    with h5py.File(path, "w") as file:
        file["entry/definition"] = "NXtomo"
        detector = file.create_group("entry/instrument/detector")
        detector["data"], detector["image_key"] = h5py.ExternalLink("camera.h5", "data"), keys
        detector.create_dataset("x_pixel_size", data=6.5e-6).attrs["units"] = "m"
    image, pixels = load(path)
    assert (image.scales, image.units) == ({"X": 6.5e-6}, {"X": "meter"})
    assert {file.name for file in image.files} == {"scan.h5", "camera.h5"}
    np.testing.assert_array_equal(pixels, array[keys == 0])
    np.testing.assert_array_equal(frames_of(path, "darks"), array[:2])
    (tmp_path / "camera.h5").unlink()
    assert "camera.h5, which is missing" in refusal(path)


def test_a_virtual_dataset_is_not_filled_in(path, tmp_path):
    layout, array = h5py.VirtualLayout((2, 6, 7), "u2"), ramp(2, 6, 7)
    for n, plane in enumerate(array):
        with h5py.File(tmp_path / f"{n}.h5", "w") as file:
            file["data"] = plane
        layout[n] = h5py.VirtualSource(f"{n}.h5", "data", (6, 7))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("scan", layout)
    np.testing.assert_array_equal(load(path)[1], array)
    (tmp_path / "1.h5").unlink()
    assert "1.h5, which is missing" in refusal(path)


def test_frames_that_were_never_written(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("exchange/data", (20, 6, 7), "u2", chunks=(1, 3, 7))[:5] = ramp(5, 6, 7)
    assert "declares 20 planes and holds 5" in refusal(path)
    np.testing.assert_array_equal(load(path, partial=True)[1], ramp(5, 6, 7))


def test_imaris(tmp_path):
    array = ramp(3, 2, 3, 6, 7)

    def note(group, **attributes):
        group.attrs.update(
            {key: np.frombuffer(str(value).encode(), "S1") for key, value in attributes.items()}
        )

    with h5py.File(tmp_path / "a.ims", "w") as file:
        for t, c in np.ndindex(3, 2):
            group = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint {t}/Channel {c}")
            group.create_dataset("Data", data=np.pad(array[t, c], [(0, 1), (0, 2), (0, 1)]), chunks=(2, 4, 4))
            note(group, ImageSizeX=7, ImageSizeY=6, ImageSizeZ=3)
        info = file.create_group("DataSetInfo")
        extents = {"ExtMin0": 10, "ExtMax0": 13.5, "ExtMin1": 0, "ExtMax1": 3, "ExtMin2": -1, "ExtMax2": 5}
        note(info.create_group("Image"), Unit="um", **extents)
        note(info.create_group("Channel 1"), Name="GFP", Color="0.000 1.000 0.200", LSMEmissionWavelength=510)
        note(
            info.create_group("TimeInfo"),
            **{f"TimePoint{n + 1}": f"2024-01-01 10:0{n}:00.000" for n in range(3)},
        )
    image, pixels = load(tmp_path / "a.ims")
    assert (image.axes, image.scales) == ("TCZYX", {"T": 60, "Z": 2, "Y": 0.5, "X": 0.5})
    assert image.translation == {"Y": 0.25, "X": 10.25}
    assert image.channel_details == (Channel(), Channel("GFP", "00FF33", None, 510))
    np.testing.assert_array_equal(pixels, array)
