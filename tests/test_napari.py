"""The plugin, in a real napari window. On a machine with no screen: xvfb-run pytest tests/test_napari.py"""

import csv
import gc
import os
import sys
import threading
import time
from types import SimpleNamespace

import pytest

if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
    pytest.skip("napari needs a display", allow_module_level=True)

import dask.array as da
import numpy as np
import psutil
import tifffile

from structnoise_infer import InputError, Settings, denoise, denoise_file, measure, open_result
from structnoise_infer.synthetic import scmos_noise, tissue

# napari and its libraries warn about each other. Our own code's warnings stay errors.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:(?!structnoise)")
FAST = Settings(fast=True, context=0)


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("napari")
        for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, str(folder))
        patch.setenv("NAPARI_CONFIG", str(folder / "settings.yaml"))
        import napari

        viewer = napari.Viewer()
        yield viewer
        viewer.close()


@pytest.fixture
def viewer(window, monkeypatch):
    # Qt hands an exception in a slot to this hook, and carries on.
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    yield window
    window.layers.clear()
    window.dims.ndisplay = 2
    if errors:
        raise errors[0]


@pytest.fixture
def widget(viewer):
    dock, widget = viewer.window.add_plugin_dock_widget("structnoise", "Denoise and measure")
    yield widget
    viewer.window.remove_dock_widget(dock)


def wait_until(condition):
    from qtpy.QtWidgets import QApplication

    deadline = time.monotonic() + 120
    while QApplication.processEvents() or not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def press(widget, button):
    button.click()
    wait_until(lambda: not widget.tasks.running)
    return widget.status.text()


def draw(viewer):
    return viewer.screenshot(flash=False)


def scan_of(rng, *shape):
    return tissue(rng, shape[-2:]) + scmos_noise(rng, shape)


def first_pixel(layer):
    return layer.data_to_world([0] * layer.ndim)


def box_of(preview, scan):
    corner = np.rint(scan.world_to_data(first_pixel(preview))).astype(int)
    np.testing.assert_allclose(scan.data_to_world(corner), first_pixel(preview), atol=1e-6)
    return tuple(slice(at, at + length) for at, length in zip(corner, preview.data.shape, strict=True))


def test_the_manifest_is_valid(window):
    from npe2 import PluginManifest

    PluginManifest.from_distribution("structnoise").validate_imports()


@pytest.mark.parametrize("format", ["zarr", "tiff"])
def test_a_result_opens_with_its_scales_position_and_colours(viewer, tmp_path, rng, format):
    metadata = {
        "axes": "TCYX",
        "PhysicalSizeX": 0.25,
        "PhysicalSizeY": 0.5,
        "TimeIncrement": 2,
        "Channel": {"Name": ["<b>actin", "DNA"], "Color": [0x00FF00FF, 0x0000FFFF]},
        "Plane": {"PositionX": [30] * 4, "PositionY": [70] * 4},
    }
    metadata["Plane"] |= {f"Position{axis}Unit": ["µm"] * 4 for axis in "XY"}
    tifffile.imwrite(tmp_path / "a.ome.tif", scan_of(rng, 2, 2, 48, 64), metadata=metadata)
    (outcome,) = denoise_file(tmp_path / "a.ome.tif", tmp_path / "out", settings=FAST, format=format)
    layers = viewer.open(outcome.output, plugin="structnoise")
    gc.collect()

    names = [f"{part}: {channel}, a" for part in ("mean", "sd") for channel in ("<b>actin", "DNA")]
    assert [layer.name for layer in layers] == names
    assert [layer.visible for layer in layers] == [True, True, False, False]
    assert [layer.colormap.colors[-1].tolist() for layer in layers[:2]] == [[0, 1, 0, 1], [0, 0, 1, 1]]
    with open_result(outcome.output) as result:
        np.testing.assert_array_equal(layers[1].data, result.mean[:, 1])
        np.testing.assert_array_equal(layers[3].data, np.sqrt(result.variance[:, 1]))
    for layer in layers:
        assert isinstance(layer.data, da.Array)
        assert (layer.scale.tolist(), layer.translate.tolist()) == ([2, 0.5, 0.25], [0, 70, 30])
        assert list(map(str, layer.units)) == ["second", "micrometer", "micrometer"]
    assert draw(viewer)[..., 1].max() > 200


