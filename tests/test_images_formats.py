"""OME-Zarr, pictures, NumPy files, MRC, LIF, NIfTI and ND2."""

import struct
from unittest.mock import MagicMock, Mock

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import zarr
from test_images import load, ramp, refusal, whole

from structnoise_infer.images import fingerprint, open_images
from structnoise_infer.images.metadata import Channel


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
    # Not by resizing, for which zarr 3.1.0 lists every chunk.
    group.create_array("full", shape=(2, 1, 10**6, 10**6), dtype="u2", overwrite=True)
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
    assert image.channel_details[0].colour == "FFFFFF"
    path.write_bytes(data[:-1])
    assert "cut short" in refusal(path)
    np.testing.assert_array_equal(load(path, partial=True)[1], array[:1])


@pytest.mark.parametrize("patch", [{212: bytes(4)}, {212: b"\x44   "}, {208: bytes(8)}])
@pytest.mark.parametrize("order", "<>")
def test_mrc_with_a_careless_header(tmp_path, patch, order):
    mrcfile = pytest.importorskip("mrcfile")
    path, array = tmp_path / "a.mrc", ramp(5, 6, 7, dtype=f"{order}f4")
    mrcfile.write(path, array, voxel_size=2)
    with path.open("r+b") as file:
        for offset, data in patch.items():
            file.seek(offset)
            file.write(data)
    image, pixels = load(path)
    assert image.scales == dict.fromkeys("ZYX", 2)
    np.testing.assert_array_equal(pixels, array)


@pytest.mark.parametrize("suffix", ["jpg", "bmp"])
@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 3)])
def test_jpeg_and_bmp(tmp_path, suffix, shape):
    path, array = tmp_path / f"a.{suffix}", (np.indices(shape).T @ [2, 1, 30][: len(shape)]).T.astype("u1")
    PIL.Image.fromarray(array).save(path, dpi=(1200, 1200), quality=100, subsampling=0)
    image, pixels = load(path)
    assert (image.axes, image.scales) == ("CYX"[-len(shape) :], {})
    np.testing.assert_allclose(image.restore_order(pixels), array, atol=4 * (suffix == "jpg"))
    path.write_bytes(path.read_bytes()[:-200])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_a_grey_palette_gives_one_channel(tmp_path, suffix):
    greys, indices = np.random.default_rng(0).permutation(256).astype("u1"), ramp(9, 11, dtype="u1")
    picture = PIL.Image.fromarray(indices)
    picture.putpalette(greys.repeat(3).tobytes())
    picture.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(load(tmp_path / f"a.{suffix}")[1], greys[indices])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_numpy_files(tmp_path, save, order):
    array = np.asarray(ramp(5, 6, 7, dtype=">f8"), order=order)
    save(tmp_path / "a", array)
    (path,) = tmp_path.iterdir()
    image, pixels = load(path)
    assert image.axes == "ZYX"
    np.testing.assert_array_equal(pixels, array)
    path.write_bytes(path.read_bytes()[:-30])
    assert "cut short" in refusal(path)


def test_one_array_of_several_in_an_npz(tmp_path):
    np.savez(tmp_path / "a.npz", scan=ramp(6, 7), mask=ramp(6, 7) > 3, angles=ramp(9))
    assert refusal(tmp_path / "a.npz") == "holds 2 arrays; name one with --dataset: scan (6, 7), mask (6, 7)"
    assert "no array 'other'" in refusal(tmp_path / "a.npz", dataset="other")
    np.testing.assert_array_equal(load(tmp_path / "a.npz", dataset="scan")[1], ramp(6, 7))
    np.save(tmp_path / "b.npy", np.full((3, 3), None))
    assert "not real numbers" in refusal(tmp_path / "b.npy")


@pytest.mark.parametrize("suffix", ["nii", "nii.gz"])
def test_nifti(tmp_path, suffix):
    nibabel = pytest.importorskip("nibabel")
    path, xyzt = tmp_path / f"a.{suffix}", ramp(7, 6, 5, 2, dtype="int16")
    affine = np.array([[-0.7, 0, 0, 90], [0, 0.8, 0, -126], [0, 0, 3, -72], [0, 0, 0, 1]])

    def save(affine):
        volume = nibabel.Nifti1Image(xyzt, affine)
        volume.header.set_xyzt_units("mm", "sec")
        volume.header.set_zooms((0.7, 0.8, 3, 2.5))
        volume.header.set_slope_inter(2, -5)
        volume.to_filename(path)

    save(affine)
    image, pixels = load(path)
    assert (image.axes, image.scales) == ("TZYX", {"T": 2.5, "Z": 3, "Y": 0.8, "X": -0.7})
    assert (image.translation, image.units["X"]) == ({"Z": -72, "Y": -126, "X": 90}, "millimeter")
    np.testing.assert_array_equal(pixels, xyzt.T * 2.0 - 5)
    save(affine[[1, 0, 2, 3]])
    image = load(path)[0]
    assert (image.scales["X"], image.translation) == (0.7, {})
    path.write_bytes(path.read_bytes()[:-30])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize(("pause", "scales"), [(0, {"T": 0.5}), (60_000, {})])
def test_nd2_time_phases_and_channels(tmp_path, monkeypatch, pause, scales):
    """No library writes ND2, so this stands in for nd2's file object."""
    structures = pytest.importorskip("nd2.structures")
    phases = [structures.Period(0, 500, 0, structures.PeriodDiff(), count) for count in (2, 4)]
    file = MagicMock(is_legacy=False, sizes={"T": 6, "Z": 2, "Y": 5, "X": 7}, shape=(6, 2, 5, 7))
    file.__enter__ = lambda self: self
    file.__exit__ = lambda *_: None
    file.dtype, file.attributes.bitsPerComponentSignificant = np.dtype("u2"), 12
    file._rdr._frame_offsets = dict.fromkeys(range(12), 0)
    file.experiment = [structures.NETimeLoop(6, 0, structures.NETimeLoopParams(phases))]
    file.read_frame = ramp(12, 5, 7).__getitem__
    file.frame_metadata = lambda n: Mock(
        channels=[Mock(time=Mock(relativeTimeMs=900 + 500 * (n // 2) + 30 * (n % 2) + pause * (n >= 4)))]
    )
    stated = structures.ChannelMeta("GFP", 0, structures.Color(7, 255, 0), 512.0, 488.0)
    file.metadata.channels = [
        Mock(channel=stated, volume=Mock(axesCalibration=[1] * 3, axesCalibrated=[0] * 3))
    ]
    monkeypatch.setattr("structnoise_infer.images.readers.nikon.ND2File", lambda _: file)
    (tmp_path / "a.nd2").write_bytes(bytes(100))
    image = load(tmp_path / "a.nd2")[0]
    assert (image.scales, image.channel_details) == (scales, (Channel("GFP", "07FF00", 488, 512),))

    file._rdr._frame_offsets = dict.fromkeys(range(7), 0)
    assert "declares 12 planes and holds 7" in refusal(tmp_path / "a.nd2")
    np.testing.assert_array_equal(load(tmp_path / "a.nd2", partial=True)[1], ramp(3, 2, 5, 7))
