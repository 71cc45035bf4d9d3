"""Models of a detector's noise: a Gaussian mixture for each pixel, given the pixels before it."""

from structnoise_train.config import NoiseConfig
from structnoise_train.networks.noise.base import NoiseModel
from structnoise_train.networks.noise.gated import GatedPixelCNN
from structnoise_train.networks.noise.independent import Histogram, Independent, SmoothMixture
from structnoise_train.networks.noise.line import LineWise
from structnoise_train.networks.noise.pixelcnn import PixelCNN

__all__ = ["Independent", "NoiseModel", "build_noise_model"]

_KINDS: dict[str, type[NoiseModel]] = {
    "autoregressive": PixelCNN,
    "gated": GatedPixelCNN,
    "rows": LineWise,
    "columns": LineWise,
    "gaussian": SmoothMixture,
    "mixture": SmoothMixture,
    "histogram": Histogram,
}


def build_noise_model(config: NoiseConfig) -> NoiseModel:
    return _KINDS[config.kind](config)
