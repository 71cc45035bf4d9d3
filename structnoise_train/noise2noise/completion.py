"""A training example of undersampled MRI: one whole plane, with its measured frequencies put back."""

import numpy as np
import torch
from torch import Tensor

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine import kspace
from structnoise_train.data.spectra import apply_filter
from structnoise_train.data.standardised import Frames
from structnoise_train.networks.ladder import Ladder


def completed(
    ladder: Ladder, inputs: Frames, targets: Frames, decay: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The estimate, its target and their mask. The target may be clean, or undersampled as the input is."""
    number = int(rng.integers(len(inputs.planes)))
    pair = np.stack([inputs.planes[number], targets.planes[number]])
    pair = np.roll(
        pair[:, :: rng.choice([-1, 1]), :: rng.choice([-1, 1])], rng.integers(16, size=2).tolist(), (1, 2)
    )
    undersampled = kspace.is_undersampled(pair[1], decay)
    plane, other = _exchanged(pair, rng) if undersampled else pair

    def tensor(values: Array) -> Tensor:
        return torch.from_numpy(values).to(inputs.device, torch.float32)

    image, target = (tensor(one)[None, None] for one in (plane, other))
    mask = torch.ones_like(image)
    estimate = apply_filter(ladder.encode(image, mask).estimate, tensor(~kspace.measured(plane)[1]))
    estimate = estimate + tensor(kspace.put_back(np.zeros_like(plane), plane, decay))
    if undersampled:
        # The target's sampling does to the estimate nearly what it did to the truth, and on average nothing.
        # Without that part, the target's noise has the size of the error, and not of the signal.
        weights = kspace.measured(other)[1] / kspace.chances(plane.shape, decay)
        target = target - apply_filter(estimate.detach(), tensor(weights - 1))
    return estimate, target, mask


def _exchanged(pair: Float32, rng: np.random.Generator) -> Float32:
    """Two recordings trade half of their frequencies, which gives two new ones of the same kind."""
    spectra = np.fft.rfft2(pair.astype(np.float64))
    # The real parts of real noise's spectrum tie each frequency to its mirror.
    traded = np.fft.rfft2(rng.standard_normal(pair.shape[1:])).real > 0
    return np.fft.irfft2(np.where(traded, spectra[::-1], spectra), pair.shape[1:]).astype(np.float32)
