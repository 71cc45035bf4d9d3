"""A run's time budget, and how it tells its progress."""

import time
from collections.abc import Callable
from typing import Any

from structnoise_infer.errors import UsageError
from structnoise_train.loop import ranks
from structnoise_train.loop.trainer import Trainer
from structnoise_train.options import Observer

MAX_MINUTES = 30 * 24 * 60


class Clock:
    """`total` is the budget in seconds. What a resumed run has trained already counts as spent."""

    def __init__(self, minutes: float, observer: Observer | None) -> None:
        if not 0 < minutes <= MAX_MINUTES:
            raise UsageError(f"minutes is {minutes}; it must be above 0 and at most {MAX_MINUTES}.")
        self.total, self._started = 60 * minutes, time.monotonic()
        self.observer = observer if observer and not ranks.rank() else Observer()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def tell(self, stage: str) -> None:
        self.observer.progress(stage, self.spent / self.total)

    def run(self, trainer: Trainer[Any], stage: str, share: Callable[[float], float]) -> None:
        """Train for `share(left)` seconds, where `left` is what the earlier stages have left."""
        left = self.total - self.spent
        self._started -= trainer.record.seconds
        trainer.run(lambda: share(left), lambda: self.tell(stage))

    def run_last(self, trainer: Trainer[Any], stage: str, seconds: float, steps: int = 0) -> None:
        """Train for all that is left, less an export that takes `seconds` and the time of so many steps."""

        def share(left: float) -> float:
            finish = seconds + steps * trainer.record.seconds / max(trainer.record.steps, 1)
            return max(left - finish, left / 2, 0.1 * self.total)

        self.run(trainer, stage, share)
        self.tell("export")
