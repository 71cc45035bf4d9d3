"""The one training loop: a time budget, averaged weights, validation, and a checkpoint to resume from."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from structnoise_infer.errors import InputError, TrainingError
from structnoise_train.config import Schedule
from structnoise_train.loop import ranks
from structnoise_train.loop.checkpoint import load_checkpoint, save_checkpoint
from structnoise_train.loop.muon import Muon

_SAVE_SECONDS = 30.0
_ROUNDS, _FIRST_ROUND_STEPS = 12, 1000
_MAX_SKIPS, _MAX_ROLLBACKS = 25, 2
_WEIGHT_DECAY = 0.06
# Validation is noisy and does not score all that training improves, so a near tie goes to later weights.
_TIE = 0.003
# A round whose validation loss is this far above the best has gone astray.
_ASTRAY = 0.5


class Task[Network: nn.Module](Protocol):
    network: Network
    epoch_steps: int

    def renew(self, averaged: Network, step: int, rng: np.random.Generator) -> None:
        """Called before each round of steps."""

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        """One batch's loss, and figures to log."""

    def validate(self, averaged: Network) -> float:
        """The loss on held-out data, in nats a pixel."""


@dataclass
class Record:
    """How far a network has come. `history` has a row of mean figures for each round."""

    steps: int = 0
    seconds: float = 0.0
    best_loss: float = math.inf
    best_step: int = 0
    stale: int = 0
    rate_factor: float = 1.0
    skipped: int = 0
    rollbacks: int = 0
    finished: bool = False
    history: list[dict[str, float]] = field(default_factory=list)


class _Loss[Network: nn.Module](nn.Module):
    """A task's loss as a module, which is what DistributedDataParallel wraps."""

    def __init__(self, task: Task[Network]) -> None:
        super().__init__()
        self.network, self.loss = task.network, task.loss

    def forward(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        return self.loss(step, done, rng)


class Trainer[Network: nn.Module]:
    """Trains a task's network, carrying on from `checkpoint` if that exists.

    Under torchrun each rank draws its own batches, and the gradients are averaged.
    """

    def __init__(self, task: Task[Network], schedule: Schedule, checkpoint: Path, seed: int) -> None:
        self.task, self.schedule, self.checkpoint, self.seed = task, schedule, checkpoint, seed
        self.averaged, self.best = (
            copy.deepcopy(task.network).requires_grad_(False).eval() for _ in range(2)
        )
        self._weights: list[Tensor] = list(task.network.parameters())
        self._averages: list[Tensor] = list(self.averaged.parameters())
        self.optimisers = _optimisers(task.network, schedule)
        self.record = Record()
        self._loss: nn.Module = _Loss(task)
        if checkpoint.exists():
            saved = load_checkpoint(checkpoint)
            self.record = Record(**saved["record"])
            _restore(self._parts(), saved["parts"], checkpoint)

    def adopt(self, weights: dict[str, Tensor]) -> None:
        """Take weights that were trained elsewhere as the result."""
        self.averaged.load_state_dict(weights)
        self._close_round({})
        self.record.finished = True

    def run(self, seconds: Callable[[], float], tick: Callable[[], None]) -> None:
        """Train until `seconds()`, earlier runs included, are spent. `tick` is called after each step."""
        record = self.record
        if ranks.size() > 1 and not record.finished:
            self._loss = DistributedDataParallel(_Loss(self.task), find_unused_parameters=True)
        rng = np.random.default_rng([self.seed, record.steps, ranks.rank()])
        torch.manual_seed(int(rng.integers(2**63)))
        started, saved = time.monotonic() - record.seconds, time.monotonic()

        def done() -> float:
            record.seconds = time.monotonic() - started
            steps = record.steps / self.schedule.max_steps if self.schedule.max_steps else 0
            return ranks.led(lambda: max(record.seconds / seconds(), steps))

        try:
            while not record.finished:
                self.task.renew(self.averaged, record.steps, rng)
                figures: dict[str, list[Tensor]] = defaultdict(list)
                last_share, last_step = self._round_end(share := done())
                while True:
                    for name, value in self._step(min(share, 1), rng).items():
                        figures[name].append(value.detach())
                    tick()
                    if time.monotonic() - saved > _SAVE_SECONDS:
                        self._save()
                        saved = time.monotonic()
                    if (share := done()) >= last_share or record.steps >= last_step:
                        break
                self._close_round(
                    {name: float(torch.stack(values).mean()) for name, values in figures.items()}
                )
                record.finished = done() >= 1 or 0 < self.schedule.patience <= record.stale
        except KeyboardInterrupt:
            self._save()
            raise
        self._save()

    def result(self) -> Network:
        """The averaged weights that did best on the held-out data."""
        _require_weights(self.record, self.checkpoint)
        return self.best

    def _round_end(self, done: float) -> tuple[float, int]:
        """The share of the budget and the step, either of which ends the round that starts now."""
        steps = self.record.steps
        if self.schedule.decay != "budget":
            return 1, steps + self.task.epoch_steps
        # However long the run, its first rounds are short: the network changes fastest then.
        return min(1, (math.floor(done * _ROUNDS) + 1) / _ROUNDS), max(_FIRST_ROUND_STEPS, 3 * steps)

    def _step(self, done: float, rng: np.random.Generator) -> dict[str, Tensor]:
        record = self.record
        factor = record.rate_factor
        if self.schedule.decay == "budget":
            factor *= min(
                max(0.01 + 30 * done, record.steps / 400), (record.steps + 1) / 20, 1, 1.6 * (1.01 - done)
            )
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        loss, figures = self._loss(record.steps, done, rng)
        torch.autograd.backward(loss)
        norm = nn.utils.clip_grad_norm_(self._weights, self.schedule.clip, foreach=True)
        record.steps += 1
        if not ranks.led(lambda: bool(torch.isfinite(loss.detach() + norm))):
            record.skipped += 1
            can_go_back = math.isfinite(record.best_loss) and record.rollbacks < _MAX_ROLLBACKS
            if record.skipped >= _MAX_SKIPS and can_go_back:
                self._roll_back()
            elif record.skipped >= _MAX_SKIPS:
                raise TrainingError(
                    f"the loss was not finite for {_MAX_SKIPS} steps in a row, so nothing was exported. "
                    "Look for extreme values in the data, or try another --seed."
                )
            return {}
        record.skipped = 0
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * factor
            optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._weights, 1 / (1 + record.steps / 30))
        return {"loss": loss, **figures}

    def _close_round(self, figures: dict[str, float]) -> None:
        record = self.record
        # The same draws every time, so that rounds differ by their weights alone.
        with torch.no_grad(), torch.random.fork_rng():
            torch.manual_seed(self.seed)
            loss = ranks.led(lambda: self.task.validate(self.averaged))
        if math.isfinite(record.best_loss) and not loss <= record.best_loss + _ASTRAY:
            self._roll_back()
        elif math.isfinite(loss) and record.best_step < self.schedule.settle_steps:
            record.best_loss = math.inf
        record.stale = 0 if loss < record.best_loss else record.stale + 1
        if math.isfinite(loss) and loss <= record.best_loss + _TIE:
            record.best_loss, record.best_step = min(loss, record.best_loss), record.steps
            self.best.load_state_dict(self.averaged.state_dict())
        if self.schedule.decay == "epoch":
            record.rate_factor *= 0.99
        elif self.schedule.decay == "plateau" and record.stale and record.stale % 11 == 0:
            record.rate_factor /= 2
        record.history.append(
            {"step": record.steps, "seconds": record.seconds, "validation": loss, **figures}
        )

    def _roll_back(self) -> None:
        """Go back to the last good weights, and carry on at half the rate."""
        for network in (self.task.network, self.averaged):
            network.load_state_dict(self.best.state_dict())
        for optimiser in self.optimisers:
            optimiser.state.clear()
        self.record.rate_factor /= 2
        self.record.rollbacks += 1
        self.record.skipped = 0

    def _parts(self) -> list[nn.Module | torch.optim.Optimizer]:
        return [self.task.network, self.averaged, self.best, *self.optimisers]

    def _save(self) -> None:
        if ranks.rank():
            return
        parts = [part.state_dict() for part in self._parts()]
        save_checkpoint(self.checkpoint, {"record": asdict(self.record), "parts": parts})


