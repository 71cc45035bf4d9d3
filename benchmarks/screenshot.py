"""Draw docs/pictures/napari.png from a made-up movie: xvfb-run -s "-screen 0 1400x1000x24" python FILE"""

import time
from pathlib import Path

import napari
import numpy as np
from PIL import Image
from qtpy.QtWidgets import QApplication

from structnoise_infer.synthetic import scmos_noise, tissue

FRAMES, SIDE = 20, 192


def movie():
    """Tissue in which one of two labelled spots flashes."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((SIDE, SIDE))
    distances = [np.hypot(rows - y, columns - x) for y, x in ((75, 80), (115, 120))]
    since = np.arange(FRAMES) - 8
    flash = np.where(since < 0, 0, 2 * np.exp(-since / 5))[:, None, None]
    clean = tissue(rng, (SIDE, SIDE)) + flash * np.exp(-((distances[0] / 12) ** 4))
    labels = (distances[0] < 9) + 2 * (distances[1] < 9)
    return np.round(400 + 60 * (clean + scmos_noise(rng, clean.shape))).astype(np.uint16), labels


def settle(widget):
    for _ in range(20):
        time.sleep(0.02)
        QApplication.processEvents()
        while widget.tasks.running:
            time.sleep(0.02)
            QApplication.processEvents()


def main():
    scan, labels = movie()
    viewer = napari.Viewer()
    viewer.window.resize(1380, 900)
    viewer.add_image(scan, name="movie", axis_labels=("t", "y", "x"))
    viewer.add_labels(labels, name="cells", axis_labels=("y", "x")).contour = 1
    _, widget = viewer.window.add_plugin_dock_widget("structnoise", "Denoise and measure")
    viewer.dims.set_point(0, 9)
    viewer.scene.camera.zoom = 5
    for button in (widget.measure, widget.preview):
        settle(widget)
        viewer.screenshot(flash=False)
        button.click()
    settle(widget)
    viewer.reset_view()
    settle(widget)
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    picture.save(Path(__file__).parents[1] / "docs/pictures/napari.png", optimize=True)
    viewer.close()


if __name__ == "__main__":
    main()
