"""The statistics that a model keeps of its calibration frames and training images."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.model import Model


def build_reference(
    model: Model,
    darks: Sequence[Float32],
    images: Sequence[Float32],
    *,
    all_darks: Sequence[Float32] | None = None,
) -> dict[str, Array]:
    """The content of reference.npz."""
    return {"version": np.array(0)}
