"""OME-Zarr, PNG and the formats of the `formats` extra."""

import struct

import imagecodecs
import numpy as np
import pytest
import zarr
from test_images import load, ramp, refusal, whole

from structnoise_infer.images import fingerprint, open_images


def write_ome_zarr(group, array):
    group.create_array("full", data=array, chunks=(1, 2, 4, 5))
    group.create_array("half", data=array[..., ::2, ::2])
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    datasets = [
        {"path": name, "coordinateTransformations": [{"type": "scale", "scale": [1, 0.5, size, size]}]}
        for name, size in (("full", 0.108), ("half", 0.216))
    ]
    ome = {
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": "a"}, {"label": "b"}]},
    }
    group.attrs.update({"ome": ome} if group.metadata.zarr_format == 3 else ome)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr(tmp_path, zarr_format):
    path, array = tmp_path / "a.ome.zarr", ramp(2, 3, 7, 9)
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    write_ome_zarr(group, array)
    image, pixels = load(path)
    assert (image.axes, image.channel_names) == ("CZYX", ("a", "b"))
    assert image.scales == {"Z": 0.5, "Y": 0.108, "X": 0.108}
    assert image.units == dict.fromkeys("ZYX", "micrometer")
    np.testing.assert_array_equal(pixels, array)

    before = fingerprint(image)
    group["full"][1, 2, 3, 4] = 9
    after = fingerprint(load(path)[0])
    assert before != after == fingerprint(load(path.rename(tmp_path / "moved.zarr"))[0])


def test_every_field_of_a_plate(tmp_path):
    plate = zarr.open_group(tmp_path / "plate.zarr", mode="w", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}]}
    well = plate.create_group("A/1", attributes={"well": {"images": [{"path": "0"}, {"path": "1"}]}})
    arrays = ramp(2, 2, 1, 4, 5)
    for number, array in enumerate(arrays):
        write_ome_zarr(well.create_group(str(number)), array)
    with open_images(tmp_path / "plate.zarr") as images:
        assert [image.name for image in images] == ["A/1/0", "A/1/1"]
        np.testing.assert_array_equal([whole(image) for image in images], arrays)
    del well["1"]
    assert "missing" in refusal(tmp_path / "plate.zarr")


def test_zarr_that_is_no_image(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    assert "no OME-Zarr image" in refusal(tmp_path / "a.zarr")
    write_ome_zarr(group, ramp(2, 1, 4, 5))
    group["full"].resize((2, 1, 10**6, 10**6))
    assert "past the limit" in refusal(tmp_path / "a.zarr")


@pytest.mark.parametrize("array", [ramp(7, 9) * 1000, ramp(7, 9, 3) * 300, ramp(7, 9, 4, dtype="uint8")])
def test_png(tmp_path, array):
    path, data = tmp_path / "a.png", imagecodecs.png_encode(array)
    path.write_bytes(data)
    image, pixels = load(path)
    assert (image.axes, image.dtype) == ("CYX"[-array.ndim :], array.dtype)
    np.testing.assert_array_equal(image.restore_order(pixels), array)
    path.write_bytes(data[:-20])
    assert "cut short" in refusal(path)
    path.write_bytes(data[:16] + struct.pack(">II", 100_000, 100_000) + data[24:])
    assert "past the limit" in refusal(path)


def test_mrc(tmp_path):
    mrcfile = pytest.importorskip("mrcfile")
    path, array = tmp_path / "a.mrc", ramp(5, 6, 7, dtype=">i2")
    mrcfile.write(path, array, voxel_size=(1, 2, 3))
    image, pixels = load(path)
    assert (image.scales, image.units["X"]) == ({"Z": 3, "Y": 2, "X": 1}, "angstrom")
    np.testing.assert_array_equal(pixels, array)
    with mrcfile.open(path, "r+") as file:
        file.header.mapc, file.header.mapr = 2, 1
    np.testing.assert_array_equal(load(path)[1], array.swapaxes(1, 2))
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("shape", [(6, 8), (5, 6, 8)])
def test_dicom_in_hounsfield_units(tmp_path, shape):
    pydicom = pytest.importorskip("pydicom")
    path, dataset = tmp_path / "a.dcm", pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.set_pixel_data(ramp(*shape), "MONOCHROME2", 12)
    dataset.PixelSpacing, dataset.RescaleSlope, dataset.RescaleIntercept = [0.5, 0.25], 2, -1024
    dataset.save_as(path, enforce_file_format=True)
    image, pixels = load(path)
    assert (image.scales, image.units["X"]) == ({"Y": 0.5, "X": 0.25}, "millimeter")
    assert image.saturation == 2 * 4095 - 1024
    np.testing.assert_array_equal(pixels, ramp(*shape) * 2.0 - 1024)
    path.write_bytes(path.read_bytes()[:-10])
    assert "cut short" in refusal(path)


def write_czi(path, planes):
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path), exist_ok=True) as file:
        for plane, options in planes:
            file.write(plane, **options)
        file.write_metadata(channel_names={0: "a", 1: "b"}, scale_x=1.08e-7, scale_y=1.08e-7, scale_z=5e-7)


