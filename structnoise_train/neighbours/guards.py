"""Fixed rules that follow the merger in its graph.

A faint change of a wide region is clear in the region's sum, though no cell shows it. The network would
take it for the first stage's error, and smooth it over time.
"""

import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.neighbours.merger import CELL
from structnoise_infer.neighbours.noise import WIDE
from structnoise_train.neighbours.network import Merged, enlarged, local_mean

# In cells.
_RADII, _SURROUNDINGS = (1, 2, 4), WIDE // CELL // 2
_UNUSUAL, _EXPLAINED = 2.0, 3.0
# The mean square of a normal variable over its geometric mean.
_TO_MEAN = 3.56


def guarded(merged: Merged, wide_sd: Tensor) -> Merged:
    """`wide_sd` is what structured noise leaves in the mean of a square of WIDE pixels."""
    kept, open_to = _usual(merged.correction / merged.sd), merged.sd * merged.used
    # The light of a wide region may move only as far as stripes or streaks explain.
    moved, room = (local_mean(F.avg_pool2d(one, CELL), _SURROUNDINGS) for one in (merged.correction, open_to))
    explained = 1 / (1 + (moved / (_EXPLAINED * wide_sd + 1e-6)).clamp(-30, 30) ** 4)
    correction = merged.correction - open_to * enlarged((1 - explained) * moved / (room + 1e-6))
    return merged._replace(correction=kept * correction, log_gain=kept * merged.log_gain)


def _usual(correction: Tensor) -> Tensor:
    """Near 0 where a region's correction, in sd, stands out from those around it, and otherwise near 1."""
    cells, doubts = F.avg_pool2d(correction, CELL), []
    for radius in _RADII:
        power = local_mean(cells, radius).square()
        around = _TO_MEAN * local_mean((power + (0.3 / (2 * radius + 1)) ** 2).log(), _SURROUNDINGS).exp()
        doubts.append((power / (_UNUSUAL**2 * around)).clamp(max=1e3) ** 3)
    return enlarged(1 / (1 + local_mean(sum(doubts[1:], doubts[0]), 1)))