def test_a_large_result_is_a_pyramid_that_shows_its_failed_check(viewer, widget, tmp_path, rng):
    tifffile.imwrite(tmp_path / "a.tif", 3 * scan_of(rng, 32, 1100))
    (outcome,) = denoise_file(tmp_path / "a.tif", settings=FAST, allow_mismatch=True)
    mean, sd = viewer.open(outcome.output, plugin="structnoise")
    assert (mean.name, sd.name) == ("FAILED CHECK mean: a", "FAILED CHECK sd: a")
    assert mean.level_shapes.tolist() == sd.level_shapes.tolist() == [[32, 1100], [16, 550]]
    assert widget.image.count() == 0

    next((outcome.output / "0").glob("0*/0")).unlink()
    with pytest.raises(InputError, match="is damaged"):
        viewer.open(outcome.output, plugin="structnoise")


def test_a_preview_is_the_part_in_view_of_the_whole_result(viewer, widget, rng):
    scan = scan_of(rng, 3, 128, 160)
    layer = viewer.add_image(da.from_array(scan), name="a", scale=(2, 0.5, 0.5), translate=(4, 10, -20))
    viewer.dims.set_point(0, 8)
    viewer.scene.camera.zoom *= 4
    viewer.scene.camera.center = layer.data_to_world((0, 40, 100))
    before = draw(viewer)
    press(widget, widget.preview)
    assert press(widget, widget.preview).startswith("Fit check passed")

    _, mean, removed, sd = viewer.layers
    box, whole = box_of(mean, layer), denoise(scan, settings=FAST)
    assert box[0] == slice(2, 3)
    assert [(span.start + span.stop) / 2 for span in box[1:]] == pytest.approx([40, 100], abs=2)
    assert mean.data.size < scan[0].size / 4
    np.testing.assert_allclose(mean.data, whole.mean[box], atol=0.01)
    np.testing.assert_allclose(sd.data, np.sqrt(whole.variance[box]), atol=0.01)
    np.testing.assert_allclose(removed.data, scan[box] - whole.offsets[0] - mean.data, atol=1e-5)
    rough = [np.abs(np.diff(picture[..., 0].astype(int))).mean() for picture in (before, draw(viewer))]
    assert rough[1] < rough[0] / 2

    # It must not pass for another plane's.
    viewer.dims.set_point(0, 6)
    covered = draw(viewer)
    viewer.layers.remove(mean)
    np.testing.assert_array_equal(covered, draw(viewer))


def test_a_preview_of_a_large_pyramid_takes_the_centre_at_full_resolution(viewer, widget, rng):
    scan = scan_of(rng, 40, 3000)
    layer = viewer.add_image([scan, scan[::2, ::2], scan[::4, ::4]], multiscale=True, rotate=5)
    viewer.scene.camera.center = (0, *layer.data_to_world((20, 2000)))
    draw(viewer)
    assert layer.data_level > 0
    press(widget, widget.preview)
    assert box_of(viewer.layers[1], layer) == np.s_[0:40, 1744:2256]


def test_the_general_model_takes_stripes_and_says_when_it_kept_them(viewer, widget, rng):
    lines = np.zeros(96, np.float32)
    lines[[20, 21, 22, 50, 51, 52, 70, 71, 72]] = 4
    scan = lines + 0.3 * rng.standard_normal((96, 96), np.float32)
    viewer.add_image(scan)
    draw(viewer)
    widget.model.setCurrentText("general")
    assert "use --stripes columns" in press(widget, widget.preview)
    widget.stripes.setCurrentText("columns")
    widget.keep_grain.setChecked(True)
    press(widget, widget.preview)
    settings = Settings(fast=True, stripes="columns", keep_grain=True)
    expected = denoise(scan, model="general", settings=settings, allow_mismatch=True)
    scanned, mean, *_ = viewer.layers
    np.testing.assert_allclose(mean.data, expected.mean[box_of(mean, scanned)], atol=1e-3)


def test_a_scan_that_does_not_fit_gets_only_marked_layers(viewer, widget, rng):
    viewer.add_image(3 * scan_of(rng, 96, 96), name="a")
    draw(viewer)
    assert press(widget, widget.preview).startswith("Fit check failed: the data does not fit")
    assert viewer.layers[1].name == "FAILED CHECK preview mean: a"
    assert "does not fit" in press(widget, widget.run)
    assert len(viewer.layers) == 1
    widget.allow_mismatch.setChecked(True)
    press(widget, widget.run)
    press(widget, widget.preview)
    shown = [layer.name for layer in viewer.layers if layer.visible]
    assert shown == ["FAILED CHECK mean: a", "FAILED CHECK preview mean: a"]


