"""Measurements as a table, with the trace of the selected row's label."""

from collections.abc import Sequence
from dataclasses import asdict

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from qtpy.QtWidgets import QLabel, QTableView, QVBoxLayout, QWidget

from structnoise_infer import Measurement
from structnoise_infer.napari.trace import Trace

_Index = QModelIndex | QPersistentModelIndex
_TEXT = Qt.ItemDataRole.DisplayRole


class _Rows(QAbstractTableModel):
    """Cells are formatted when they scroll into view, since a movie can have a million rows."""

    def __init__(self, rows: Sequence[Measurement]) -> None:
        super().__init__()
        self.rows = rows
        self._columns = [name for name, value in asdict(rows[0]).items() if value is not None] if rows else []

    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: _Index | None = None) -> int:
        return len(self._columns)

    def data(self, index: _Index, role: int = _TEXT) -> str | None:
        if role != _TEXT:
            return None
        value = getattr(self.rows[index.row()], self._columns[index.column()])
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _TEXT) -> str | None:
        return self._columns[section] if role == _TEXT and orientation == Qt.Orientation.Horizontal else None


class Table(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.view, self.trace = QTableView(), Trace()
        self.caption = QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        # Wide enough to show the interval without scrolling.
        self.view.setMinimumWidth(self.fontMetrics().horizontalAdvance("0" * 52))
        self.view.verticalHeader().hide()
        self.view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.view.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.caption)
        layout.addWidget(self.view, 1)
        layout.addWidget(self.trace, 1)
        self.fill([])

    @property
    def rows(self) -> Sequence[Measurement]:
        return self._model.rows

    def fill(self, rows: Sequence[Measurement]) -> None:
        model = _Rows(rows)
        self.view.setModel(model)
        self._model = model
        self.view.selectionModel().currentRowChanged.connect(self._follow)
        self.view.resizeColumnsToContents()
        self.view.selectRow(0)
        self.setVisible(bool(rows))

    def _follow(self, current: QModelIndex) -> None:
        if current.isValid():
            self.trace.plot(self.rows, self.rows[current.row()])
