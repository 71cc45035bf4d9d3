"""A limit on what the networks may remove. Stripes are dense, so a lone line of some width is a specimen.

A file's spectra cannot tell the two apart, and a network that trusts them would erase a straight fibre.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_train.general.views import lesser

# Runs are so many cells of so many pixels long, and are compared with so many cells on either side.
_CELL, _RUN, _BESIDE = 8, 5, 7
# Each pair says where putting back begins, and where it is complete. In sd of the runs nearby:
_STANDS_OUT = 3.5, 5.0
# The lower of its two sides over its peak, which is 0 for a bad line of one or two pixels:
_WIDE = 0.2, 0.4
# The mean sign of its pixels, which a spike or a bad line that crosses it hardly moves:
_LASTS = 0.2, 0.4
_SKIRT, _STEEP, _TINY = 4, 20, 1e-4


def lone_lines(removed: Tensor, mask: Tensor, told: Tensor) -> tuple[Tensor, Tensor]:
    """What must be put back, and the variance that this adds.

    `told` is 1 if the user has said that whatever runs down the columns is noise, and otherwise 0.
    """
    upright, first = ((1 - told) * one for one in _upright(removed, mask))
    level, second = (one.mT for one in _upright((removed - upright).mT, mask.mT))
    return upright + level, first + second


def _upright(removed: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    planes = torch.cat([removed, (_STEEP * removed).clamp(-1, 1), mask], 1)
    sums, signs, counts = _mean(F.avg_pool2d(planes, (_CELL, 1)), (_RUN, 1)).chunk(3, 1)
    weights, counts = _ramp(counts, 0, 0.3), counts.clamp(min=0.3)
    runs = sums / counts
    height = _mean(runs, (1, 3)).abs()
    sd, padded = _robust_sd(height, weights), F.pad(runs, (1, 1))
    shoulders = lesser(lesser(padded[..., :-2], padded[..., 2:]), runs).abs()
    peak = F.max_pool2d(runs.abs(), (1, 2 * _SKIRT + 1), 1, (0, _SKIRT))
    lone = _ramp(height / sd, *_STANDS_OUT) * _ramp(shoulders / peak.clamp(min=_TINY), *_WIDE)
    lone = lone * _ramp(_mean(signs / counts, (1, 3)).abs(), *_LASTS)
    lone = _mean(F.max_pool2d(lone, (3, 2 * _SKIRT - 1), 1, (1, _SKIRT - 1)), (1, 3))
    found = torch.cat([lone * runs, lone * (3 * sd.square() + (1 - lone) * height.square())], 1)
    back, variance = F.interpolate(found, scale_factor=(_CELL, 1), mode="bilinear").chunk(2, 1)
    return back * mask, variance


def _robust_sd(sizes: Tensor, weights: Tensor) -> Tensor:
    """From the absolute values nearby. The lines that are looked for hardly raise it."""

    def nearby(values: Tensor) -> Tensor:
        cells = F.avg_pool2d(torch.cat([values * weights, weights], 1), (1, _CELL))
        sums, counts = _mean(cells, (_RUN, 2 * _BESIDE + 1)).chunk(2, 1)
        return F.interpolate(sums / counts.clamp(min=1e-3), scale_factor=(1, _CELL), mode="bilinear")

    # The factors make each figure the sd of a Gaussian.
    rough = 1.89 * nearby(sizes.clamp(min=_TINY).log()).exp()
    return 1.28 * nearby(sizes.minimum(2 * rough)) + _TINY


def _mean(values: Tensor, sides: tuple[int, int]) -> Tensor:
    rows, columns = (side // 2 for side in sides)
    return F.avg_pool2d(F.pad(values, (columns, columns, rows, rows)), sides, 1)


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
