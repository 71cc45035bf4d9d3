"""DICOM files and series."""

import imagecodecs
import numpy as np
import pytest
from test_images import load, ramp, refusal, whole

from structnoise_infer.images import Request, open_images

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid


def ct(pixels, bits=12, shade="MONOCHROME2", **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.set_pixel_data(pixels, shade, bits)
    dataset.update(attributes)
    return dataset


def save(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, planes, depths, series="1.2.3", **each):
    """Files with no suffix, whose names are in another order than their depths."""
    folder.mkdir(exist_ok=True)
    paths = []
    for n, (plane, depth) in enumerate(zip(planes, depths, strict=True)):
        dataset = ct(plane, SeriesInstanceUID=series, InstanceNumber=n + 1, PixelSpacing=[0.5, 0.25])
        dataset.ImageOrientationPatient, dataset.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [-3, -4, depth]
        dataset.update({"SliceThickness": 5} | {name: values[n] for name, values in each.items()})
        paths.append(save(dataset, folder / f"S{series[-1]}IM{7 * n % 11}"))
    return tuple(sorted(paths))


@pytest.mark.parametrize("shape", [(6, 8), (5, 6, 8)])
def test_hounsfield_units(tmp_path, shape):
    dataset = ct(ramp(*shape), PixelSpacing=[0.5, 0.25], RescaleSlope=2, RescaleIntercept=-1024)
    path = save(dataset, tmp_path / "a.dcm")
    image, pixels = load(path)
    assert (image.scales, image.units["X"]) == ({"Y": 0.5, "X": 0.25}, "millimeter")
    assert (image.saturation, image.padding) == (2 * 4095 - 1024, None)
    np.testing.assert_array_equal(pixels, ramp(*shape) * 2.0 - 1024)
    path.write_bytes(path.read_bytes()[:-10])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize(("vr", "stated"), [("SS", -2000), ("US", 2**16 - 2000)])
def test_padding_and_saturation_of_signed_pixels(tmp_path, vr, stated):
    dataset = ct(np.array([[-2000, 5], [2047, 9]], "i2"), RescaleSlope=1, RescaleIntercept=-1024)
    dataset.add_new("PixelPaddingValue", vr, stated)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image, pixels = load(save(dataset, tmp_path / "a.dcm"))
    assert (image.padding, image.saturation) == ((pixels[0, 0],) * 2, pixels[1, 0]) == ((-3024, -3024), 1023)


ENCODERS = {
    uid.DeflatedExplicitVRLittleEndian: None,
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
}


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("frames", [1, 3])
def test_compressed_signed_pixels(tmp_path, syntax, frames):
    array = (ramp(frames, 16, 18, dtype="i2") * 9 - 1000).squeeze()
    dataset = ct(array, 16)
    dataset.file_meta.TransferSyntaxUID = syntax
    if encode := ENCODERS[syntax]:
        dataset.PixelData = pydicom.encaps.encapsulate(
            list(map(encode, array.view("u2").reshape(-1, 16, 18)))
        )
        dataset["PixelData"].VR = "OB"
    path = save(dataset, tmp_path / "a.dcm")
    np.testing.assert_array_equal(load(path)[1], array)
    path.write_bytes(path.read_bytes()[:-30])
    assert "cut short" in refusal(path)


def test_monochrome1_keeps_its_values_and_is_shown_inverted(tmp_path):
    image, pixels = load(save(ct(ramp(6, 8), shade="MONOCHROME1"), tmp_path / "a.dcm"))
    assert image.channel_details[0].inverted
    np.testing.assert_array_equal(pixels, ramp(6, 8))


@pytest.mark.parametrize(("depths", "scales"), [((-159, -149, -139), {"Z": 10}), ((0, 10, 30), {})])
def test_the_step_of_an_enhanced_file_comes_from_its_positions(tmp_path, depths, scales):
    def group(sequence, **attributes):
        item, holder = pydicom.Dataset(), pydicom.Dataset()
        item.update(attributes)
        setattr(holder, sequence, [item])
        return holder

    dataset = ct(ramp(3, 6, 8), SliceThickness=4)
    dataset.SharedFunctionalGroupsSequence = [
        group("PlaneOrientationSequence", ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        group("PlanePositionSequence", ImagePositionPatient=[0, 0, depth]) for depth in depths
    ]
    assert load(save(dataset, tmp_path / "a.dcm"))[0].scales == scales


def test_a_series_is_ordered_by_position(tmp_path):
    array = ramp(5, 6, 8)
    slices = write_series(tmp_path, array[::-1], [20, 17.5, 15, 12.5, 10])
    with open_images(Request(tmp_path, slices=slices)) as (image,):
        assert (image.axes, image.scales) == ("ZYX", {"Z": 2.5, "Y": 0.5, "X": 0.25})
        assert (image.translation, image.saturation) == ({"Z": 10, "Y": -4, "X": -3}, 4095)
        np.testing.assert_array_equal(whole(image), array)


def test_a_series_with_a_gap_has_no_step(tmp_path):
    with open_images(Request(tmp_path, slices=write_series(tmp_path, ramp(4, 6, 8), [0, 1, 3, 4]))) as (
        image,
    ):
        assert "Z" not in image.scales


def test_repeated_positions_are_time_points_and_each_slice_has_its_own_rescale(tmp_path):
    array, slopes = ramp(6, 6, 8), [1, 0.5, 2, 4, 0.25, 3]
    slices = write_series(tmp_path, array, [0, 2, 4] * 2, RescaleSlope=slopes, RescaleIntercept=[0] * 6)
    with open_images(Request(tmp_path, slices=slices)) as (image,):
        assert (image.axes, image.scales["Z"]) == ("TZYX", 2)
        np.testing.assert_array_equal(whole(image), (array.T * slopes).T.reshape(2, 3, 6, 8))
