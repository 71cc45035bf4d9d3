"""--preview: what the picture shows, and what it never replaces."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, PngImagePlugin
from scans import FAST, names, read, save, scan

from structnoise_infer import OutputError, Settings, denoise_batch, denoise_file
from structnoise_infer.report import sheet
from structnoise_infer.results import preview

GREEN = (90, 160, 90)


@pytest.fixture
def options(model):
    return {"model": model, "settings": FAST, "allow_mismatch": True, "preview": True}


@pytest.fixture
def drawn(monkeypatch):
    """The panels of each row, and the title, of each sheet that is drawn."""
    sheets, real = [], sheet.sheet

    def keeping(rows, title):
        sheets.append(([list(row.values()) for row in rows], title))
        return real(rows, title)

    monkeypatch.setattr(sheet, "sheet", keeping)
    return sheets


def alike(panel, plane):
    return np.corrcoef(panel[..., 0].ravel(), plane.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("format", ["zarr", "tiff"])
@pytest.mark.parametrize(
    ("axes", "shape"),
    [("YX", (7, 9)), ("YX", (1, 70)), ("YX", (70, 1)), ("ZYX", (1, 9, 9)), ("ZYX", (3, 10, 11))],
)
def test_it_shows_the_middle_plane_of_any_shape(tmp_path, options, drawn, format, axes, shape):
    values = scan(shape)
    (outcome,) = denoise_file(save(tmp_path / "a.tif", values, axes), format=format, **options)
    (((before, *others),), _), plane = drawn[0], values[len(values) // 2] if "Z" in axes else values
    assert alike(before, plane) and [panel.shape for panel in others] == [(*plane.shape, 3)] * 3
    assert outcome.preview == tmp_path / "a.preview.png"
    with Image.open(outcome.preview) as picture:
        assert picture.width > 4 * plane.shape[1]


def test_each_chosen_channel_is_shown_with_its_own_result_in_both_formats(
    tmp_path, options, drawn, monkeypatch
):
    monkeypatch.setattr(preview, "_SIDE", 32)
    values = np.array([[scan((3, 40, 51), 3 * t + c) for c in range(3)] for t in range(2)])
    source = save(tmp_path / "a.tif", values, "TCZYX")
    store = denoise_file(source, channels=[0, 2], **options)[0].output
    denoise_file(source, channels=[0, 2], format="tiff", **options)
    (rows, title), (tiff_rows, _) = drawn
    assert title.startswith("T 1, Z 1, Y 4 to 35, X 9 to 40;")
    assert_array_equal(rows, tiff_rows)
    middle = np.s_[1, :, 1, 4:36, 9:41]
    planes = values[middle][::2], read(store)[middle], read(store, "variance/0")[middle]
    for (before, after, removed, sd), given, mean, variance in zip(rows, *planes, strict=True):
        assert alike(before, given) and alike(after, mean) and alike(sd, np.sqrt(variance))
        assert alike(removed[..., :1].astype(int) - removed[..., 2:], given - mean)


@pytest.mark.parametrize("bad", [np.s_[3, 4], np.s_[:, 1:]])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_missing_pixels_are_green_in_every_panel(tmp_path, options, drawn, bad, value):
    values = scan((16, 16))
    values[bad] = value
    denoise_file(save(tmp_path / "a.tif", values), **options)
    for panel in drawn[0][0][0]:
        assert_array_equal((panel == GREEN).all(-1), ~np.isfinite(values))


def test_a_preview_is_never_an_input(tmp_path, cli, options):
    source = save(tmp_path / "a.tif", scan((16, 16)))
    done = cli("denoise", source, "--preview", "--fast", "--allow-mismatch", "--json")
    assert json.loads(done.out)["results"][0]["preview"] == str(tmp_path / "a.preview.png")
    renamed = (tmp_path / "a.preview.png").rename(tmp_path / "b.png")
    for inputs in (tmp_path, tmp_path / "*", [source, renamed]):
        found = denoise_batch(inputs, **options)
        assert [(outcome.input, outcome.status) for outcome in found] == [(source, "skipped")]
        assert renamed in [one.path for one in found.left_out if "preview" in one.reason]
    assert names(tmp_path) == ["a.ome.zarr", "a.preview.png", "a.tif", "b.png"]


@pytest.mark.parametrize("keeps_marks", [False, True])
def test_a_picture_that_the_user_saved_stays(tmp_path, options, keeps_marks):
    source = save(tmp_path / "a.tif", scan((16, 16)))
    path, notes = denoise_file(source, **options)[0].preview, PngImagePlugin.PngInfo()
    with Image.open(path) as picture:
        edited = picture.copy()
        for key, text in picture.text.items() if keeps_marks else ():
            notes.add_text(key, text)
    edited.putpixel((0, 0), GREEN)
    edited.save(path, pnginfo=notes)
    mine, options["settings"] = path.read_bytes(), Settings(samples=1)
    with pytest.raises(OutputError, match="never replaced"):
        denoise_file(source, overwrite=True, **options)
    assert denoise_file(source, overwrite=True, **options | {"preview": False})[0].status == "written"
    assert path.read_bytes() == mine


def test_a_replaced_result_leaves_no_stale_preview(tmp_path, options):
    path = denoise_file(save(tmp_path / "a.tif", scan((16, 16))), **options)[0].preview
    stale = path.read_bytes()
    denoise_file(save(tmp_path / "a.tif", scan((16, 16), 1)), overwrite=True, **options | {"preview": False})
    assert path.read_bytes() != stale
