"""A loaded model that does not encode for the fit check what it has just encoded for the result."""

from typing import Any

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.runtime import Resident

# In noise sd. The fit check shifts its pixels there and back, which rounds them.
_ROUNDING = 1e-5


class Remembering(Model):
    """For one task. It shares all that `model` has loaded."""

    def __init__(self, model: Model) -> None:
        vars(self).update(vars(model))
        self._model, self._recalling = model, False
        self._encoded: list[tuple[Float32, dict[str, Resident]]] = []

    # What is cached for a model holds for this one too.
    def __hash__(self) -> int:
        return hash(self._model)

    def __eq__(self, other: object) -> bool:
        return self._model is getattr(other, "_model", other)

    def encode(self, window: Float32, outputs: list[str], **options: Any) -> dict[str, Resident]:
        for seen, found in self._encoded if self._recalling else ():
            alike = seen.shape == window.shape and np.abs(seen - window).max() < _ROUNDING
            if alike and found.keys() >= set(outputs):
                return found
        found = self._model.encode(window, outputs, **options)
        if not self._recalling:
            self._encoded.append((window.copy(), dict(found)))
        return found

    def start_recalling(self) -> None:
        """From now on, answer for nearly equal pixels from memory. Good for a check, never for a result."""
        self._recalling = True
