"""What dark frames, flats and the noisy images tell about a detector before any training."""

from structnoise_train.detector.surveying import Detector, survey
from structnoise_train.detector.symmetry import TRANSFORMS

__all__ = ["TRANSFORMS", "Detector", "survey"]
