"""TIFF dialects, and TIFF files that are not whole."""

import numpy as np
import pytest
import tifffile
from test_images import load, ramp, refusal, whole

from structnoise_infer.errors import InputError
from structnoise_infer.images import find_images, fingerprint, open_images

MICROMETERS = dict.fromkeys("ZYX", "micrometer")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.tif"


def set_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages.first.tags[name].overwrite(value)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">u2", ">i2", "u4", "i8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_types_and_byte_orders(path, dtype, compression):
    array = ramp(2, 7, 9, dtype=dtype)
    tifffile.imwrite(path, array, compression=compression)
    image, pixels = load(path)
    assert image.dtype == np.dtype(dtype).newbyteorder("=")
    assert (image.saturation is None) == ("f" in dtype)
    np.testing.assert_array_equal(pixels, array)


@pytest.mark.filterwarnings("ignore:.*stored as RGB.*:DeprecationWarning")
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 10, 11), "ZYX"), ((1, 32, 32), "ZYX"), ((2, 4, 10, 11), "TZYX"), ((1, 4097), "YX")],
)
def test_unlabelled_stacks(path, shape, axes):
    tifffile.imwrite(path, ramp(*shape))
    image, pixels = load(path)
    assert (image.axes, image.scales, image.saturation) == (axes, {}, 65535)
    np.testing.assert_array_equal(pixels, ramp(*shape))


def test_ome_metadata(path):
    array = ramp(2, 5, 3, 8, 9)
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["a", "b", "c"]}, "SignificantBits": 12}
    metadata |= {"PhysicalSizeX": 0.108, "PhysicalSizeY": 0.108, "PhysicalSizeZ": 0.5}
    metadata |= {"TimeIncrement": 20, "TimeIncrementUnit": "ms"}
    tifffile.imwrite(path, array, ome=True, photometric="minisblack", metadata=metadata)
    image, pixels = load(path)
    assert (image.axes, image.channel_names, image.saturation) == ("TCZYX", ("a", "b", "c"), 4095)
    assert image.scales == {"T": 20, "Z": 0.5, "Y": 0.108, "X": 0.108}
    assert image.units == {"T": "millisecond", **MICROMETERS}
    np.testing.assert_array_equal(pixels, array.swapaxes(1, 2))


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"compression": "zlib"}])
def test_imagej_hyperstack(path, options):
    """`truncate` writes one page for all planes, as ImageJ does past 4 GB."""
    array = ramp(2, 5, 2, 8, 9)
    metadata = {
        "axes": "TZCYX",
        "unit": "\\u00B5m",
        "spacing": 0.5,
        "finterval": 2,
        "Labels": ["a", "b"] * 10,
    }
    tifffile.imwrite(path, array, imagej=True, byteorder=">", resolution=(4, 8), metadata=metadata, **options)
    image, pixels = load(path)
    assert image.scales == {"T": 2, "Z": 0.5, "Y": 0.125, "X": 0.25}
    assert (image.units, image.channel_names) == ({"T": "second", **MICROMETERS}, ("a", "b"))
    np.testing.assert_array_equal(pixels, array.swapaxes(1, 2))


def test_imagej_signed_values(path):
    tifffile.imwrite(path, ramp(5, 6) + 32760, imagej=True, metadata={"cf": 0, "c0": -32768.0, "c1": 1.0})
    image, pixels = load(path)
    assert (pixels[0, 0], image.saturation) == (-8, 32767)


def test_a_stray_lsm_tag_is_ignored(path):
    tifffile.imwrite(path, ramp(5, 6), metadata=None, extratags=[(34412, "B", 600, bytes(600), True)])
    np.testing.assert_array_equal(load(path)[1], ramp(5, 6))


def test_a_new_axis_letter_keeps_only_steps_that_still_apply(path):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 3}
    tifffile.imwrite(path, ramp(5, 6, 7), imagej=True, resolution=(2, 2), metadata=metadata)
    assert load(path, axes="tyx")[0].scales == {"Y": 0.5, "X": 0.5}


