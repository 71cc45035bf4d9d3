"""One task at a time on another thread, with a progress bar and a cancel button."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import QCoreApplication, QTimer, Signal
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QWidget

from structnoise_infer import StructnoiseError

_POLL_MS = 50


@dataclass
class Control:
    """All that a task shares with the window. It holds no Qt object, so a task may outlive the widget."""

    cancel: threading.Event = field(default_factory=threading.Event)
    done: float = 0.0

    def progress(self, label: str, done: float) -> None:
        self.done = done


class TaskBar(QWidget):
    """`busy` is emitted when a task starts and ends. `stopped` gives the reason why one had no result."""

    busy = Signal(bool)
    stopped = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.cancel = QProgressBar(), QPushButton("Cancel")
        self.cancel.setEnabled(False)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.bar)
        layout.addWidget(self.cancel)

        self._control = control = Control()
        self._task: tuple[Future[Any], Callable[[Any], None]] | None = None
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._poll)
        self.cancel.clicked.connect(lambda: control.cancel.set())
        # Python waits for the thread before it exits.
        self.destroyed.connect(lambda: control.cancel.set())
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(lambda: control.cancel.set())

    @property
    def running(self) -> bool:
        return self._task is not None

    def start[T](self, work: Callable[[Control], T], show: Callable[[T], None]) -> None:
        """Call `work` on another thread, and then `show` with its result on this one."""
        self._control.cancel.clear()
        self._control.done = 0.0
        pool = ThreadPoolExecutor(1, thread_name_prefix="structnoise-napari")
        self._task = pool.submit(work, self._control), show
        pool.shutdown(wait=False)
        self.cancel.setEnabled(True)
        self.busy.emit(True)
        self._timer.start()

    def _poll(self) -> None:
        if self._task is None:
            return
        future, show = self._task
        # A range of 0 shows activity, while the model loads and the fit check runs.
        self.bar.setMaximum(100 if self._control.done else 0)
        self.bar.setValue(round(100 * self._control.done))
        if not future.done():
            return
        self._timer.stop()
        self._task = None
        self.bar.setMaximum(100)
        self.bar.reset()
        self.cancel.setEnabled(False)
        self.busy.emit(False)
        error = future.exception()
        if self._control.cancel.is_set():
            self.stopped.emit("Cancelled.")
        elif isinstance(error, StructnoiseError):
            self.stopped.emit(f"No result: {str(error).removeprefix('array: ')}")
        elif error:
            self.stopped.emit(f"No result: {type(error).__name__}: {error}")
            # A fault in the code: napari shows its traceback.
            raise error
        else:
            show(future.result())
