"""How well samples describe the error of a region's mean: the continuous ranked probability score (CRPS)."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.frozen.error_field import BANDS, PARAMETERS, ErrorField, box_gains

# A side is cut down to the planes' own.
_SQUARES, _LINES = (
    (1, 3, 8, 16, 32, 64, 128),
    ((2, 1), (8, 1), (32, 1), (32, 4), (128, 1), (512, 1), (512, 16)),
)
_FIT_STEPS, _FIT_PIXELS = 80, 2**17
_MATCHING, _LEAST_MATCHED, _LIKELIHOOD = 0.4, 32, 0.1
_REGIONS = [*((side, side) for side in _SQUARES), *_LINES, *(line[::-1] for line in _LINES)]


def region_crps(
    error: Tensor, variance: Tensor, mask: Tensor, pair: Tensor, field: Tensor, matching: float = 0
) -> Tensor:
    """The score of the decoder's deviations plus an `ErrorField`. It is least where they spread like `error`.

    The planes are (N, 1, H, W), and `pair` is two independent deviations, (N, 2, H, W). `field` is
    (N or 1, parameters). A region's mean of the field is Gaussian, so it is not drawn.

    The CRPS all but ignores rare, large errors, such as a stripe that was missed, so the Gaussian likelihood
    counts too. `matching` weighs a penalty on the ratio of the variance to the squared error over all planes.
    """
    logits = field[:, :1, None, None] - field[:, 1:2, None, None] * variance.log()
    sd, powers = variance.sqrt(), field[:, 2:].softmax(1).view(-1, BANDS, BANDS)
    near, far = ((F.logsigmoid(one) / 2).exp() for one in (-logits, logits))
    first, second = (near * pair).chunk(2, 1)
    parts = [first - error, second - error, first - second, sd * near, sd * far, sd, error]
    pooled, scores = {(1, 1): torch.cat([*(part * mask for part in parts), mask], 1)}, []
    for region in sorted({(min(rows, sd.shape[2]), min(columns, sd.shape[3])) for rows, columns in _REGIONS}):
        source = max((one for one in pooled if not (region[0] % one[0] or region[1] % one[1])), key=math.prod)
        pooled[region] = F.avg_pool2d(pooled[source], (region[0] // source[0], region[1] // source[1]))
        gaps, local, amplitude, scale, actual, present = pooled[region].split_with_sizes([3, *[1] * 5], 1)
        down, across = (_gains(side, powers.device) for side in region)
        spread = amplitude * (powers @ across @ down).sqrt().view(-1, 1, 1, 1) + 1e-6
        score = _mean_absolute(gaps[:, :2], spread).mean(1, True)
        score = score - _mean_absolute(gaps[:, 2:], math.sqrt(2) * spread) / 2
        # A large region's error is small, and must count all the same.
        scores.append(math.prod(region) ** 0.15 * (score * present**2 / (scale + 1e-5)).mean())
        drawn, whole = (one.square().sum((1, 2, 3), True) for one in (gaps[:, 2:], local))
        stated = spread.square() + local.square() * drawn / (2 * whole + 1e-12)
        nll = 30 * (actual.square() / stated / 30).log1p() + stated.log()
        scores[-1] = scores[-1] + _LIKELIHOOD * (nll * present**2).mean()
        if matching and actual.numel() >= _LEAST_MATCHED:
            stated = (spread.square() + gaps[:, 2:].square() / 2).mean()
            scores[-1] = scores[-1] + matching * (stated / actual.square().mean()).log().square()
    return torch.stack(scores).mean()


@torch.enable_grad()
def fit_field(error: Tensor, variance: Tensor, mask: Tensor, pair: Tensor) -> ErrorField:
    """The field with the best `region_crps`."""
    typical = variance[mask > 0].log().mean()
    free = error.new_zeros(1, PARAMETERS, requires_grad=True)
    optimiser = torch.optim.Adam([free], 0.3, betas=(0.8, 0.99))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, _FIT_STEPS)
    parts = min(len(error), max(1, error.numel() // _FIT_PIXELS))

    def parameters() -> Tensor:
        slope = free[:, 1:2].sigmoid()
        return torch.cat([free[:, :1] - 1 + slope * typical, slope, free[:, 2:]], 1)

    for step in range(_FIT_STEPS):
        some = slice(step % parts, None, parts)
        optimiser.zero_grad()
        torch.autograd.backward(
            region_crps(error[some], variance[some], mask[some], pair[some], parameters(), _MATCHING)
        )
        optimiser.step()
        schedule.step()
    return ErrorField.of(parameters()[0].detach().cpu().numpy())


@cache
def _gains(length: int, device: torch.device) -> Tensor:
    return torch.tensor(box_gains(length), dtype=torch.float32, device=device)


def _mean_absolute(mean: Tensor, sd: Tensor) -> Tensor:
    """The expected absolute value of a Gaussian."""
    ratio = (mean / (math.sqrt(2) * sd)).clamp(-5, 5)
    return mean * ratio.erf() + math.sqrt(2 / math.pi) * sd * (-ratio.square()).exp()
