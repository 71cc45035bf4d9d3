"""Axes, windows, arrays, fingerprints and the refusals that all formats share."""

import hashlib
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.images import fingerprint, from_array, open_images
from structnoise_infer.images.access import Access


def ramp(*shape, dtype="uint16"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def whole(image):
    return np.array([image.read(index) for index in np.ndindex(image.shape[:-2])]).reshape(image.shape)


def load(path, **options):
    """The only image of a file, and its pixels."""
    with open_images(path, **options) as (image,):
        return image, whole(image)


def refusal(path, **options):
    with pytest.raises(InputError) as caught, open_images(path, **options):
        pass
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message.removeprefix(f"{path}: ")


LAYOUTS = [
    None,
    {},
    {"byteorder": ">", "bigtiff": True},
    {"compression": "zlib", "rowsperstrip": 3},
    {"compression": "lzw", "predictor": True, "tile": (16, 16)},
]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(data=st.data(), layout=st.sampled_from(LAYOUTS))
def test_any_window_in_any_axis_order_equals_numpy(tmp_path_factory, data, layout):
    extra = data.draw(st.sets(st.sampled_from("TCZ")))
    axes = "".join(data.draw(st.permutations([*sorted(extra), "Y", "X"])))
    array = ramp(*(data.draw(st.integers(1, 20 if axis in "YX" else 3)) for axis in axes))
    canonical = "".join(axis for axis in "TCZYX" if axis in axes)
    expected = array.transpose([axes.index(axis) for axis in canonical])
    index = tuple(data.draw(st.integers(0, length - 1)) for length in expected.shape[:-2])
    rows, columns = (data.draw(st.slices(length)) for length in expected.shape[-2:])

    def check(image):
        assert (image.axes, image.shape) == (canonical, expected.shape)
        window = image.read(index, rows, columns)
        np.testing.assert_array_equal(window, expected[index][rows, columns].astype(np.float32), strict=True)
        np.testing.assert_array_equal(image.restore_order(np.stack([expected] * 2)), [array] * 2)

    if layout is None:
        check(from_array(array, axes=axes))
    else:
        path = tmp_path_factory.getbasetemp() / "window.tif"
        tifffile.imwrite(path, array, photometric="minisblack", **layout)
        with open_images(path, axes=axes) as (image,):
            check(image)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 9), "YX"),
        ((1, 32, 32), "ZYX"),
        ((3, 10, 11), "ZYX"),
        ((10, 11, 3), "CYX"),
        ((2, 3, 8, 9), "TZYX"),
        ((2, 1, 3, 8, 9), "TCZYX"),
    ],
)
def test_default_axes_of_an_array(shape, axes):
    image = from_array(ramp(*shape))
    assert image.axes == axes
    np.testing.assert_array_equal(image.restore_order(whole(image)), ramp(*shape))


def test_a_window_is_a_copy():
    array = ramp(4, 5, dtype="float32")
    from_array(array).read(())[:] = -1
    assert array.min() == 0


def test_values_that_float32_cannot_hold_are_not_finite():
    array = np.ma.masked_equal([[1.0, 2.0]], 2)
    np.testing.assert_array_equal(from_array(array).read(()), [[1, np.nan]])
    np.testing.assert_array_equal(from_array([[1e300, 3]]).read(()), [[np.inf, 3]])


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.zeros(5), "rows and columns"),
        (np.zeros((0, 5)), "no empty axis"),
        (np.zeros((5, 5), complex), "complex"),
        (np.full((5, 5), "a"), "not real numbers"),
        (np.zeros((1,) * 6), "five dimensions"),
    ],
)
def test_arrays_that_are_no_image(array, reason):
    with pytest.raises(InputError, match=reason):
        from_array(array)


def test_bad_axes():
    with pytest.raises(InputError, match=r"name 3 dimensions, but it has 2: \(4, 5\)"):
        from_array(ramp(4, 5), axes="ZYX")
    for axes in ("YY", "ZY", "AYX"):
        with pytest.raises(UsageError):
            from_array(ramp(4, 5), axes=axes)


@pytest.mark.parametrize("index", [(), (2,), (0, 0)])
def test_an_index_outside_the_image(index):
    with pytest.raises(IndexError):
        from_array(ramp(2, 5, 6)).read(index)


def test_files_that_are_no_image(tmp_path):
    assert "no such file" in refusal(tmp_path / "gone.tif")
    assert "folder" in refusal(tmp_path)
    (tmp_path / "empty.tif").touch()
    assert "empty" in refusal(tmp_path / "empty.tif")
    (tmp_path / "notes.txt").write_text("words")
    assert "supported format" in refusal(tmp_path / "notes.txt")


@pytest.mark.parametrize(
    "suffix", ["tif", "png", "nd2", "czi", "lif", "mrc", "dcm", "h5", "npy", "npz", "nii", "nii.gz", "jpg"]
)
def test_text_under_an_image_name(tmp_path, suffix, capfd):
    path = tmp_path / f"text.{suffix}"
    path.write_text("words " * 500)
    assert not re.search("damaged|cut short", refusal(path))
    assert capfd.readouterr() == ("", "")


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "structnoise_infer.images.readers.nikon", raising=False)
    monkeypatch.setitem(sys.modules, "nd2", None)
    (tmp_path / "a.nd2").write_bytes(b"1")
    assert "structnoise[formats]" in refusal(tmp_path / "a.nd2")


def test_import_loads_no_format_library():
    code = "import sys, structnoise_infer.images; assert not {'zarr', 'tifffile', 'nd2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fingerprints(tmp_path):
    array = ramp(6, 7)
    assert fingerprint(from_array(array.T)) == hashlib.sha256(array.T.tobytes()).hexdigest()
    path = tmp_path / "a b µ.tif"
    tifffile.imwrite(path, array)
    assert fingerprint(load(path)[0]) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_closing_releases_the_file(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ramp(6, 7))
    image, _ = load(tmp_path / "a.tif")
    with pytest.raises(InputError, match="closed"):
        image.read(())
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("a.tif")]


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_threads_read_the_right_planes(tmp_path, compression):
    array = ramp(40, 30, 31)
    tifffile.imwrite(tmp_path / "a.tif", array, compression=compression, rowsperstrip=4)
    with open_images(tmp_path / "a.tif") as (image,), ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(image.read, np.ndindex(40))), array)


@pytest.mark.parametrize("layout", [{"rowsperstrip": 8}, {"rowsperstrip": 1000}, {"tile": (48, 48)}])
def test_overlapping_windows_decode_each_block_once(tmp_path, monkeypatch, layout):
    tifffile.imwrite(tmp_path / "a.tif", ramp(300, 300), compression="zlib", **layout)
    offsets, read_bytes = [], Access.read_bytes
    monkeypatch.setattr(Access, "read_bytes", lambda *call: offsets.append(call[2]) or read_bytes(*call))
    with open_images(tmp_path / "a.tif") as (image,):
        for y, x in np.ndindex(5, 5):
            image.read((), slice(60 * y, 60 * y + 80), slice(60 * x, 60 * x + 80))
    assert len(offsets) == len(set(offsets)) > 0


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_streaming_holds_a_fraction_of_the_file(tmp_path, compression):
    array = np.zeros((20, 1024, 1024), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", array, compression=compression)
    with open_images(tmp_path / "a.tif") as (image,):
        tracemalloc.start()
        for z, y in np.ndindex(20, 4):
            image.read((z,), slice(256 * y, 256 * y + 256))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < array.nbytes / 3
