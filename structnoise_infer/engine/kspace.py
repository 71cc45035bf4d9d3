"""Undersampled MRI: each frequency is measured with probability exp(-decay |k|), and weighted by 1 / that."""

import numpy as np

from structnoise_infer.arrays import Array, Float32

# Of the spectrum's rms: far above float32's rounding, and far below any measured value.
_ZERO = 3e-6


def chances(shape: tuple[int, ...], decay: float) -> Array:
    """For each frequency of `rfft2`. |k| is in cycles a pixel."""
    radius = np.hypot(np.fft.fftfreq(shape[-2])[:, None], np.fft.rfftfreq(shape[-1]))
    found: Array = np.exp(-decay * radius)
    return found


def measured(plane: Float32) -> tuple[Array, Array]:
    """A plane's spectrum, and which of its frequencies were measured."""
    spectrum = np.fft.rfft2(plane.astype(np.float64))
    present = np.abs(spectrum) > _ZERO * np.sqrt(np.sum(np.square(plane, dtype=np.float64)))
    present[0, 0] = True
    return spectrum, present


def put_back(estimate: Float32, plane: Float32, decay: float) -> Float32:
    """The estimate, with the plane's measured frequencies in place of its own."""
    spectrum, present = measured(plane)
    merged = np.where(present, spectrum * chances(plane.shape, decay), np.fft.rfft2(estimate))
    return np.fft.irfft2(merged, plane.shape).astype(np.float32)


def is_undersampled(plane: Float32, decay: float) -> bool:
    """Whether about as many of the low and of the high frequencies were measured as `decay` implies."""
    present, expected = measured(plane)[1], chances(plane.shape, decay)
    return all(
        abs(present[part].sum() - expected[part].sum())
        <= 0.1 * expected[part].sum() + 6 * np.sqrt(part.sum() / 4)
        for part in (expected > 0.2, expected <= 0.2)
    )
