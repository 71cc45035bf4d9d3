"""CZI files of ramps, which Zeiss's pylibCZIrw wrote. Stored, as it has no build for Python 3.14."""

import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from test_images import load, ramp, refusal, whole

from structnoise_infer.images import open_images
from structnoise_infer.images.metadata import Channel


@pytest.fixture
def stored(tmp_path):
    def extract(name):
        with tarfile.open(Path(__file__).parent / "fixtures/czi.tar.xz") as archive:
            archive.extract(f"{name}.czi", tmp_path)
        return tmp_path / f"{name}.czi"

    return extract


def append_segment(path, kind, body, pointer=None):
    """`pointer` is the place in the file's header that gets the segment's offset."""
    with path.open("r+b") as file:
        offset = file.seek(0, 2)
        file.write(struct.pack("<16sqq", kind, len(body), len(body)) + body)
        if pointer:
            file.seek(pointer)
            file.write(struct.pack("<q", offset))
    return offset


@pytest.mark.parametrize("compression", ["plain", "zstd0", "zstd1"])
def test_scenes(stored, compression):
    array, path = ramp(2, 2, 3, 6, 7) * 100, stored(f"scenes-{compression}")
    with open_images(path) as images:
        assert (images[1].axes, images[1].channel_names) == ("CZYX", ("a", "b"))
        assert images[1].scales == {"Z": 0.5, "Y": 0.108, "X": 0.108}
        np.testing.assert_array_equal([whole(image) for image in images], array)
    path.write_bytes(path.read_bytes()[:3000])
    assert "cut short" in refusal(path)
    path = stored(f"unfinished-{compression}")
    assert "declares 6 planes and holds 5" in refusal(path)
    with open_images(path, partial=True) as images:
        np.testing.assert_array_equal(whole(images[1]), array[1, :, :2])


def test_a_plane_that_the_writer_split_is_one_image(stored):
    array, path = np.add.outer(ramp(3200) * 7, ramp(3200)), stored("split")
    assert path.read_bytes().count(b"ZISRAWSUBBLOCK") > 1
    np.testing.assert_array_equal(load(path)[1], array)


def test_scenes_of_different_depths(stored):
    stacks = [ramp(3, 6, 7), ramp(5, 6, 7) + 9]
    with open_images(stored("depths")) as images:
        for image, stack in zip(images, stacks, strict=True):
            np.testing.assert_array_equal(whole(image), stack)


def test_a_shift_between_time_points(stored):
    image, pixels = load(stored("shifted"))
    assert image.axes == "TYX"
    np.testing.assert_array_equal(pixels, ramp(3, 6, 7))


def test_overlapping_tiles_come_one_by_one_with_their_positions(stored):
    bgr = ramp(2, 6, 7, 3, dtype="uint8")
    # They lie at (10, 20) and (15, 21).
    with open_images(stored("tiles")) as images:
        np.testing.assert_array_equal([whole(image) for image in images], np.moveaxis(bgr[..., ::-1], 3, 1))
        assert [image.translation for image in images] == [{}, {"Y": 0.108, "X": 0.54}]


def test_channels_that_cannot_share_an_array(stored):
    # A stack of 16 bits, and one plane of 8.
    with open_images(stored("channels")) as images:
        assert [(one.shape, one.channel_details[0].name) for one in images] == [
            ((4, 6, 7), "a"),
            ((6, 7), "b"),
        ]


@pytest.mark.parametrize(
    ("stamps", "scales"), [(None, {"T": 2}), ((7, 9.5, 12), {"T": 2.5}), ((7, 9, 30), {})]
)
def test_time_steps_colours_and_wavelengths(stored, stamps, scales):
    path = stored("movie")
    xml = (
        b'<ImageDocument><Metadata><Information><Image><Dimensions><Channels><Channel Name="DAPI">'
        b"<Color>#FF00A1FF</Color><ExcitationWavelength>353</ExcitationWavelength>"
        b"<EmissionWavelength>465</EmissionWavelength></Channel></Channels>"
        b"<T><Positions><Interval><Increment>2</Increment></Interval></Positions></T>"
        b"</Dimensions></Image></Information></Metadata></ImageDocument>"
    )
    append_segment(path, b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml, pointer=92)
    if stamps:
        offset = append_segment(path, b"ZISRAWATTACH", struct.pack("<256xii3d", 32, 3, *stamps))
        entry = struct.pack("<2s10xq20x8s80s", b"A1", offset, b"CZTIMS", b"TimeStamps")
        append_segment(path, b"ZISRAWATTDIR", struct.pack("<i252x", 1) + entry, pointer=104)
    image = load(path)[0]
    assert (image.scales, image.channel_details) == (scales, (Channel("DAPI", "00A1FF", 353, 465),))
