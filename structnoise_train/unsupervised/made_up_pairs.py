"""Made-up training pairs: the denoiser's own results, turned and shrunk, under the detector's real noise.

Noise that runs along one direction hides the signal's share of that direction in every noisy image.
Turning a result moves well-measured signal into it, so these pairs teach what no likelihood can.
Shrinking it restores the fine detail that denoising has smoothed.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from structnoise_infer.arrays import Array
from structnoise_train.data.standardised import ALL_TURNS, Data, Frames
from structnoise_train.general import specimens
from structnoise_train.general.canvas import Canvas
from structnoise_train.networks.ladder import Ladder

_WARPED_SHARE, _MAX_SHRINK = 0.6, 1.5
_RESIDUAL_SHARE = 0.3
_FLAT_SHARE, _SPOT_SHARE, _SPOTS = 0.02, 0.1, 5
_PADDED_SHARE, _SPECIMEN_SHARE = 0.02, 0.2
# For each made-up specimen, the range of its strength in noise sd.
_SPECIMENS: list[tuple[Callable[[Canvas], Array], float, float]] = [
    (specimens.puncta, 1.5, 10),
    (lambda canvas: specimens.fibres(canvas, upright=True) * canvas.sign(0.2), 1, 8),
    (specimens.shading, 0.5, 6),
]
_EXPOSED_SHARE, _EXPOSURE_SD = 0.3, 0.1


class Pairs:
    """A source of pairs, from what `ladder` makes of about `pixels` of the noisy images."""

    @torch.no_grad()
    def __init__(
        self, ladder: Ladder, data: Data, images: Frames, rng: np.random.Generator, pixels: int
    ) -> None:
        self.data = data
        signals, residuals = [], []
        for image, mask in images.patches(rng, pixels, 256):
            estimate = ladder.encode(image, mask).estimate.masked_fill(mask == 0, torch.nan)
            signals += list(estimate[:, 0].cpu().numpy())
            residuals += list((image - estimate)[:, 0].cpu().numpy())
        self.signals = Frames(signals, ALL_TURNS, images.device)
        self.residuals = Frames(residuals, images.turns, images.device)

    def draw(self, rng: np.random.Generator, count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Noisy crops, their truth, and their mask."""
        warped = rng.random() < _WARPED_SHARE
        truth, mask = self._warped(rng, count, side) if warped else self.signals.crops(rng, count, side)
        truth = self._varied(truth, rng)
        # Real noise drifts between the darks and the images. If pairs had only the darks' noise, the network
        # could tell them from real images, and keep there what it removes here. A residual holds the shot
        # noise of its own signal, though, so it serves only where there is none.
        from_images = not self.data.norm.gain and rng.random() < _RESIDUAL_SHARE
        noisy, recorded = add_noise(
            self.data, truth, self.residuals if from_images else self.data.darks.all, rng
        )
        if rng.random() < _PADDED_SHARE:
            # As after registration, a border has one value and no noise.
            border, width = [slice(None)] * 2, int(rng.integers(1, side // 2))
            border[rng.integers(2)] = slice(width) if rng.random() < 0.5 else slice(-width, None)
            noisy[..., border[0], border[1]] = truth[..., border[0], border[1]] = self._padding(rng)
        return noisy, truth, mask * recorded

    def _padding(self, rng: np.random.Generator) -> float:
        """An input of 0 if the network can be shown that, or the lowest of the images."""
        norm = self.data.norm
        zero, lowest = -(norm.offset + norm.level) / norm.scale, (norm.low - norm.level) / norm.scale
        return zero if norm.limits[0] < zero < norm.limits[1] and rng.random() < 0.7 else lowest

    def _warped(self, rng: np.random.Generator, count: int, side: int) -> tuple[Tensor, Tensor]:
        source = min(2 * side, self.signals.side)
        angle, reach = rng.uniform(0, 2 * np.pi, count), rng.uniform(1, _MAX_SHRINK, count) * side / source
        cos, sin, zero = reach * np.cos(angle), reach * np.sin(angle), np.zeros(count)
        planes = torch.cat(self.signals.crops(rng, count, source), 1)
        matrices = torch.from_numpy(np.array([[cos, -sin, zero], [sin, cos, zero]])).permute(2, 0, 1)
        grid = F.affine_grid(matrices.to(planes), [count, 2, side, side], align_corners=False)
        truth, mask = F.grid_sample(planes, grid, "bicubic", "reflection", align_corners=False).chunk(2, 1)
        return truth, ((mask - 1).abs() < 0.01).float()

    def _varied(self, signal: Tensor, rng: np.random.Generator) -> Tensor:
        """Now and then, change the exposure, or give an empty field, bright spots or a made-up specimen.

        The training images may have none of them, but the denoiser must keep them all.
        """
        side, shape, norm = signal.shape[-1], (len(signal), 1, 1, 1), self.data.norm
        exposure = rng.lognormal(0, _EXPOSURE_SD, shape) ** (rng.random(shape) < _EXPOSED_SHARE)
        # Darkness must stay where it is: a known background is worth half a decibel under slow noise.
        dark = -norm.level / norm.scale
        signal = dark + (signal - dark) * torch.from_numpy(exposure).to(signal)
        axis = torch.arange(side, device=signal.device)
        for crop, kind in zip(signal, rng.random(len(signal)), strict=True):
            if kind < _FLAT_SHARE:
                crop.fill_(float(crop.flatten()[rng.integers(side**2)]))
            elif kind < _FLAT_SHARE + _SPOT_SHARE:
                for y, x, width, height in rng.random((max(1, _SPOTS * side**2 // 64**2), 4)):
                    distance = (axis[:, None] - y * side).square() + (axis - x * side).square()
                    crop += height * norm.limits[1] * (-distance / (2 * (0.5 + 2 * width) ** 2)).exp()
            elif kind > 1 - _SPECIMEN_SHARE:
                draw, *strengths = _SPECIMENS[rng.integers(len(_SPECIMENS))]
                canvas, sd = Canvas(rng, (1, side, side)), (1 + self.data.shot(crop).mean()).sqrt()
                crop += canvas.between(*strengths) * sd * torch.from_numpy(draw(canvas)).to(crop)
                # Light is never negative where there is shot noise.
                crop.clamp_(dark if norm.gain else norm.limits[0], norm.limits[1])
        return signal


def add_noise(data: Data, signal: Tensor, darks: Frames, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The signal as the detector would record it, and the mask of the darks that were used."""
    noise, mask = darks.crops(rng, len(signal), signal.shape[-1])
    if not mask.all():
        # Gaps that only pairs have would let the network tell them from real images.
        other, present = darks.crops(rng, len(signal), signal.shape[-1])
        noise, mask = noise + (1 - mask) * other, mask.maximum(present)
    return signal + noise + data.shot_noise(signal), mask