@pytest.mark.parametrize(
    ("resolution", "unit", "scales"),
    [
        (72, "inch", {}),
        (64, "inch", {}),
        (110, "inch", {}),
        (1, "inch", {}),
        (5, "none", {}),
        (20_000, "centimeter", {"Y": 0.5, "X": 0.5}),
    ],
)
def test_resolution_tags(path, resolution, unit, scales):
    tifffile.imwrite(path, ramp(5, 6), resolution=(resolution, resolution), resolutionunit=unit)
    assert load(path)[0].scales == scales


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"compression": "lzw"}])
def test_appended_pages_are_one_stack(path, options):
    for plane in ramp(9, 6, 7):
        tifffile.imwrite(path, plane, append=True, **options)
    image, pixels = load(path)
    assert image.axes == "ZYX"
    np.testing.assert_array_equal(pixels, ramp(9, 6, 7))


@pytest.mark.parametrize("ome", [False, True])
def test_every_series_but_no_pyramid_level(path, ome):
    arrays = [ramp(32, 32), ramp(16, 16), ramp(5, 6, 7, dtype="float32")]
    with tifffile.TiffWriter(path, ome=ome) as writer:
        writer.write(arrays[0], subifds=1)
        writer.write(arrays[0][::2, ::2], subfiletype=1)
        writer.write(arrays[1])
        writer.write(arrays[2])
    with open_images(path) as images:
        assert [image.series for image in images] == [0, 1, 2]
        for image, array in zip(images, arrays, strict=True):
            np.testing.assert_array_equal(whole(image), array)


def test_positions_become_series(path):
    array = ramp(2, 5, 6, 7)
    tifffile.imwrite(path, array, metadata={"axes": "RZYX"})
    with open_images(path) as images:
        assert [(image.name, image.axes) for image in images] == [("R0", "ZYX"), ("R1", "ZYX")]
        np.testing.assert_array_equal([whole(image) for image in images], array)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "tile": (16, 16)}])
def test_channels_of_colour_images_are_all_kept(path, options):
    array = ramp(2, 20, 21, 3)
    tifffile.imwrite(path, array, photometric="rgb", ome=True, metadata={"axes": "CYXS"}, **options)
    image, pixels = load(path)
    np.testing.assert_array_equal(pixels, array.transpose(0, 3, 1, 2).reshape(6, 20, 21))
    np.testing.assert_array_equal(image.restore_order(pixels), array)


def test_a_palette_is_applied_unless_it_is_a_ramp(path):
    indices = ramp(6, 7, dtype="uint8")
    colours = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    tifffile.imwrite(path, indices, colormap=colours * 257)
    np.testing.assert_array_equal(load(path)[1], colours[:, indices])
    tifffile.imwrite(path, indices, colormap=np.sort(colours) * 257)
    np.testing.assert_array_equal(load(path)[1], indices)
    tifffile.imwrite(path, indices, colormap=colours[[0, 0, 0]] * 257)
    np.testing.assert_array_equal(load(path)[1], colours[0, indices])


def ome_xml(body, uuid="urn:uuid:0"):
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{schema}" UUID="{uuid}">{body}</OME>'


def ome_image(planes, data="<TiffData/>"):
    sizes = f'SizeX="7" SizeY="6" SizeZ="{planes}" SizeC="1" SizeT="1"'
    return f'<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint16" {sizes}>{data}</Pixels></Image>'


