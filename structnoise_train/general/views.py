"""Fixed operations on planes (N, 1, H, W), which show the network what noise there might be."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.stats.periodograms import GRID
from structnoise_infer.stats.survey import KNEE

_RUN = 14


def squash(values: Tensor) -> Tensor:
    """Under faint noise an edge may stand a thousand units high."""
    return KNEE * torch.asinh(values / KNEE)


def unsquash(values: Tensor) -> Tensor:
    grown = (values / KNEE).clamp(-6, 6).exp()
    return KNEE / 2 * (grown - 1 / grown)


class Blurs:
    """Means over about 3 × `cell` pixels a side, which leave out what is masked."""

    def __init__(self, mask: Tensor, cells: Sequence[int] = (1, 4, 16, 32)) -> None:
        self.mask = mask
        self.counts = {cell: self._pooled(mask, cell).clamp(min=1e-4) for cell in cells}

    def __call__(self, values: Tensor, cell: int) -> Tensor:
        """`values` are 0 where they are masked, and so is the result."""
        means = self._pooled(values, cell) / self.counts[cell]
        return self.mask * (F.interpolate(means, scale_factor=cell, mode="bilinear") if cell > 1 else means)

    @staticmethod
    def _pooled(values: Tensor, cell: int) -> Tensor:
        padded = F.pad(F.avg_pool2d(values, cell) if cell > 1 else values, (1, 1, 1, 1))
        rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
        return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


class Steps:
    """Each pixel less its neighbour before it and after it along one axis; 0 where either is masked."""

    def __init__(self, values: Tensor, mask: Tensor, axis: int) -> None:
        length, other = values.shape[axis] - 1, (0, 0) * (3 - axis)
        (head, tail), masks = ([one.narrow(axis, at, length) for at in (0, 1)] for one in (values, mask))
        steps = (tail - head) * masks[0] * masks[1]
        self.before, self.after = F.pad(steps, (*other, 1, 0)), F.pad(-steps, (*other, 0, 1))

    @property
    def line(self) -> Tensor:
        """The height above the neighbours' mean."""
        return (self.before + self.after) / 2

    @property
    def peak(self) -> Tensor:
        """The height above the median of the three. Unlike `line`, it is 0 beside a dead line."""
        return lesser(self.before, self.after)


def lesser(first: Tensor, second: Tensor) -> Tensor:
    """Whichever is nearer to 0, or 0 if their signs differ."""
    return torch.minimum(first, second).relu() + torch.maximum(first, second).clamp(max=0)


def runs(detail: Tensor, mask: Tensor) -> Tensor:
    """The means of the pixels above, below, left and right. One of each pair is clean at a stripe's end."""
    both, gap = torch.cat([detail, mask], 1), _RUN - 1
    down, across = (
        sums / counts.clamp(min=0.01)
        for padding, kernel in (((0, 0, gap, gap), (_RUN, 1)), ((gap, gap), (1, _RUN)))
        for sums, counts in [F.avg_pool2d(F.pad(both, padding), kernel, 1).chunk(2, 1)]
    )
    return torch.cat([down[:, :, :-gap], down[:, :, gap:], across[..., :-gap], across[..., gap:]], 1) * mask


class FourierFilters:
    """Convolution with `kernels` (N, filters, GRID, GRID), which are point-symmetric about their centres."""

    def __init__(self, kernels: Tensor, like: Tensor) -> None:
        reach = GRID // 2
        self.size = like.shape[2] + reach, like.shape[3] + reach
        lags = torch.arange(-reach, reach, device=like.device)
        down = 2 * torch.pi * torch.outer(torch.fft.fftfreq(self.size[0], device=like.device), lags)
        across = 2 * torch.pi * torch.outer(lags, torch.fft.rfftfreq(self.size[1], device=like.device))
        self.responses = down.cos() @ (kernels @ across.cos()) - down.sin() @ (kernels @ across.sin())

    def __call__(self, planes: Tensor, chosen: slice) -> Tensor:
        """(N, chosen filters, H, W). Beyond the planes' edges lie zeros."""
        spectra = torch.fft.rfft2(planes, self.size) * self.responses[:, chosen]
        filtered: Tensor = torch.fft.irfft2(spectra, self.size)
        return filtered[..., : planes.shape[2], : planes.shape[3]]