def test_czi_scenes(tmp_path):
    path, array = tmp_path / "a.czi", ramp(2, 2, 3, 6, 7)
    planes = [(array[s, c, z], {"scene": s, "plane": {"C": c, "Z": z}}) for s, c, z in np.ndindex(2, 2, 3)]
    write_czi(path, planes)
    with open_images(path) as images:
        assert (images[1].axes, images[1].channel_names) == ("CZYX", ("a", "b"))
        assert images[1].scales == {"Z": 0.5, "Y": 0.108, "X": 0.108}
        np.testing.assert_array_equal([whole(image) for image in images], array)
    path.write_bytes(path.read_bytes()[:3000])
    assert "cut short" in refusal(path)
    write_czi(tmp_path / "b.czi", planes[:-1])
    assert "declares 6 planes and holds 5" in refusal(tmp_path / "b.czi")


def test_czi_tiles(tmp_path):
    bgr = ramp(2, 6, 7, 3, dtype="uint8")
    write_czi(tmp_path / "a.czi", [(bgr[0], {}), (bgr[1], {"location": (7, 0)})])
    with open_images(tmp_path / "a.czi") as images:
        np.testing.assert_array_equal([whole(image) for image in images], np.moveaxis(bgr[..., ::-1], 3, 1))
    write_czi(tmp_path / "b.czi", [(bgr[0], {}), (bgr[1], {"location": (5, 0)})])
    assert "overlapping tiles" in refusal(tmp_path / "b.czi")


def test_lif_xz_time_series(tmp_path):
    pytest.importorskip("liffile")
    path, array = tmp_path / "a.lif", ramp(2, 6, 7)
    dimensions = "".join(
        f'<DimensionDescription DimID="{kind}" NumberOfElements="{count}" Origin="0" Length="{length}" '
        f'Unit="" BytesInc="{stride}" BitInc="0"/>'
        for kind, count, length, stride in ((1, 7, 6e-7, 2), (3, 6, 1e-6, 14), (4, 2, 3, 84))
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="file"><Children><Element Name="scan"><Data>'
        '<Image><ImageDescription><Channels><ChannelDescription DataType="0" ChannelTag="0" Resolution="12" '
        'NameOfMeasuredQuantity="" Min="0" Max="4095" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="0" '
        f'BitInc="0"/></Channels><Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>'
        '<Memory Size="168" MemoryBlockID="M"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    data = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    data += struct.pack("<IIBQBI", 0x70, 16, 0x2A, 168, 0x2A, 1) + b"M\0" + array.tobytes()
    path.write_bytes(data)
    image, pixels = load(path)
    assert (image.name, image.axes, image.saturation) == ("scan (rows are Z)", "TYX", 4095)
    assert image.scales == {"T": 3, "Y": 0.2, "X": 0.1}
    np.testing.assert_array_equal(pixels, array)
    path.write_bytes(data[:-1])
    assert "cut short" in refusal(path)
