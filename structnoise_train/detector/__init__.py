"""What darks, flats, repeats and the noisy images tell about a detector before any training."""

from structnoise_train.detector.stand_ins import StandIns, survey_images, survey_lines, survey_repeats
from structnoise_train.detector.surveying import Detector, survey
from structnoise_train.detector.symmetry import TRANSFORMS

__all__ = ["TRANSFORMS", "Detector", "StandIns", "survey", "survey_images", "survey_lines", "survey_repeats"]
