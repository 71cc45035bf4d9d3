"""The decoder, run again and again on buffers that stay on its device, at fixed addresses."""

from collections.abc import Callable, Mapping

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.latents import FINEST_STRIDE
from structnoise_infer.engine.moments import SQUARE
from structnoise_infer.engine.runtime import Graph, Resident

STATE = ["row_keys", "column_keys", "total", "squares"]
DECODED = [*(f"next_{name}" for name in STATE), "deviations"]
# The first step, then each of the two recordings as it is made and as it is replayed.
_TRIAL_STEPS = 5


def first_inputs(
    contexts: Mapping[str, Array | Resident], keys: tuple[Array, Array]
) -> dict[str, Array | Resident]:
    sides = (along.shape[-1] * FINEST_STRIDE // SQUARE for along in keys)
    zeros = np.zeros((keys[0].shape[1], SQUARE**2, *sides), np.float32)
    return {**contexts, **dict(zip(STATE, (*keys, zeros, zeros), strict=True))}


class Sampler:
    """For one shape of window and batch, and one thread at a time.

    `contexts` may be refilled between calls, and `source` is the window that they came from.
    Each step reads the keys and sums that the last one wrote, so two sets of buffers take turns. Only the
    first step takes anything from the host.
    """

    def __init__(self, graph: Graph, contexts: Mapping[str, Array | Resident]) -> None:
        self.source: Array | None = None
        # Attributes are freed in this order, and each of these needs the ones after it.
        self._replays: list[Callable[[], None]] | None = None
        self._buffers: list[dict[str, Resident]] = [{}, {}]
        self.contexts, self.graph = contexts, graph

    @property
    def replaying(self) -> bool:
        """Whether steps are replayed from the device's recording of them."""
        return bool(self._replays)

    def sums(self, keys: tuple[Array, Array], steps: int, keep: int, check: Callable[[], None]) -> Float32:
        """The total, the squares and the first `keep` deviations, each as (SQUARE², rows, columns).

        Each member of the keys' batch gives `steps` samples in a row.
        """
        if self.graph.records and self._replays is None and steps > _TRIAL_STEPS:
            self._record(keys, check)
        return self._sums(keys, steps, keep, check, self._replays)

    def _record(self, keys: tuple[Array, Array], check: Callable[[], None]) -> None:
        """A recording that went wrong gives no error, so it is used only if it repeats the plain steps."""
        plain = self._sums(keys, _TRIAL_STEPS, 0, check, None)
        replays = [self.graph.recording(self._inputs(turn), self._buffers[turn]) for turn in (0, 1)]
        replayed = self._sums(keys, _TRIAL_STEPS, 0, check, replays)
        self._replays = replays if np.allclose(replayed, plain, rtol=1e-4, atol=1e-5) else []

    def _sums(
        self,
        keys: tuple[Array, Array],
        steps: int,
        keep: int,
        check: Callable[[], None],
        replays: list[Callable[[], None]] | None,
    ) -> Float32:
        start = first_inputs(self.contexts, keys)
        found = np.empty((2 + keep, *start["total"].shape[1:]), np.float32)
        for step in range(steps):
            check()
            turn = step % 2
            if step and replays:
                replays[turn]()
            else:
                inputs = self._inputs(turn) if step else start
                self._buffers[turn] = self.graph.run(inputs, DECODED, into=self._buffers[turn])
            if len(kept := found[2 + step :: steps]):
                kept[:] = self.graph.fetch(self._buffers[turn]["deviations"])[: len(kept)]
        for target, name in zip(found, ("next_total", "next_squares"), strict=False):
            self.graph.fetch(self._buffers[(steps - 1) % 2][name]).sum(0, out=target)
        return found

    def _inputs(self, turn: int) -> dict[str, Array | Resident]:
        return {**self.contexts, **{name: self._buffers[1 - turn][f"next_{name}"] for name in STATE}}
