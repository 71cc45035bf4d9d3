"""The merger. It weighs each neighbour by how well it agrees, pools them, and corrects the plane.

Everything it sees is a difference over the plane's own sd, so one merger serves every model and any units.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.neighbours.merger import CELL
from structnoise_infer.neighbours.samples import WIDTHS
from structnoise_train.networks.ladder import precision
from structnoise_train.networks.unet import Block, UNet, activate

_WIDTH, _WIDTHS = 32, (32, 32, 48)
_POOLS, _TERMS = 2, 8
# A neighbour that is this many sd off loses half of its weight, whatever the network says.
_FAR_OFF = 5.0


class Planes(NamedTuple):
    """What a model made of planes alone. A variance of 0 marks a pixel, or a whole plane, that is absent."""

    estimate: Tensor
    variance: Tensor
    residual: Tensor


class Merged(NamedTuple):
    """`correction` is added to the estimate, and `log_gain` to the logarithm of the variance.

    For each cell, `shares` split the error by how long it lasts: for each of WIDTHS planes, or for good.
    `sd` is the plane's own, smoothed, and `used` goes from 0 to 1 as neighbours agree.
    """

    correction: Tensor
    log_gain: Tensor
    shares: Tensor
    sd: Tensor
    used: Tensor


class _Corrector(UNet):
    """Takes the pooled features at its second level."""

    def fall(self, level: int, state: Tensor, steering: tuple[Tensor, ...]) -> Tensor:
        return super().fall(level, sum(steering, state), ())


class Merger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.own_stem, self.pair_stem = (nn.Conv2d(4, _WIDTH, CELL, CELL) for _ in range(2))
        self.figure_stem, self.alone, self.together = (
            nn.Conv2d(16, _WIDTH, 1),
            Block(_WIDTH, (3, 1)),
            Block(_WIDTH, (3, 1)),
        )
        self.common, self.pooled = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1), nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.weight_out = nn.Conv2d(_WIDTH, 2 * _POOLS * 4, 1)
        self.corrector = _Corrector(12, _TERMS + 2, _WIDTHS, light=1)
        self.share_out = nn.Conv2d(_WIDTH, len(WIDTHS) + 1, 1)
        for layer in (self.weight_out, self.corrector.out, self.share_out):
            for parameter in layer.parameters():
                parameter.data *= 0.1

    def forward(self, own: Planes, others: Planes, distances: Tensor) -> Merged:
        """`own` are (B, 1, H, W), and `others` (B, pairs, 2, H, W): the planes before and after.

        Neighbours go in pairs, since steady change cancels in a pair's mean. `distances` is (pairs, 1, 1, 1).
        """
        mask = (own.variance > 0).float()
        present = (others.variance > 0).float() * mask[:, None]
        sd = (_smooth(_smooth(own.variance)) / _smooth(_smooth(mask)).clamp(min=1e-3)).clamp(min=1e-20).sqrt()
        gaps = (others.estimate - own.estimate[:, None]) * present / sd[:, None]
        noise_sd = _noise_sd(own.residual, others.residual, mask, present) + 0.2 * sd
        grain, grains = own.residual / noise_sd, others.residual * present / noise_sd[:, None]

        coverage = _smooth(mask).clamp(min=1e-3)
        near = _smooth(own.estimate * mask) / coverage
        wide = enlarged(
            local_mean(F.avg_pool2d(own.estimate * mask, CELL), 1)
            / local_mean(F.avg_pool2d(mask, CELL), 1).clamp(min=1e-3)
        )
        details = torch.cat([3 * (own.estimate - near), own.estimate - wide], 1) * mask / sd
        seen = torch.cat([_limited(details) / 2, _limited(grain), (noise_sd / sd).log()], 1)

        weights, pooled = self._weigh(
            seen, gaps, grains, others.variance * (mask / sd**2)[:, None], distances
        )
        terms, views = [], []
        for chunk in weights.chunk(_POOLS, 2):
            weight = chunk * present
            count = 1 + _total(weight)
            terms += [
                _total(weight * gaps) / count,
                _limited((grain + _total(weight * grains)) / count.sqrt()),
            ]
            views.append(count.log())
        smoothed = [_smooth(term) for term in terms]
        levels = (own.variance / sd**2 + 0.01).log() * mask
        inputs = torch.cat([seen, _limited(torch.cat(terms, 1)), *views, levels, mask], 1)
        with precision(mask):
            found, features = self.corrector.run(inputs, [(), (pooled,), ()])
            shares = self.share_out(features[1]).float()
        *gates, free, log_gain = found.chunk(_TERMS + 2, 1)
        # With no neighbour that agrees, the plane stays exactly as it is.
        used = 1 - (-views[0] - views[1]).exp()
        detail = used * (free + sum(map(torch.mul, gates, [*terms, *smoothed], strict=True)) / 2)
        log_gain = used * log_gain.clamp(-5, 3) - views[0] / 2
        return Merged(sd * (terms[0] + detail), log_gain, shares.softmax(1), sd, used)

    def _weigh(
        self, seen: Tensor, gaps: Tensor, grains: Tensor, variances: Tensor, distances: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Weights (B, pairs, 2 × _POOLS, H, W) for the pixels of each side, and features of all pairs."""
        lead, flat = gaps.shape[:2], [one.flatten(0, 1) for one in (gaps, grains, variances)]
        both = flat[0][:, :1] + flat[0][:, 1:]
        fine = F.avg_pool2d(flat[0] * flat[0], 2)
        power, bend = F.avg_pool2d(fine, 2), F.avg_pool2d(both * both, CELL)
        offset = local_mean(F.avg_pool2d(flat[0], CELL), 3)
        # Noise that repeats from plane to plane would pass for the specimen.
        repeats = local_mean(F.avg_pool2d((_limited(grains) * seen[:, None, 2:3]).flatten(0, 1), CELL), 4)
        variance = F.avg_pool2d(flat[2], CELL)
        powers = [power, bend, local_mean(bend, 3), (local_mean(power, 3) - offset**2).relu(), variance]
        figures = [
            (torch.cat(powers, 1) + 0.05).log() / 2,
            _limited(offset),
            3 * repeats,
            (variance > 0).float(),
        ]
        nearness = (1 / distances).repeat(lead[0], 1, 1, 1)
        figures += [2 * nearness * torch.ones_like(bend), nearness.log() * torch.ones_like(bend)]
        planes = _limited(torch.cat(flat[:2], 1)).contiguous(memory_format=torch.channels_last)
        there = torch.unflatten(figures[3].amax(1, True), 0, lead)
        with precision(seen):
            own = self.own_stem(seen.contiguous(memory_format=torch.channels_last))
            state = self.pair_stem(planes) + self.figure_stem(
                torch.cat(figures, 1).contiguous(memory_format=torch.channels_last)
            )
            state = self.alone(_added(state, own, lead))
            # Nearer planes count for more, and absent ones for nothing.
            counts = (there / distances).to(state.dtype)
            counts = counts / (counts.sum(1, True) + 0.25)
            common = self.common((torch.unflatten(activate(state), 0, lead) * counts).sum(1))
            state = activate(self.together(_added(state, common, lead)))
            pooled, logits = (
                self.pooled((torch.unflatten(state, 0, lead) * counts).sum(1)),
                self.weight_out(state),
            )
        logits = 2 * F.pixel_shuffle(logits.float(), 2) + nearness.log() / 2
        weights = 1.5 * logits.sigmoid() / (1 + fine / _FAR_OFF**2).repeat(1, _POOLS, 1, 1)
        return torch.unflatten(F.interpolate(weights, scale_factor=2), 0, lead), pooled


