"""A plot of one label's mean from plane to plane, with its 90% interval as a band."""

from collections.abc import Sequence
from math import isfinite

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from structnoise_infer import Measurement

_LINE, _BAND = QColor(0, 160, 255), QColor(0, 160, 255, 90)
_Align = Qt.AlignmentFlag


class Trace(QWidget):
    """`runs` holds the rows on show. A plane with no value ends a run, so that no line bridges it."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(140)
        self.runs: list[list[Measurement]] = []
        self._axis = "t"
        self.hide()

    def plot(self, rows: Sequence[Measurement], chosen: Measurement) -> None:
        """Follow the label of `chosen` along t, or else z. With under two values, the plot is hidden."""
        self._axis = "t" if len({row.t for row in rows}) > 1 else "z"
        fixed = [name for name in ("label", "series", "t", "c", "z") if name != self._axis]
        self.runs = []
        for row in rows:
            alike = all(getattr(row, name) == getattr(chosen, name) for name in fixed)
            if alike and isfinite(row.low + row.mean + row.high):
                if not self.runs or self._plane(row) != self._plane(self.runs[-1][-1]) + 1:
                    self.runs.append([])
                self.runs[-1].append(row)
        self.setVisible(sum(map(len, self.runs)) > 1)
        self.update()

    def _plane(self, row: Measurement) -> int:
        return getattr(row, self._axis) or 0

    def paintEvent(self, event: QPaintEvent) -> None:
        rows = [row for run in self.runs for row in run]
        if len(rows) < 2:
            return
        first, last = self._plane(rows[0]), self._plane(rows[-1])
        low, high = min(row.low for row in rows), max(row.high for row in rows)
        bottom, top = f"{low:.5g}", f"{high:.5g}"
        font = self.fontMetrics()
        margin, line = max(map(font.horizontalAdvance, (bottom, top))) + 6, font.height() + 2
        area = QRectF(self.rect()).adjusted(margin, line, -4, -line)

        def point(row: Measurement, value: float) -> QPointF:
            across, up = (self._plane(row) - first) / (last - first), (value - low) / (high - low or 1)
            return QPointF(area.left() + across * area.width(), area.bottom() - up * area.height())

        with QPainter(self) as painter:
            left, under = area.adjusted(-margin, 0, 0, 0), area.adjusted(0, 0, 0, line)
            for box, where, text in (
                (QRectF(self.rect()), _Align.AlignHCenter, f"label {rows[0].label}: mean and 90% interval"),
                (left, _Align.AlignTop, top),
                (left, _Align.AlignBottom, bottom),
                (under, _Align.AlignBottom, str(first)),
                (under, _Align.AlignBottom | _Align.AlignHCenter, self._axis),
                (under, _Align.AlignBottom | _Align.AlignRight, str(last)),
            ):
                painter.drawText(box, where, text)
            painter.drawPolyline([area.topLeft(), area.bottomLeft(), area.bottomRight()])
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setBrush(_BAND)
            for run in self.runs:
                # The outline makes the band of a single plane a visible bar.
                painter.setPen(_BAND)
                rim = [*(point(row, row.high) for row in run), *(point(row, row.low) for row in run[::-1])]
                painter.drawPolygon(QPolygonF(rim))
                painter.setPen(QPen(_LINE, 1.5))
                means = QPolygonF([point(row, row.mean) for row in run])
                painter.drawPolyline(means)
                painter.drawPoints(means)