def test_a_whole_run_can_be_cancelled_and_run_again(viewer, widget, rng):
    scan, reading, resume = scan_of(rng, 2, 48, 64), threading.Event(), threading.Event()

    def slow_disk(block):
        if viewer.layers and widget.tasks.running:
            reading.set()
            resume.wait(120)
        return block

    layer = viewer.add_image(da.from_array(scan).map_blocks(slow_disk), name="a", cache=False)
    widget.run.click()
    wait_until(reading.is_set)
    assert not widget.run.isEnabled()
    control = widget.tasks._control
    widget.tasks.cancel.click()
    resume.set()
    wait_until(lambda: not widget.tasks.running)
    assert (widget.status.text(), len(viewer.layers), control.done) == ("Cancelled.", 1, 0)

    shown = []
    widget.tasks.bar.valueChanged.connect(shown.append)
    press(widget, widget.run)
    assert 100 in shown
    np.testing.assert_allclose(viewer.layers["mean: a"].data, denoise(scan).mean, atol=1e-4)
    assert not layer.visible
    assert widget.image.count() == 1


def test_a_movie_gives_a_table_a_trace_and_a_file(viewer, widget, rng, tmp_path, monkeypatch):
    scan = scan_of(rng, 3, 48, 64)
    drawn = np.zeros(scan.shape, np.uint8)
    drawn[1, 5:20, 5:20], drawn[1, 30:40, 30:50] = 1, 4
    viewer.add_image(scan, name="scan", axis_labels=("time", "y", "x"), scale=(2, 0.5, 0.5))
    viewer.add_labels(drawn, name="drawn", scale=(2, 0.5, 0.5))
    viewer.dims.set_point(0, 2)
    widget.every_plane.setChecked(True)
    widget.background.setValue(0)
    press(widget, widget.measure)
    assert widget.table.caption.text() == "drawn in scan, less label 0. Fit check: passed."

    rows, trace = measure(scan, drawn[1], axes="TYX", background=0), widget.table.trace
    assert widget.table.rows == rows
    cells = widget.table.view.model()
    assert [cells.index(3, column).data() for column in range(4)] == ["4", "1", "200", f"{rows[3].mean:.5g}"]
    widget.table.view.selectRow(3)
    assert trace.isVisible() and trace.runs == [rows[1::2]]
    picture = trace.grab().toImage()
    middle = [picture.pixelColor(picture.width() // 2, y) for y in range(picture.height())]
    assert sum(colour.blue() > colour.red() + 50 for colour in middle) > 8

    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: (tmp_path / "a.csv", ""))
    press(widget, widget.save)
    saved = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [float(row["high"]) for row in saved] == pytest.approx([row.high for row in rows])

    trace.plot([rows[0], rows[4]], rows[0])
    assert trace.runs == [[rows[0]], [rows[4]]]


def test_labels_follow_the_axis_along_which_napari_shows_them(viewer, widget, rng):
    drawn = np.zeros((2, 48, 64), np.uint8)
    drawn[1, :9, :9] = 1
    viewer.add_image(scan_of(rng, 2, 2, 48, 64))
    viewer.add_labels(drawn)
    widget.axes.setText("ztyx")
    press(widget, widget.measure)
    assert [(row.t, row.z) for row in widget.table.rows] == [(1, 0), (1, 1)]


def test_bad_choices_are_explained(viewer, widget, rng, monkeypatch):
    assert "open a scan" in press(widget, widget.preview)
    viewer.add_image(np.zeros((8, 8, 3), np.uint8), rgb=True)
    assert "Split RGB" in press(widget, widget.run)
    viewer.layers.clear()

    layer = viewer.add_image(scan_of(rng, 2, 48, 64))
    layer.name = "<h1>scan"
    assert widget.image.currentText() == "<h1>scan"
    assert "add a Labels layer" in press(widget, widget.measure)
    labels = viewer.add_labels(np.zeros((48, 64), np.uint8))
    assert "no label to measure" in press(widget, widget.measure)
    labels.scale = 1, 1.02
    assert "does not lie on <h1>scan" in press(widget, widget.measure)
    assert {one.textFormat().name for one in (widget.status, widget.table.caption)} == {"PlainText"}
    labels.data = np.ones((48, 32), np.uint8)
    assert "has the shape (48, 32)" in press(widget, widget.measure)

    viewer.scene.camera.center = 0, 900, 900
    draw(viewer)
    assert "out of view" in press(widget, widget.preview)
    widget.axes.setText("YZX")
    assert "one plane" in press(widget, widget.preview)
    assert "last two axes" in press(widget, widget.measure)
    widget.axes.setText("YX")
    assert "a letter for each" in press(widget, widget.run)
    widget.axes.setText("ZYX")
    widget.model.setCurrentText("nowhere")
    assert "nowhere" in press(widget, widget.run)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    assert "structnoise denoise" in press(widget, widget.run)
    assert len(viewer.layers) == 2
