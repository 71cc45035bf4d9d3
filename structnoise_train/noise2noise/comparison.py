"""The gate's criteria for a model that learned from pairs. Held-out targets judge it."""

import numpy as np
import torch

from structnoise_infer.arrays import Float32
from structnoise_infer.catalog import BUILT_IN_DEFAULT
from structnoise_infer.engine.model import Model
from structnoise_train.detector.residuals import denoise_with
from structnoise_train.export import gate
from structnoise_train.export.gate import Comparison, estimate
from structnoise_train.noise2noise.examples import Examples
from structnoise_train.noise2noise.losses import VALIDATION

_SIDE, _WHOLE_PLANES = 256, 4
# In the loss's units: a noise sd squared, or nats for hdr.
_TIE = 0.002


def compare(model: Model, examples: Examples, loss: str) -> Comparison:
    norm, sides = examples.norm, (examples.inputs.held, examples.targets.held)
    if examples.decay is None:
        tiles = [gate.held_tiles(one.planes, min(_SIDE, one.side)) for one in sides]
    else:
        # Undersampled planes cannot be cut.
        shape = sides[0].planes[0].shape
        tiles = [np.array([p for p in one.planes if p.shape == shape][:_WHOLE_PLANES]) for one in sides]
    inputs, targets = examples.recorded(tiles[0]), examples.recorded(tiles[1], targets=True)
    results = denoise_with(model, inputs), denoise_with(BUILT_IN_DEFAULT, inputs)

    def mean_loss(found: Float32) -> float:
        pair = torch.from_numpy(np.array([found, targets])) / (norm.knee or norm.scale)
        return float(VALIDATION[loss](*pair).nanmean())

    trained, default = (mean_loss(estimate(one)) for one in results)
    criteria = [
        gate.range_criterion(results, np.array([inputs, targets])),
        gate.Criterion(f"{loss} loss on held-out targets", trained, default, default + _TIE),
    ]
    # The other losses leave out outliers, and their light with them.
    if loss in ("l2", "hdr"):
        criteria.insert(0, gate.light_criterion(results, targets, inputs - targets))
    return Comparison(inputs, *results, tuple(criteria))
