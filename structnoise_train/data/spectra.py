"""Power spectra of batches of crops, and filters made from them."""

import torch
from torch import Tensor


def periodogram(planes: Tensor, side: int) -> Tensor:
    """The mean power of tapered, overlapping windows of (N, 1, H, W) planes. Its mean is their variance."""
    taper = torch.hann_window(side, device=planes.device)
    taper = taper[:, None] * taper
    windows = planes[:, 0].unfold(1, side, side // 2).unfold(2, side, side // 2).reshape(-1, side, side)
    power: Tensor = torch.fft.fft2(windows * taper).abs().square().mean(0)
    return power / taper.square().sum()


def apply_filter(planes: Tensor, response: Tensor) -> Tensor:
    """Filter with a real, symmetric response at the planes' frequencies: all, or those of `rfft2`."""
    half = response[:, : planes.shape[-1] // 2 + 1]
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(planes) * half, planes.shape[-2:])
    return filtered


def rings(side: int, per_cycle: int, device: torch.device) -> Tensor:
    """Each frequency's distance from zero, in whole steps of 1 / `per_cycle` cycles a pixel."""
    frequencies = torch.fft.fftfreq(side, device=device)
    return (per_cycle * torch.hypot(frequencies[:, None], frequencies)).round().long()


def quietest_turn(power: Tensor) -> Tensor:
    """For each frequency, the least power among those that flips and quarter turns map it to."""
    flipped = power.flip(0).roll(1, 0)
    return torch.stack([power, flipped, power.T, flipped.T]).amin(0)
