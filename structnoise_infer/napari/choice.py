"""A drop-down list that follows the viewer's layers."""

from collections.abc import Callable

from napari.layers import Layer
from napari.viewer import ViewerModel
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox


class LayerChoice(QComboBox):
    """Lists the layers that `accepts` takes. `changed` is emitted when another layer is chosen."""

    changed = Signal()

    def __init__(self, viewer: ViewerModel, accepts: Callable[[Layer], bool]) -> None:
        super().__init__()
        self._viewer, self._accepts = viewer, accepts
        self._layers: list[Layer] = []
        # Otherwise a long name would widen the whole dock.
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.currentIndexChanged.connect(self.changed)
        events = viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            event.connect(self._refresh)
        self._refresh()

    @property
    def layer(self) -> Layer | None:
        return self._layers[self.currentIndex()] if self._layers else None

    def _refresh(self) -> None:
        chosen = self.layer
        self._layers = [layer for layer in self._viewer.layers if self._accepts(layer)]
        self.blockSignals(True)
        self.clear()
        self.addItems([layer.name for layer in self._layers])
        if chosen in self._layers:
            self.setCurrentIndex(self._layers.index(chosen))
        self.blockSignals(False)
        if self.layer != chosen:
            self.changed.emit()
