"""The merger's loss: its error over that of the plane alone, on crops of the stored clips."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.arrays import Array
from structnoise_infer.neighbours.merger import CELL
from structnoise_infer.neighbours.samples import WIDTHS
from structnoise_train.config import Schedule
from structnoise_train.neighbours.network import Merger, Planes

_PAIRS = (1, 2, 2, 3, 4, 4, 4, 6)
_SIDES = (48, 48, 64, 64, 96)
_HELD_OUT = 16


class Batch(NamedTuple):
    """Each crop comes twice in a row, around planes that lie `lags` apart.

    `own` stacks a clip's four parts and the size of the truth's change. `others` is as the merger takes it.
    """

    own: Tensor
    others: Tensor
    lags: Tensor


class MergerTask:
    epoch_steps = 1

    def __init__(self, schedule: Schedule, clips: Array, device: torch.device, seed: int) -> None:
        held = max(1, len(clips) // _HELD_OUT)
        self.clips, self.held_out, self.device = clips[held:], clips[:held], device
        self.schedule = schedule
        torch.manual_seed(seed)
        self.network = Merger().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def renew(self, averaged: Merger, step: int, rng: np.random.Generator) -> None:
        """The clips stay the same."""

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        side = int(rng.choice(_SIDES))
        count = (self.schedule.crops(side, self.device.type) + 1) // 2
        clips = [self.clips[n] for n in rng.integers(len(self.clips), size=count)]
        return self.judge(self.network, self._batch(clips, side, int(rng.choice(_PAIRS)), rng))

    def validate(self, averaged: Merger) -> float:
        return float(np.mean([float(self.judge(averaged, batch)[0]) for batch in self.trials]))

    @cached_property
    def trials(self) -> list[Batch]:
        rng, starts = np.random.default_rng(0), range(0, len(self.held_out), 8)
        return [self._batch(list(self.held_out[start : start + 8]), 64, 4, rng) for start in starts]

    def judge(self, network: Merger, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        estimate, variance, residual, truth, change = batch.own.chunk(5, 1)
        distances = torch.arange(1.0, batch.others.shape[2] + 1, device=self.device).view(-1, 1, 1, 1)
        merged = network(Planes(estimate, variance, residual), Planes(*batch.others), distances)
        mask, before = (variance > 0).float(), estimate - truth
        error, typical = before + merged.correction, variance.mean((1, 2, 3), True) + 1e-9
        # A change that is smeared or shown early misleads more than its squared error says.
        weights = 1 + 7 * change**2 / (change**2 + 40 * variance + 1e-9)
        # Dim regions count too, where the errors are far smaller than in bright ones.
        weights = weights * mask / (F.avg_pool2d(variance, 5, 1, 2) + 2 * typical) * 3
        ours, theirs = (F.avg_pool2d(weights * one**2, 8) for one in (error, before))
        alone = theirs.mean((1, 2, 3)) + 0.05
        share = (ours.mean((1, 2, 3)) + 0.05) / alone
        harm = (ours - theirs).relu().mean((1, 2, 3)) / alone
        loss = 0.3 * share.log() + share.sqrt() + (share - 1).relu() + 0.5 * harm
        # Light that is added or lost over whole regions adds little to the error, and spoils measurements.
        for side in (16, error.shape[-1]):
            means = [F.avg_pool2d(one * mask, side).square().mean((1, 2, 3)) for one in (error, before)]
            loss = loss + 0.12 * (means[0] + 0.5 * means[1] + 8 * typical.flatten() / side**2).log()

        surprise = error.detach() * mask * ((variance + 1 - mask) * merged.log_gain.exp()).rsqrt()
        squared = surprise.square()
        squared = squared.clamp(max=50) + 50 * (squared / 50).clamp(min=1).log()
        loss = loss + 0.15 * (squared + merged.log_gain).mean((1, 2, 3))
        lasting = _lasting_loss(surprise.detach(), merged.shares, batch.lags)
        figures = {
            "gain_db": -10 * share.log10().mean(),
            "harmed": (share > 1.02).float().mean(),
            "lasting": lasting,
        }
        return loss.mean() + 0.05 * lasting, figures

    def _batch(self, clips: list[Array], side: int, pairs: int, rng: np.random.Generator) -> Batch:
        own, others, lags = [], [], []
        offsets = np.arange(1, pairs + 1)[:, None] * [-1, 1]
        for clip in clips:
            top, left = rng.integers(np.subtract(clip.shape[2:], side - 1))
            crop = clip[..., top : top + side, left : left + side]
            crop = np.flip(
                crop.mT if rng.random() < 0.5 else crop, tuple(1 + np.flatnonzero(rng.random(3) < 0.5))
            )
            # A model's variance may be somewhat off, and so its sd is no exact unit.
            scales = np.array([1, np.exp(rng.normal(0, 0.2)), 1, 1], np.float32)
            crop, count = crop * scales[:, None, None, None], crop.shape[1]
            odds = np.minimum(np.arange(count) + 1.5, np.arange(count)[::-1] + 1.5)
            centres = rng.choice(count, 2, replace=False, p=odds / odds.sum())
            for centre in centres:
                at = centre + offsets
                around = crop[:3, at.clip(0, count - 1)]
                around[1, (at < 0) | (at >= count)] = 0
                change = np.abs(crop[3, at[0].clip(0, count - 1)] - crop[3, centre]).max(0, keepdims=True)
                own.append(np.concatenate([crop[:, centre], change]))
                others.append(around)
            lags.append(abs(int(centres[1]) - int(centres[0])))
        parts = np.array(own), np.stack(others, 1), np.array(lags, np.float32)
        return Batch(*(torch.from_numpy(part).to(self.device) for part in parts))


def _lasting_loss(errors: Tensor, shares: Tensor, lags: Tensor) -> Tensor:
    """The Gaussian likelihood of two planes' errors, as means over cells, given the `shares`' correlation."""
    cells = torch.unflatten(F.avg_pool2d(errors.clamp(-6, 6), CELL), 0, (-1, 2))
    first, second = (cells / (cells.square().mean((1, 2, 3, 4), True) + 1e-6).sqrt()).unbind(1)
    overlaps = (1 - lags[:, None] / torch.tensor([*WIDTHS, torch.inf], device=lags.device)).relu()
    both = torch.unflatten((shares + 1e-6).sqrt(), 0, (-1, 2)).prod(1)
    correlation = 0.99 * (both * overlaps[..., None, None]).sum(1, True)
    rest = 1 - correlation**2
    return ((first**2 + second**2 - 2 * correlation * first * second) / rest + rest.log()).mean()