def load_best(network: nn.Module, checkpoint: Path) -> Record:
    """Give `network` the weights that `Trainer.result` would, and freeze it."""
    saved = load_checkpoint(checkpoint)
    _require_weights(record := Record(**saved["record"]), checkpoint)
    _restore([network.requires_grad_(False).eval()], saved["parts"][2:3], checkpoint)
    return record


def _restore(parts: list[nn.Module | torch.optim.Optimizer], states: list[Any], checkpoint: Path) -> None:
    try:
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{checkpoint}: holds another network than this run's. Train anew, with another --out."
        ) from error


def _require_weights(record: Record, checkpoint: Path) -> None:
    if not math.isfinite(record.best_loss):
        raise TrainingError(f"{checkpoint}: training has reached no weights with a finite loss.")


def _optimisers(network: nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    if schedule.optimiser == "adamax":
        return [torch.optim.Adamax(network.parameters(), schedule.rate)]
    inner: list[Tensor] = []
    quick: list[Tensor] = []
    rest: list[Tensor] = []
    for name, parameter in network.named_parameters():
        # Muon suits the kernels between hidden layers, and not those that face the image or the latents.
        hidden = parameter.dim() == 4 and not ("stem" in name or "out." in name)
        hidden = hidden and (parameter.shape[-1] > 1 or name.endswith(("first.weight", "second.weight")))
        others = quick if name.startswith(schedule.quick) else rest
        (inner if hidden and schedule.optimiser == "muon" else others).append(parameter)
    rate = schedule.rate * (schedule.cuda_factor if rest[0].is_cuda else 1)
    adam = partial(torch.optim.Adam, betas=(0.9, 0.99), fused=True)
    return [
        adam(rest, rate),
        *([Muon(inner, schedule.muon_factor * rate, _WEIGHT_DECAY)] if inner else []),
        *([adam(quick, schedule.muon_factor * schedule.rate)] if quick else []),
    ]