@pytest.mark.parametrize("holder", [None, "z0.ome.tif", "set.companion.ome"])
def test_multi_file_ome(tmp_path, holder):
    array = ramp(3, 6, 7)
    paths = [tmp_path / f"z{z}.ome.tif" for z in range(3)]
    data = '<TiffData FirstZ="{0}" IFD="0"><UUID FileName="z{0}.ome.tif">urn:uuid:{0}</UUID></TiffData>'
    full = ome_image(3, "".join(data.format(z) for z in range(3)))
    (tmp_path / "set.companion.ome").write_text(ome_xml(full, "urn:uuid:set"))
    for z, path in enumerate(paths):
        body = full if holder in (None, path.name) else f'<BinaryOnly MetadataFile="{holder}"/>'
        tifffile.imwrite(path, array[z], description=ome_xml(body, f"urn:uuid:{z}"), metadata=None, ome=False)

    assert find_images([tmp_path]) == paths[:1]
    images, pixels = zip(*map(load, paths), strict=True)
    np.testing.assert_array_equal(pixels, [array] * 3)
    assert set(paths) <= set(images[0].files)
    assert len(set(map(fingerprint, images))) == 1
    paths[2].unlink()
    assert "z2.ome.tif is missing" in refusal(paths[1])


@pytest.mark.parametrize(
    ("description", "reason"),
    [
        (ome_xml(ome_image(20)), "declares 20 planes and holds 12"),
        (ome_xml(ome_image(20, '<TiffData IFD="0" PlaneCount="20"/>')), "declares 20 planes and holds 12"),
        (ome_xml(ome_image(5)), "holds 12 pages, but its metadata describes only 5"),
        (ome_xml(ome_image(12) + ome_image(3, "")), "declares 2 images"),
        (ome_xml(ome_image(2_000_000_000)), "past the limit"),
        ("ImageJ=1.53\nimages=20\nslices=20\n", "declares 20 planes and holds 12"),
        ("ImageJ=1.53\nimages=2000\nslices=2000\n", "declares 2,000 planes and holds 12"),
        ("ImageJ=1.53\nimages=5\nslices=5\n", "describes only 5"),
        ('{"shape": [20, 6, 7]}', "declares 20 planes and holds 12"),
    ],
    ids=range(9),
)
def test_metadata_and_pages_disagree(path, description, reason):
    tifffile.imwrite(path, ramp(12, 6, 7), description=description, metadata=None)
    assert reason in refusal(path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"compression": "zlib", "metadata": None},
        {"ome": True},
        {"imagej": True},
        {"imagej": True, "truncate": True},
    ],
)
def test_a_file_cut_anywhere_is_refused_or_still_right(path, options, caplog, capfd):
    array = ramp(5, 10, 11)
    tifffile.imwrite(path, array, **options)
    data, axes = path.read_bytes(), load(path)[0].axes
    for length in range(3, len(data), 41):
        path.write_bytes(data[:length])
        opened = False
        try:
            with open_images(path) as (image,):
                opened = True
                assert image.axes == axes
                np.testing.assert_array_equal(whole(image), array)
        except InputError as error:
            assert not opened
            assert "cut short" in str(error)
    assert not caplog.records
    assert capfd.readouterr() == ("", "")


def test_a_stack_that_its_writer_has_not_closed(path):
    with path.open("wb", buffering=0) as file, tifffile.TiffWriter(file) as writer:
        for plane in ramp(5, 10, 11):
            writer.write(plane, contiguous=True)
        assert "never finished" in refusal(path)
    np.testing.assert_array_equal(load(path)[1], ramp(5, 10, 11))


def test_unwritten_tiles_are_not_filled_in(path):
    tifffile.imwrite(path, iter([ramp(16, 16), None]), shape=(16, 32), dtype="uint16", tile=(16, 16))
    assert "not fully written" in refusal(path)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("side", [60_000, 2_000_000_000])
def test_an_absurd_size(path, compression, side):
    tifffile.imwrite(path, ramp(6, 7), compression=compression, metadata=None)
    set_tags(path, ImageWidth=side, ImageLength=side, RowsPerStrip=side)
    assert "claims" in refusal(path)


def test_complex_pixels(path):
    tifffile.imwrite(path, ramp(6, 7, dtype="complex64"))
    assert "complex" in refusal(path)


def test_a_damaged_strip_fails_when_read(path):
    tifffile.imwrite(path, ramp(60, 70), compression="zlib")
    path.write_bytes(path.read_bytes()[:-500] + bytes(500))
    with open_images(path) as (image,), pytest.raises(InputError, match=r"scan\.tif: cannot be decoded"):
        image.read(())
