"""The fit check: is this scan like those that the model was trained on?"""

import numpy as np

from structnoise_infer.checks.verdict import Verdict
from structnoise_infer.images import Image
from structnoise_infer.model import Model


def check_scan(
    model: Model, image: Image, *, channel: int | None = None, origin: tuple[int, int] | None = None
) -> Verdict:
    """Test one channel of a scan, or all of them together."""
    norm = model.manifest.normalisation
    index = tuple(channel or 0 if axis == "C" else 0 for axis in image.axes[:-2])
    values = image.read(index, slice(512), slice(512))
    values = values[np.isfinite(values)]
    level = float(np.median(values)) - norm.offset if values.size else norm.level
    if not norm.low <= level <= norm.high:
        return Verdict("failed", ("its intensities lie outside the trained range",), {"level": level})
    if values.size < 256:
        return Verdict("not checked", ("too few pixels",), {})
    return Verdict("passed", (), {"level": level})
