"""A causal linear predictor of the noise. What it cannot predict is nearly white."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.tiling import round_up
from structnoise_train.networks.polyphase import square_kernels

LINE = 48
PATCH = 3
# (rows up, columns left) of each tap: along the column, along the row, and a patch in the rows above.
_TAPS = np.array(
    sorted(
        {(step, 0) for step in range(1, LINE + 1)}
        | {(0, step) for step in range(1, LINE + 1)}
        | {(up, left) for up in range(1, PATCH + 1) for left in range(-PATCH, PATCH + 1)}
    )
)
_FIT_PIXELS = 200_000
_SQUARE = 4


class Whitener(nn.Module):
    """The filter A, with A n = n - prediction, and its transpose. Pixels outside the image count as 0."""

    kernel: Tensor

    def __init__(self) -> None:
        super().__init__()
        # kernel[up, PATCH + left] weighs the pixel that far up and left.
        self.register_buffer("kernel", torch.zeros(LINE + 1, PATCH + LINE + 1))
        self.kernel[0, PATCH] = 1

    def fit(self, noise: Tensor, rng: np.random.Generator) -> None:
        """Solve for the taps by least squares on (N, 1, H, W) noise."""
        padded = F.pad(noise[:, 0], (LINE, PATCH, LINE, 0)).cpu().numpy()
        frame, row, column = rng.integers(noise[:, 0].shape, size=(_FIT_PIXELS, 3)).T
        row, column = row + LINE, column + LINE
        up, left = _TAPS.T
        taps = frame[:, None], row[:, None] - up, column[:, None] - left
        past = padded[taps].astype(np.float64)
        # The ridge settles taps that small frames never reach.
        normal = past.T @ past + 1e-4 * _FIT_PIXELS * np.eye(len(_TAPS))
        present = padded[frame, row, column]
        products = past.T @ present
        weights = np.linalg.solve(normal, products)
        self.kernel[up, PATCH + left] = -torch.from_numpy(weights).to(self.kernel)

    def forward(self, planes: Tensor, transpose: bool = False) -> Tensor:
        # The FFT is several times faster to train through; convolutions run on every ONNX device.
        if torch.compiler.is_exporting():
            return self.by_convolution(planes, transpose)
        height, width = planes.shape[-2:]
        size = round_up(height + LINE, 16), round_up(width + LINE + PATCH, 16)
        kernel = F.pad(self.kernel, (0, size[1] - self.kernel.shape[1], 0, size[0] - self.kernel.shape[0]))
        response = torch.fft.rfft2(kernel.roll(-PATCH, 1))
        spectrum = torch.fft.rfft2(planes, size) * (response.conj() if transpose else response)
        filtered: Tensor = torch.fft.irfft2(spectrum, size)
        return filtered[..., :height, :width]

    def by_convolution(self, planes: Tensor, transpose: bool) -> Tensor:
        """The same filter, as three small convolutions that together hold every tap."""
        row, column = self.kernel[:1, PATCH:], F.pad(self.kernel[1:, PATCH : PATCH + 1], (0, 0, 1, 0))
        off_centre = torch.arange(2 * PATCH + 1, device=planes.device) != PATCH
        patch = F.pad(self.kernel[1 : PATCH + 1, : 2 * PATCH + 1] * off_centre, (0, 0, 1, 0))
        squares = []
        for part, (left, right, top) in (
            (patch, (PATCH, PATCH, PATCH)),
            (row, (LINE, 0, 0)),
            (column, (0, 0, LINE)),
        ):
            left, right, top, bottom = (right, left, 0, top) if transpose else (left, right, top, 0)
            # The last squares may overhang the image.
            padded = F.pad(planes, (left, right + _SQUARE - 1, top, bottom + _SQUARE - 1))
            kernels = square_kernels((part if transpose else part.flip(0, 1))[None, None], _SQUARE)
            squares.append(F.conv2d(padded, kernels, stride=_SQUARE))
        filtered = F.pixel_shuffle(squares[0] + squares[1] + squares[2], _SQUARE)
        return filtered.narrow(2, 0, planes.shape[2]).narrow(3, 0, planes.shape[3])
