"""The TIFFs of ScanImage, Prairie View, Micro-Manager and SEMs, and acquisitions that were stopped."""

import struct

import numpy as np
import pytest
import tifffile
from hypothesis import example, given
from hypothesis import strategies as st
from test_images import load, ramp, refusal, whole
from test_images_tiff import ome_image, ome_xml

from structnoise_infer.errors import InputError
from structnoise_infer.images import open_images


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.tif"


def write_scanimage(path, pages, settings, channels=1, first=1, period=0.25):
    header = "\n".join(f"SI.{name} = {value}" for name, value in settings.items())
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for n, page in enumerate(pages):
            frame = first + n // channels
            description = f"frameNumbers = {frame}\nframeTimestamps_sec = {period * frame:.6f}\n"
            tiff.write(page, software=header, description=description, metadata=None)


TWO_CHANNELS = {"hChannels.channelSave": "[1;3]", "hChannels.channelName": "{'a' 'b' 'c'}"}


@pytest.mark.parametrize(("first", "frames"), [(1, 6), (7, 6), (19, 2)])
def test_scanimage_part_of_a_split_recording(path, first, frames):
    array = ramp(frames, 2, 6, 7, dtype="i2")
    settings = {"hStackManager.framesPerSlice": 20, "hScan2D.logFramesPerFile": 6, **TWO_CHANNELS}
    write_scanimage(path, array.reshape(-1, 6, 7), settings, 2, first)
    image, pixels = load(path)
    assert (image.axes, image.scales, image.channel_names) == ("TCYX", {"T": 0.25}, ("a", "c"))
    np.testing.assert_array_equal(pixels, array)


def test_scanimage_averaged_slices(path):
    settings = {"hStackManager.framesPerSlice": 4, "hScan2D.logAverageFactor": 4, "hChannels.channelSave": 1}
    settings |= {"hStackManager.numSlices": 12, "hStackManager.stackZStepSize": -2}
    write_scanimage(path, ramp(12, 6, 7), settings)
    image, pixels = load(path)
    assert (image.axes, image.scales) == ("ZYX", {"Z": 2})
    np.testing.assert_array_equal(pixels, ramp(12, 6, 7))
    write_scanimage(path, ramp(5, 6, 7), settings)
    assert "declares 12 planes and holds 5" in refusal(path)
    write_scanimage(
        path, ramp(12, 6, 7), settings | {"hScan2D.logAverageFactor": 1, "hStackManager.numSlices": 3}
    )
    np.testing.assert_array_equal(load(path)[1], ramp(3, 4, 6, 7).swapaxes(0, 1))


@pytest.mark.parametrize(("first", "axes", "step"), [(1, "TZYX", 1), (14, "TYX", 0.25)])
def test_scanimage_fast_volumes(path, first, axes, step):
    settings = {"hFastZ.enable": "true", "hStackManager.numSlices": 3, "hStackManager.framesPerSlice": 1}
    settings |= {"hFastZ.numDiscardFlybackFrames": 1, "hFastZ.discardFlybackFrames": "true"}
    write_scanimage(path, ramp(12, 6, 7), settings | {"hScan2D.logFramesPerFile": 13}, first=first)
    image, pixels = load(path)
    assert (image.axes, image.scales) == (axes, {"T": step})
    np.testing.assert_array_equal(pixels.reshape(12, 6, 7), ramp(12, 6, 7))


@pytest.mark.parametrize("variant", ["closed", "open", "overlong"])
def test_scanimage_3_whose_last_page_ends_the_file(path, variant, monkeypatch):
    array = ramp(4, 2, 6, 8)
    header = "state.acq.numberOfChannelsSave=2\rstate.acq.numberOfFrames=4\rstate.acq.frameRate=8\r"
    with tifffile.TiffWriter(path) as tiff:
        for page in array.reshape(-1, 6, 8):
            tiff.write(page, description=header, metadata=None)
    with tifffile.TiffFile(path, is_scanimage=False) as tiff:
        last = tiff.pages[-1]
        assert last.dataoffsets[0] + last.nbytes == path.stat().st_size
        pointer = last.offset + 2 + 12 * len(last.tags)
    if variant == "open":
        data = path.read_bytes()
        path.write_bytes(data[:pointer] + struct.pack("<I", len(data)) + data[pointer + 4 :])
    if variant == "overlong":
        monkeypatch.setattr("structnoise_infer.images.readers.scanimage._CLASSIC_BYTES", 100)
    image, pixels = load(path)
    assert (image.axes, image.scales) == ("TCYX", {"T": 0.125})
    np.testing.assert_array_equal(pixels, array)


def test_a_renamed_micro_manager_file_reads_its_own_pixels(path, tmp_path):
    data = (
        '<TiffData FirstZ="{0}" IFD="{0}"><UUID FileName="run_MMStack.ome.tif">urn:uuid:7</UUID></TiffData>'
    )
    xml = ome_xml(ome_image(3, "".join(map(data.format, range(3))))).replace(' UUID="urn:uuid:0"', "")
    options = {"description": xml, "metadata": None, "ome": False, "photometric": "minisblack"}
    tifffile.imwrite(path, ramp(3, 6, 7), **options)
    np.testing.assert_array_equal(load(path)[1], ramp(3, 6, 7))
    tifffile.imwrite(tmp_path / "run_MMStack.ome.tif", ramp(3, 6, 7) + 1, **options)
    np.testing.assert_array_equal(load(path)[1], ramp(3, 6, 7))