def _limited(values: Tensor) -> Tensor:
    """Linear up to a few units, and never over 8."""
    return 8 * values / (64 + values * values).sqrt()


def _added(pairs: Tensor, own: Tensor, lead: torch.Size) -> Tensor:
    return (torch.unflatten(pairs, 0, lead) + own[:, None]).flatten(0, 1)


def _total(planes: Tensor) -> Tensor:
    """Over all neighbours."""
    sides = planes.sum(1)
    return sides[:, :1] + sides[:, 1:]


def _smooth(planes: Tensor) -> Tensor:
    """A binomial blur of 3×3 pixels. Zeros lie beyond the edges."""
    padded = F.pad(planes, (1, 1, 1, 1))
    rows = padded[:, :, :-1] + padded[:, :, 1:]
    rows = rows[:, :, :-1] + rows[:, :, 1:]
    both = rows[..., :-1] + rows[..., 1:]
    return (both[..., :-1] + both[..., 1:]) / 16


def local_mean(cells: Tensor, radius: int) -> Tensor:
    side = 2 * radius + 1
    rows = F.avg_pool2d(cells, (side, 1), 1, (radius, 0), count_include_pad=False)
    return F.avg_pool2d(rows, (1, side), 1, (0, radius), count_include_pad=False)


def enlarged(cells: Tensor) -> Tensor:
    return F.interpolate(cells, scale_factor=CELL, mode="bilinear")


def _noise_sd(own: Tensor, others: Tensor, mask: Tensor, present: Tensor) -> Tensor:
    """The local size of all planes' residuals. Unlike a mean square, it is little moved by a spike."""
    sums, counts = (
        local_mean(F.avg_pool2d(one, CELL), 1)
        for one in (own.abs() + _total(others.abs() * present), mask + _total(present))
    )
    return enlarged(1.25 * sums / counts.clamp(min=1e-3))
