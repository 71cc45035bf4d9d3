"""What a general model has found out about one channel of one file."""

from dataclasses import dataclass, field

from structnoise_infer.arrays import Float32
from structnoise_infer.engine.screening import Screen
from structnoise_infer.frozen.error_field import ErrorField
from structnoise_infer.frozen.manifest import Normalisation
from structnoise_infer.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What `Model.adapted` needs. `noise_spectrum` is in input units squared, and `pattern` in input units.

    A `turned` file is transposed for the networks. A model of format 1 takes only `spectra`: the noise's
    and the signal's power, standardised. `pattern_share` of the variance is the error of a pattern that was
    found from the stack, and so is the same in all planes.
    """

    normalisation: Normalisation
    verdict: Verdict
    noise_spectrum: Float32
    guide: dict[str, Float32] = field(default_factory=dict)
    turned: bool = False
    screen: Screen | None = None
    pattern: Float32 | None = None
    spectra: Float32 | None = None
    error_field: ErrorField | None = None
    pattern_share: float = 0.0
