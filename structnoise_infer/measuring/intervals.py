"""From the values that samples give to an sd and a 90% interval."""

import numpy as np

from structnoise_infer.arrays import Array

_Z = 1.644854


def student_interval(mean: Array, samples: Array) -> tuple[Array, Array, Array]:
    """The sd, low and high of a mean of pixels, which is about Gaussian. Samples are on the first axis."""
    sd, freedom = samples.std(0, ddof=1), len(samples) - 1
    # The series for Student's quantile is good to 1% from three degrees of freedom on.
    t = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    t += 0.98 / freedom**3
    return sd, mean - t * sd, mean + t * sd


def quantile_interval(samples: Array) -> tuple[Array, Array, Array]:
    """The same for a ratio or any other function, which may be skewed."""
    with np.errstate(invalid="ignore"):
        low, high = np.quantile(samples, [0.05, 0.95], axis=0, method="weibull")
        return samples.std(0, ddof=1), low, high
