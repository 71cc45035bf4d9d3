"""How fast the variance of a mean falls as pixels are binned, which the variance's pyramid needs.

Errors are correlated, so it falls more slowly than the number of pixels rises. Samples show by how much.
"""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.engine.denoising import Window, denoise_windows
from structnoise_infer.engine.moments import GROUP
from structnoise_infer.engine.resources import Resources
from structnoise_infer.images import Image
from structnoise_infer.images.windows import places
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Models
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import surround

_WINDOWS, _SEARCHED, _SIDE, _HALO, _LEVELS = 4, 16, 96, 48, 6


@dataclass(frozen=True)
class VarianceRatios:
    """For each level of one channel: the variance of a bin's mean over the mean of its pixels' variances.

    With `across`, each row of a bin lies in another of the planes that are denoised, as with sinograms.
    """

    plan: Plan
    channel: int
    across: bool

    @property
    def nbytes(self) -> int:
        return 1000 * (_SIDE + 4 * _HALO) ** 2

    def run(self, models: Models, image: Image, resources: Resources) -> tuple[float, ...]:
        model, settings = self.plan.model(models, self.channel), Settings(samples=1)
        pattern = model.pattern_for(image.shape, self.plan.settings.origin)
        grid = (
            [slice(at, min(at + _SIDE, length)) for at in range(0, max(1, length - _SIDE + 1), _SIDE)]
            for length in image.shape[-2:]
        )
        chosen, step = places(image, self.channel, _SEARCHED, *grid), _SEARCHED // _WINDOWS
        powers: list[Array] = []
        # Later rounds take the place of windows that hold only padding.
        for number in sorted(range(len(chosen)), key=lambda n: n % step):
            if len(powers) == _WINDOWS:
                break
            index, core = chosen[number]
            tile = surround(core, image.shape, _HALO, model.manifest.geometry.stride)
            window = Window(image.read(index, *tile.window), tile, number, 0, image.saturation, pattern)
            (piece,) = denoise_windows(model, [window], settings, Resources(check=resources.check))
            (group,) = piece.samples(range(GROUP))
            if (deviations := np.nan_to_num(group.values - piece.mean).astype(float)).any():
                powers.append(self._powers(deviations))
        if not powers:
            return (1.0,)
        total = np.sum(powers, axis=0)
        return tuple(np.minimum.accumulate(total / total[0]).tolist())

    def _powers(self, deviations: Array) -> Array:
        """The mean square of the bins' means, at each level."""
        powers = []
        for level in range(_LEVELS):
            powers.append(np.square(deviations).mean() / (2**level if self.across else 1))
            for axis in (2,) if self.across else (1, 2):
                if pairs := deviations.shape[axis] // 2:
                    even, odd = (deviations.take(range(first, 2 * pairs, 2), axis) for first in (0, 1))
                    deviations = (even + odd) / 2
        return np.array(powers)
