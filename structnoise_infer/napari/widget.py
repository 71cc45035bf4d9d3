"""The dock widget: choose a layer and a model, preview, denoise and measure."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast, get_args

from napari.layers import Image, Labels, Layer
from napari.viewer import Viewer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from structnoise_infer import (
    Denoised,
    Measurement,
    Settings,
    Stripes,
    StructnoiseError,
    UsageError,
    write_csv,
)
from structnoise_infer.napari.appearance import MARK, LayerData
from structnoise_infer.napari.background import TaskBar
from structnoise_infer.napari.choice import LayerChoice
from structnoise_infer.napari.geometry import axes_of, pixels, visible_region
from structnoise_infer.napari.table import Table
from structnoise_infer.napari.tasks import Choices, Denoising, Measuring
from structnoise_infer.shipping import list_models


class DenoiseWidget(QWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self.image = LayerChoice(napari_viewer, _is_scan)
        self.axes = QLineEdit()
        self.axes.setToolTip("The layer's axes in order, such as TYX for a movie.")
        self.model = QComboBox(editable=True)
        self.model.setToolTip("A model's name, or the path of its folder or zip.")
        self.stripes = QComboBox()
        self.stripes.addItems(get_args(Stripes))
        self.stripes.setToolTip(
            "auto: only what cannot be a specimen. rows, columns: all that runs that way."
        )
        self.keep_grain = QCheckBox("keep the grain")
        self.allow_mismatch = QCheckBox("allow a mismatch")
        self.allow_mismatch.setToolTip("Give a result, marked, even if the fit check fails.")
        self.preview, self.run = QPushButton("Preview"), QPushButton("Denoise all")

        self.labels = LayerChoice(napari_viewer, lambda layer: isinstance(layer, Labels))
        self.background = QSpinBox(minimum=-1, maximum=2**24 - 1, value=-1)
        self.background.setSpecialValueText("none")
        self.background.setToolTip("The label whose mean is subtracted. 0 is all that is unlabelled.")
        self.every_plane = QCheckBox("repeat on every plane")
        self.every_plane.setToolTip("Measure the labels of the plane on show in all planes.")
        self.measure, self.save = QPushButton("Measure"), QPushButton("Save table")
        self.save.setEnabled(False)

        self.tasks, self.table = TaskBar(), Table()
        # Messages hold the names of layers and files, which Qt would otherwise take for markup.
        self.status = QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.status.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._arrange()

        self.image.changed.connect(self._name_axes)
        self.preview.clicked.connect(lambda: self._denoise(preview=True))
        self.run.clicked.connect(lambda: self._denoise(preview=False))
        self.measure.clicked.connect(self._measure)
        self.save.clicked.connect(self._save)
        self.tasks.busy.connect(self._lock)
        self.tasks.stopped.connect(self.status.setText)
        self._name_axes()
        with self._reporting():
            models = list_models()
            self.model.addItems([one.name for one in models])
            # Left empty, the field stands for a default that has no name, such as a folder.
            self.model.setEditText(next((one.name for one in models if one.default), ""))

    def _arrange(self) -> None:
        form = QFormLayout()
        form.addRow("image", self.image)
        form.addRow("axes", self.axes)
        form.addRow("model", self.model)
        form.addRow("stripes", self.stripes)
        form.addRow(_side_by_side(self.keep_grain, self.allow_mismatch))
        form.addRow(_side_by_side(self.preview, self.run))
        form.addRow("labels", self.labels)
        form.addRow("", self.every_plane)
        form.addRow("background", self.background)
        form.addRow(_side_by_side(self.measure, self.save))
        layout = QVBoxLayout(self)
        layout.addLayout(form)
        layout.addWidget(self.tasks)
        layout.addWidget(self.status)
        layout.addWidget(self.table, 1)
        layout.addStretch()

    def _name_axes(self) -> None:
        self.axes.setText(axes_of(self.image.layer) if self.image.layer else "")

    def _lock(self, busy: bool) -> None:
        for button in (self.preview, self.run, self.measure):
            button.setEnabled(not busy)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except StructnoiseError as error:
            self.status.setText(f"No result: {error}")

    def _chosen(self) -> tuple[Image, Choices]:
        layer, axes = self.image.layer, self.axes.text().strip().upper()
        if layer is None:
            raise UsageError("open a scan first.")
        if layer.rgb:
            raise UsageError(
                f"{layer.name}: is in colour. Right-click it, choose Split RGB, and take a part."
            )
        if not len(axes) == len(set(axes)) == layer.ndim or not {"Y", "X"} <= set(axes) <= set("TCZYX"):
            raise UsageError(
                f"{layer.name}: has the shape {pixels(layer).shape}. In axes, give a letter for each "
                "dimension: Y, X and any of T, C and Z."
            )
        stripes = cast(Stripes, self.stripes.currentText())
        settings = Settings(stripes=stripes, keep_grain=self.keep_grain.isChecked())
        model = self.model.currentText().strip() or None
        return layer, Choices(model, axes, settings, self.allow_mismatch.isChecked())

    def _denoise(self, *, preview: bool) -> None:
        with self._reporting():
            layer, choices = self._chosen()
            region = visible_region(self._viewer, layer, choices.axes) if preview else ()
            task = Denoising(layer, choices, region)
            # If this one fails, an older preview must not pass for it.
            self._remove(lambda one: one.metadata.get(MARK) == "preview")
            self.status.setText(f"Denoising {layer.name}…")
            self.tasks.start(task, lambda outcome: self._show(layer, *outcome, preview=preview))

    def _remove(self, unwanted: Callable[[Layer], bool]) -> None:
        for layer in list(filter(unwanted, self._viewer.layers)):
            self._viewer.layers.remove(layer)

    def _show(self, scan: Image, found: Denoised, layers: list[LayerData], *, preview: bool) -> None:
        stack = self._viewer.layers
        # Above any earlier result, and below the labels.
        above = max((n + 1 for n, layer in enumerate(stack) if isinstance(layer, Image)), default=0)
        for number, layer in enumerate(layers):
            stack.insert(above + number, Layer.create(*layer))
        if scan in stack:
            # Otherwise it would add to a result that blends with it.
            scan.visible &= preview
            stack.selection.active = scan
        verdict = found.verdict
        lines = [f"Fit check {verdict.status}: {verdict.message}"]
        lines += dict.fromkeys(f"Note: {note}." for one in found.verdicts for note in one.notes)
        if preview and scan.ndim > 2:
            lines.append("This plane was denoised alone. Denoise all also uses its neighbours, if they help.")
        if any(found.offsets):
            lines.append(f"Offset removed: {', '.join(f'{offset:.6g}' for offset in found.offsets)}.")
        if found.outlying_pixels:
            lines.append(f"Saturated or outlying pixels, which are not denoised: {found.outlying_pixels:,}.")
        self.status.setText("\n".join(lines))

    def _measure(self) -> None:
        # An older table must not pass for this one.
        self._fill([])
        with self._reporting():
            (layer, choices), labels = self._chosen(), self.labels.layer
            if labels is None:
                raise UsageError("add a Labels layer, and paint what you want to measure.")
            task = Measuring(
                self._viewer,
                layer,
                labels,
                choices,
                background=None if self.background.value() < 0 else self.background.value(),
                every_plane=self.every_plane.isChecked(),
            )
            title = f"{labels.name} in {layer.name}"
            if self.background.value() >= 0:
                title += f", less label {self.background.value()}"
            self.status.setText(f"Measuring {title}…")
            self.tasks.start(task, lambda rows: self._show_table(title, rows))

    def _show_table(self, title: str, rows: list[Measurement]) -> None:
        self._fill(rows)
        self.table.caption.setText(f"{title}. Fit check: {', '.join(sorted({row.fit for row in rows}))}.")
        self.status.clear()

    def _fill(self, rows: list[Measurement]) -> None:
        self.table.fill(rows)
        self.save.setEnabled(bool(rows))

    def _save(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Save table", "measurements.csv", "CSV (*.csv)")
        if path:
            with self._reporting():
                # The dialog has asked already.
                write_csv(self.table.rows, path, overwrite=True)
                self.status.setText(f"Wrote {path}.")


def _is_scan(layer: Layer) -> bool:
    return isinstance(layer, Image) and MARK not in layer.metadata


def _side_by_side(*buttons: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    for button in buttons:
        row.addWidget(button)
    return row