@pytest.mark.parametrize(("times", "scales"), [((3, 3.51, 4, 4.5), {"T": 0.5}), ((3, 3.5, 9, 9.5), {})])
def test_time_steps_from_the_times_of_frames(tmp_path, times, scales):
    options = {"ome": True, "photometric": "minisblack"}
    path = tmp_path / "run-001_Cycle00001_Ch1_000001.ome.tif"
    tifffile.imwrite(path, ramp(4, 6, 7), metadata={"axes": "TYX", "Plane": {"DeltaT": times}}, **options)
    assert load(path)[0].scales == scales
    tifffile.imwrite(path, ramp(4, 6, 7), metadata={"axes": "TYX"}, **options)
    assert load(path)[0].scales == {}
    frames = "".join(f'<Frame absoluteTime="{time}"/>' for time in times)
    (tmp_path / "run-001.xml").write_text(f"<PVScan><Sequence>{frames}</Sequence></PVScan>")
    assert load(path)[0].scales == scales


@pytest.mark.parametrize(
    ("tag", "text", "size"),
    [
        (34682, "[Scan]\r\nPixelWidth=3.3724e-006\r\nPixelHeight=3.3724e-006\r\n", 3.3724),
        (34682, "[User]\r\nName=x\r\n", None),
        (34118, "0\r\n0\r\n0\r\n2.614514e-006\r\nAP_PIXEL_SIZE\r\nPixel Size = 2.615 um\r\n", 1.307257),
        (34118, "AP_PIXEL_SIZE\r\nPixel Size = 50 nm\r\n", 0.025),
    ],
)
def test_an_sem_has_its_makers_pixel_size(path, tag, text, size):
    table = np.tile(np.arange(256, dtype="u2") * 257, (3, 1))
    table[0, 3:5] = 65535 if tag == 34118 else table[0, 3:5]
    array, tags = ramp(4, 2048, dtype="u1"), [(tag, "s", 0, text, True)]
    tifffile.imwrite(path, array, colormap=table, resolution=(1000, 1000), metadata=None, extratags=tags)
    image, pixels = load(path)
    assert image.scales == (dict.fromkeys("YX", size) if size else {})
    np.testing.assert_array_equal(pixels, array)


@pytest.mark.parametrize(
    "description",
    [ome_xml(ome_image(20)), "ImageJ=1.53\nimages=20\nslices=20\n", '{"shape": [20, 6, 7]}'],
    ids=["OME", "ImageJ", "tifffile"],
)
def test_an_acquisition_that_was_stopped(path, description):
    tifffile.imwrite(path, ramp(5, 6, 7), description=description, metadata=None)
    assert refusal(path).endswith("--partial takes the first 5 planes")
    image, pixels = load(path, partial=True)
    assert (image.axes, image.declared_planes) == ("ZYX", 20)
    np.testing.assert_array_equal(pixels, ramp(5, 6, 7))


@pytest.mark.parametrize(("held", "shape"), [(13, (2, 3, 2)), (5, (1, 2, 2)), (1, (1, 1, 1))])
def test_partial_takes_only_whole_volumes_slices_or_channels(path, held, shape):
    description = "ImageJ=1.53\nimages=24\nchannels=2\nslices=3\nframes=4\n"
    with tifffile.TiffWriter(path) as tiff:
        for n, page in enumerate(ramp(held, 6, 7)):
            tiff.write(page, description=None if n else description, metadata=None)
    expected = ramp(4, 3, 2, 6, 7)[tuple(map(slice, shape))]
    np.testing.assert_array_equal(load(path, partial=True)[1], expected.swapaxes(1, 2))


def test_partial_takes_a_set_whose_last_file_is_missing(tmp_path):
    data = '<TiffData FirstZ="{0}" IFD="0"><UUID FileName="z{0}.ome.tif">urn:uuid:{0}</UUID></TiffData>'
    body = ome_image(3, "".join(map(data.format, range(3))))
    for z, plane in enumerate(ramp(2, 6, 7)):
        xml = ome_xml(body, f"urn:uuid:{z}")
        tifffile.imwrite(tmp_path / f"z{z}.ome.tif", plane, description=xml, metadata=None, ome=False)
    np.testing.assert_array_equal(load(tmp_path / "z0.ome.tif", partial=True)[1], ramp(2, 6, 7))


@given(
    share=st.floats(0.3, 0.99),
    options=st.sampled_from([{}, {"imagej": True}, {"compression": "zlib"}, {"metadata": None}]),
)
@example(share=0.9375, options={})
def test_partial_never_gives_a_wrong_plane(tmp_path_factory, share, options):
    path, array = tmp_path_factory.getbasetemp() / "cut.tif", ramp(8, 30, 31)
    tifffile.imwrite(path, array, **options)
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    try:
        with open_images(path) as (image,):
            promised = 8
    except InputError as error:
        promised = int(str(error).rpartition("--partial takes the first ")[2].split()[0])
    with open_images(path, partial=True) as (image,):
        np.testing.assert_array_equal(whole(image).reshape(-1, 30, 31), array[:promised])
